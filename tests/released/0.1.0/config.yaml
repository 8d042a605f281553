# Every key of the config file. The test puts in the digests.
drivers:
  - module: ./misbehave.wasm
    name: all.example.com
    api: dra
    sha256: SHA256_OF_misbehave
    grants: &grants
      read: [/sys/class]
      write: [/data]
      devices: [/dev/fuse]
      mounts: [{path: /opt/shared}, {path: /scratch/*, writable: true}]
      hooks: [{path: /opt/hook, args: [now]}]
      groups: [20]
      labels: [example.com/]
    settings:
      devices: [named-in-settings]
      grants: *grants
  - module: builtin:sim
    name: plugin.example.com
    api: device-plugin
    settings: {prefix: fpga}
policy:
  module: ./rules.wasm
  sha256: SHA256_OF_rules
  settings:
    rules: [{point: prepare, error: the policy ran}]
