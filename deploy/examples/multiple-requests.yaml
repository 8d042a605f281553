# One claim with two requests. Each container sees only the devices of the request that it names.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: three-gpus
spec:
  devices:
    requests:
      - name: train
        exactly:
          deviceClassName: sim.wasdra.local
          count: 2
      - name: render
        exactly:
          deviceClassName: sim.wasdra.local
---
apiVersion: v1
kind: Pod
metadata:
  name: three-gpus
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: three-gpus}
  containers:
    - name: train
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices, request: train}]
    - name: render
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices, request: render}]
