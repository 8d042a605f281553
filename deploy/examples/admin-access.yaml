# A monitor gets a device that another pod holds. Its namespace must allow that:
#   kubectl label namespace NAME resource.kubernetes.io/admin-access=true
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: worker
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
  name: worker
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: worker}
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
  name: monitor
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          adminAccess: true
          selectors:
            - cel:
                expression: device.attributes['sim.wasdra.local'].index == 0
---
apiVersion: v1
kind: Pod
metadata:
  name: monitor
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: monitor}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
