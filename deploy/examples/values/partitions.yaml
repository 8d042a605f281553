# One GPU, offered whole and in four parts.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      count: 1
      capacity: {memory: 80Gi}
      partitions: 4
