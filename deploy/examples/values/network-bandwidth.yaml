# One network card whose bandwidth several claims share.
# deviceStatus is for the chart alone: leave it out to use this file with --config.
drivers:
  - module: builtin:sim
    name: sim.wasdra.local
    deviceStatus: true
    settings:
      prefix: nic
      count: 1
      capacity:
        bandwidth:
          value: 100G
          requestPolicy: {default: 1G, validValues: [1G, 10G, 40G]}
      status:
        networkData: {interfaceName: "net{index}"}
