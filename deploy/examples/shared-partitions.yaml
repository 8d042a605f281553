# Two pods share one half of a GPU.
# Needs values/shared-partitions.yaml and the gates DRAPartitionableDevices and DRAConsumableCapacity.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: half-share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: sim.wasdra.local
            selectors:
              - cel:
                  expression: device.attributes['sim.wasdra.local'].partition == 'part'
            capacity:
              requests: {memory: 10Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: half-a
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: half-share}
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
  name: half-b
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: half-share}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
