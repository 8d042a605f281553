apiVersion: v2
name: wasdra
description: Kubernetes device drivers as small sandboxed WebAssembly modules
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [dra, device-plugin, wasm]
