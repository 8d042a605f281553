# Two pods share a network card: one asks for 40G, the other gets the default. Each claim's status
# names the interface.
# Needs values/network-bandwidth.yaml and the gate DRAConsumableCapacity.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: fast-link
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: sim.wasdra.local
          capacity:
            requests: {bandwidth: 40G}
---
apiVersion: v1
kind: Pod
metadata:
  name: fast-link
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: fast-link}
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
  name: default-link
spec:
  devices:
    requests:
      - name: nic
        exactly:
          deviceClassName: sim.wasdra.local
---
apiVersion: v1
kind: Pod
metadata:
  name: default-link
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: default-link}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices}]
