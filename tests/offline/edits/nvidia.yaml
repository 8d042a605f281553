---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  deviceNodes:
  - path: /dev/nvidiactl
  - path: /dev/nvidia-uvm
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  hooks:
  - hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
    args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]
  mounts:
  - containerPath: /usr/lib64/libcuda.so.550.1
    hostPath: /usr/lib64/libcuda.so.550.1
    options: [ro, nosuid, nodev, bind]
devices:
- name: "0"
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
    - path: /dev/dri/renderD128
- name: 1
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia1
    - path: /dev/dri/renderD129
- name: GPU-00000000-1111-2222-3333-aaaaaaaaaaaa
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
    - path: /dev/dri/renderD128
- name: GPU-00000000-1111-2222-3333-bbbbbbbbbbbb
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia1
    - path: /dev/dri/renderD129
- name: all
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
    - path: /dev/nvidia1
    - path: /dev/dri/renderD128
    - path: /dev/dri/renderD129
