# Opaque parameters from a class and from a claim. A later entry wins, and an entry that names
# requests applies only to those.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tuned.sim.wasdra.local
spec:
  selectors:
    - cel:
        expression: device.driver == 'sim.wasdra.local'
  config:
    - opaque:
        driver: sim.wasdra.local
        parameters: {clock: boost}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: tuned
spec:
  devices:
    requests:
      - name: batch
        exactly:
          deviceClassName: tuned.sim.wasdra.local
      - name: interactive
        exactly:
          deviceClassName: tuned.sim.wasdra.local
    config:
      - opaque:
          driver: sim.wasdra.local
          parameters: {slice: long}
      - requests: [interactive]
        opaque:
          driver: sim.wasdra.local
          parameters: {slice: short}
---
apiVersion: v1
kind: Pod
metadata:
  name: tuned
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: tuned}
  containers:
    - name: batch
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep -e ^SIM_ -e ^admin_ -e ^user_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices, request: batch}]
    - name: interactive
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep -e ^SIM_ -e ^admin_ -e ^user_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices, request: interactive}]
