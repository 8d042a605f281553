# Chooses a device by its attributes and capacity. Only gpu-2 matches.
# Needs values/two-models.yaml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: roomy-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          selectors:
            - cel:
                expression: >-
                  device.attributes['sim.wasdra.local'].driverVersion.isGreaterThan(semver('2.0.0')) &&
                  device.capacity['sim.wasdra.local'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: v1
kind: Pod
metadata:
  name: roomy-gpu
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: roomy-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
