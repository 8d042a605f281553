# Two pods name one claim, and use the same device. It stays prepared until both have ended.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: team-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
---
apiVersion: v1
kind: Pod
metadata:
  name: teammate-a
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: team-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
---
apiVersion: v1
kind: Pod
metadata:
  name: teammate-b
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: team-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
