# Two GPUs that are tainted.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      count: 2
      taints:
        - {key: example.com/maintenance, effect: NoSchedule}
