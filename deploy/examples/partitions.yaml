# One pod takes two quarters of a GPU and another asks for all of it. Whichever comes second waits.
# Needs values/partitions.yaml and the gate DRAPartitionableDevices.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: two-quarters
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          count: 2
          selectors:
            - cel:
                expression: device.attributes['sim.wasdra.local'].partition == 'part'
---
apiVersion: v1
kind: Pod
metadata:
  name: two-quarters
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: two-quarters}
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
  name: whole-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          selectors:
            - cel:
                expression: device.attributes['sim.wasdra.local'].partition == 'whole'
---
apiVersion: v1
kind: Pod
metadata:
  name: whole-gpu
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: whole-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
