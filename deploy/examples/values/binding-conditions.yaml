# One GPU that must be attached to the node before a pod can use it.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    settings:
      count: 1
      bindsToNode: true
      bindingConditions: [Attached]
      bindingFailureConditions: [AttachFailed]
