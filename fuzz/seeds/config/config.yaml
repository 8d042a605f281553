drivers:
  - &sim {module: "builtin:sim", settings: {count: 2, id: 0x0403}}
  - <<: *sim
    module: ./gpu.wasm
    name: gpu.example.com
    api: device-plugin
    sha256: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    grants:
      read: [/sys]
      mounts: [{path: /opt, writable: true}]
      hooks: [{path: /bin/true, args: [a]}]
      groups: [20]
policy:
  module: builtin:rules
