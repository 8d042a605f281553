# The scheduler holds the pod back until its device is attached:
#   wasdra set-condition fabric-gpu Attached
# Needs values/binding-conditions.yaml and the gate DRADeviceBindingConditions.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: fabric-gpu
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
  name: fabric-gpu
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: fabric-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
