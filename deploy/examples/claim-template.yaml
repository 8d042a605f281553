# Two pods from one template. Each gets a claim, and so a device, of its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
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
  name: own-gpu-a
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: one-gpu}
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
  name: own-gpu-b
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: one-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
