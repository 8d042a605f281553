# One GPU in two halves, each of which several claims can share.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      count: 1
      capacity: {memory: 80Gi}
      allowMultipleAllocations: true
      partitions: 2
