# For deploy/chart. README.md says how to build the two images.
image: {repository: localhost/wasdra, tag: extended}

drivers:
  - module: /guests/loop.wasm
    name: loop.example.com
    grants:
      devices: ["/dev/loop[0-9]*"]
      helpers:
        - {socket: /run/loop-helper/helper.sock, reads: [space], changes: [attach, detach]}

sidecars:
  - name: loop-helper
    image: localhost/loop-helper:dev
    command: [python3, /helper/helper.py]
    sockets: [/run/loop-helper/helper.sock]
    # Only a privileged container may open the node's loop devices. wasdra stays unprivileged.
    securityContext: {privileged: true}
    # wasdra starts once this passes.
    startupProbe:
      exec: {command: [test, -S, /run/loop-helper/helper.sock]}
      periodSeconds: 1
      timeoutSeconds: 10
      failureThreshold: 120
    volumeMounts:
      - {name: loop-dev, mountPath: /dev}
      - {name: loop-disks, mountPath: /var/lib/loop-helper}

extraVolumes:
  - {name: loop-dev, hostPath: {path: /dev}}
  - {name: loop-disks, hostPath: {path: /var/lib/loop-helper, type: DirectoryOrCreate}}
