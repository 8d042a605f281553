# One GPU whose memory several claims share.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      count: 1
      capacity:
        memory:
          value: 80Gi
          requestPolicy: {default: 10Gi, validRange: {min: 10Gi, step: 10Gi}}
