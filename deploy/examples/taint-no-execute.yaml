# Once both pods run, taint the first one's device:
#   wasdra fault add device --device gpu-0 --taint example.com/maintenance:NoExecute
# That pod is evicted, and the other stays.
# Needs --allow-faults and the gate DRADeviceTaints.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: evicted
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          selectors:
            - cel:
                expression: device.attributes['sim.wasdra.local'].index == 0
---
apiVersion: v1
kind: Pod
metadata:
  name: evicted
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: evicted}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: spared
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          selectors:
            - cel:
                expression: device.attributes['sim.wasdra.local'].index == 1
---
apiVersion: v1
kind: Pod
metadata:
  name: spared
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: spared}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
