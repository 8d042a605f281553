# Two small GPUs, and a large one with a newer driver.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      devices:
        - count: 2
          attributes: {model: small, driverVersion: {version: 1.4.0}}
          capacity: {memory: 16Gi}
        - count: 1
          attributes: {model: large, driverVersion: {version: 2.1.0}}
          capacity: {memory: 80Gi}
