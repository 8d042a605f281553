# Every key of the chart. Each text with "pinned" in it must reach the rendered objects.
global: {}
enabled: true
image:
  repository: example.com/pinned-image
  tag: "1"
  digest: sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
  pullPolicy: Always
imagePullSecrets: [{name: pinned-pull-secret}]
drivers:
  - module: oci://example.com/pinned-driver:1
    name: pinned.example.com
    api: dra
    sha256: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    settings: {setting: pinned-setting}
    grants:
      read: [/opt/pinned-read]
      write: [/var/lib/pinned-write]
      devices: [/dev/pinned-device]
      mounts: [{path: /var/lib/pinned-mount, writable: true}]
      hooks: [{path: /opt/pinned-hook, args: [pinned-hook-argument]}]
      groups: [20]
      labels: [pinned-label.example.com/]
    deviceClass: {extendedResourceName: example.com/pinned-resource}
    deviceStatus: true
  - module: builtin:sim
    api: device-plugin
    deviceClass: false
retiredDrivers: [retired.example.com]
policy:
  module: oci://example.com/pinned-policy:1
  sha256: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
  settings: {setting: pinned-policy-setting}
allowFaults: true
kubeletDir: /var/lib/pinned-kubelet
cdiDir: /var/run/pinned-cdi
labels: {target: nfd, nfdDir: /etc/pinned-nfd}
topology: true
kubeletConfig: /etc/pinned-kubelet.yaml
events: false
registry:
  credentialsSecret: pinned-credentials
  caConfigMap: pinned-ca
  plainHttp: ["pinned-registry.example.com:5000"]
publisher:
  enabled: true
  drivers: [pinned.example.com]
  extraArgs: [--pinned-publisher-argument]
  extraVolumes: [{name: extra, configMap: {name: pinned-publisher-volume}}]
  extraVolumeMounts: [{name: extra, mountPath: /pinned-publisher-mount}]
metrics: {port: 9090, annotations: false, podMonitor: true}
rollingUpdate: {surge: false}
admissionPolicy: true
nodeSelector: {pool: pinned-pool}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pinned-affinity, operator: Exists}]}]
tolerations: [{key: pinned-toleration, operator: Exists}]
priorityClassName: pinned-priority
podAnnotations: {note: pinned-annotation}
podLabels: {team: pinned-pod-label}
resources: {limits: {example.com/pinned-limit: 1}}
extraCapabilities: [SYS_ADMIN]
extraArgs: [--pinned-argument]
extraEnv: [{name: EXTRA, value: pinned-variable}]
extraVolumes: [{name: extra, configMap: {name: pinned-volume}}]
extraVolumeMounts: [{name: extra, mountPath: /pinned-extra-mount}]
