# A pod asks by a resource limit, as it would of a device plugin, and the scheduler makes the claim.
# Needs the gate DRAExtendedResource.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: extended.sim.wasdra.local
spec:
  selectors:
    - cel:
        expression: device.driver == 'sim.wasdra.local'
  extendedResourceName: sim.wasdra.local/gpu
---
apiVersion: v1
kind: Pod
metadata:
  name: by-limit
spec:
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        limits: {sim.wasdra.local/gpu: 1}
