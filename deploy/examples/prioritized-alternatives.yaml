# Asks for two large GPUs, or else two small ones. There is only one large GPU.
# Needs values/two-models.yaml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: best-pair
spec:
  devices:
    requests:
      - name: pair
        firstAvailable:
          - name: large
            deviceClassName: sim.wasdra.local
            count: 2
            selectors:
              - cel:
                  expression: device.attributes['sim.wasdra.local'].model == 'large'
          - name: small
            deviceClassName: sim.wasdra.local
            count: 2
            selectors:
              - cel:
                  expression: device.attributes['sim.wasdra.local'].model == 'small'
---
apiVersion: v1
kind: Pod
metadata:
  name: best-pair
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: best-pair}
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "env | grep ^SIM_; trap exit TERM; sleep 1d & wait"]
      resources:
        claims: [{name: devices, request: pair}]
