# Two pods each ask for 25Gi of one GPU, which its policy rounds up to 30Gi.
# Needs values/shared-capacity.yaml and the gate DRAConsumableCapacity.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: sim.wasdra.local
            capacity:
              requests: {memory: 25Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: share-a
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: gpu-share}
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
  name: share-b
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: gpu-share}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
