# Only the pod that tolerates the taint gets a device.
# Needs values/taints.yaml and the gate DRADeviceTaints.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: picky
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
  name: picky
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: picky}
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
  name: tolerant
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: sim.wasdra.local
          tolerations:
            - {key: example.com/maintenance, operator: Exists, effect: NoSchedule}
---
apiVersion: v1
kind: Pod
metadata:
  name: tolerant
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: tolerant}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
