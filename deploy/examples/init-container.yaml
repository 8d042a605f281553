# An init container gets the device that the main container will use.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: warmed-gpu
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
  name: warm-up
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: warmed-gpu}
  initContainers:
    - name: init
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_"]
      resources:
        claims: [{name: devices}]
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
