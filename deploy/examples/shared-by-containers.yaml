# Two containers of one pod use the same device.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: pod-gpu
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
  name: two-containers
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: pod-gpu}
  containers:
    - name: first
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
    - name: second
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
