# docs/deploying.md explains what each value mounts and permits.

image:
  repository: localhost/wasdra
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replace the chart's name in the names of its objects, or those names as a whole.
nameOverride: ""
fullnameOverride: ""
# Added to every object and pod.
commonLabels: {}
serviceAccount:
  annotations: {}

# The `drivers` of wasdra's config file: module, name, api, sha256, settings, grants, limits,
# partialGrants, deviceMetadata, nodeSelector, overrides.
# An entry may also have these keys, which only the chart reads:
#   deviceClass   false for none, or more fields for the DeviceClass's spec
#   kindClasses   for builtin:hostdev: true for a DeviceClass for each kind, or {extendedResources: true}
#   deviceStatus  true if the guest reports device status, which wasdra writes to claims
drivers:
  - module: builtin:sim

# Names of removed DRA drivers whose claims are still prepared somewhere.
retiredDrivers: []

# The `policy` of wasdra's config file: module, sha256, settings.
policy: {}
# Lets whoever can `kubectl exec` into the pods inject faults.
allowFaults: false
# With false, `wasdra swap` and `wasdra policy load` are refused.
allowSwaps: true

verify:
  # Public keys as PEM text. With any, a module that is not bundled needs a cosign signature by one.
  keys: []

# docs/security.md explains the flags. An empty value leaves wasdra's default.
limits:
  # --max-total-memory, for all guests together. Default: three times --max-memory, so 384Mi.
  totalMemory: ""
  # --max-concurrent-calls, for each driver. Default: 64.
  concurrentCalls: ""
  # --max-compile-memory, for each of the two compilers that may run at once. Default: 1Gi.
  compileMemory: ""
  # What the container's memory limit leaves for wasdra itself.
  hostMemory: 512Mi

kubeletDir: /var/lib/kubelet
# Default: <kubeletDir>/device-plugins if the kubelet listens there, else /var/lib/kubelet/device-plugins.
devicePluginDir: ""
cdiDir: /var/run/cdi

# For drivers that pin CPUs or move network links. docs/cpus.md and docs/links.md explain them.
nri:
  # With auto, a release gets the socket only if a driver needs it. Set true while such a driver retires.
  enabled: auto
  # The same for the DaemonSet that moves links.
  linkMover: auto
  socket: /var/run/nri/nri.sock
  # Where the container runtime keeps the pods' network namespaces.
  netnsDir: /var/run/netns

# The node's paths that guests reach.
hostPaths:
  # Lets the pod see what the node mounts there later. The node's mounts must be shared, as under systemd.
  propagation: true
  # More folders to mount read-only. Guests are still held to their grants.
  extra: []

labels:
  # Where guests' labels go: nfd (a Node Feature Discovery file) or node (the Node object).
  target: nfd
  nfdDir: /etc/kubernetes/node-feature-discovery/features.d

# Publishes a NodeResourceTopology for each node. Its CRD must be installed.
topology: false
# With topology: the kubelet's config file on the node, such as /var/lib/kubelet/config.yaml.
kubeletConfig: ""
# Reports problems, and changes over the admin socket, as Kubernetes Events.
events: true

# For oci:// modules.
registry:
  # A Secret of type kubernetes.io/dockerconfigjson.
  credentialsSecret: ""
  # A ConfigMap with PEM certificates under the key ca.crt.
  caConfigMap: ""
  # HOST:PORT of each registry without TLS.
  plainHttp: []

# Publishes the pools that several nodes share.
publisher:
  enabled: false
  # Names from `drivers`. Default: every DRA driver but the bundled ones other than sim.
  drivers: []
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []

# Runs `drivers` and `policy` on simulated nodes too, all in one pod. docs/fleet.md explains it.
fleet:
  enabled: false
  # Leaves out the DaemonSet, so that no real node runs the drivers.
  only: false
  name: fleet
  # How many Nodes it makes.
  nodes: 0
  # In place of `nodes`: a label selector for Nodes that something else simulates, such as type=kwok.
  nodeSelector: ""
  nodeLabels: {}
  # Each entry has a `count` of nodes, and their `labels`.
  pools: []
  # Such as {cpu: "64", pods: "110"}.
  nodeCapacity: {}
  resources:
    requests:
      cpu: 100m
      memory: 300Mi
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []

# Refuses claims, templates and classes whose parameters a guest refuses. See docs/validating.md.
webhook:
  enabled: false
  # Names from `drivers`. Default: every DRA driver but the bundled cdi, hostdev, sriov and features.
  drivers: []
  replicas: 2
  # What becomes of an object with parameters for these drivers while there is no verdict: Ignore or Fail.
  failurePolicy: Ignore
  tls:
    # A Secret of type kubernetes.io/tls. Default: the chart makes one.
    secretName: ""
    # With secretName: its CA in PEM, unless something injects that.
    caBundle: ""
  # For the ValidatingWebhookConfiguration, such as cert-manager.io/inject-ca-from.
  annotations: {}
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []

metrics:
  # Serves the probes too.
  port: 8080
  # Adds the prometheus.io/* annotations to the pods.
  annotations: true
  # Adds a PodMonitor for the Prometheus Operator.
  podMonitor: false
  # Such as the label by which your Prometheus selects PodMonitors.
  podMonitorLabels: {}
  # PromQL label matchers that choose this release's pods in the alerts and the dashboard.
  # Default: the PodMonitor's job, or else the labels `namespace` and `pod`.
  selector: ""
  # A PrometheusRule for the Prometheus Operator. docs/monitoring.md lists the alerts.
  alerts:
    enabled: false
    # Such as the label by which your Prometheus selects rules.
    labels: {}
    # Changes to single alerts, by name: enabled, for, labels.
    rules: {}
  # A Grafana dashboard in a ConfigMap.
  dashboard:
    enabled: false
    # The labels by which Grafana finds it. Default: grafana_dashboard: "1".
    labels: {}

# docs/rollouts.md explains these.
rollingUpdate:
  # reload: every node takes a new config within about a minute, with no restart.
  # roll: it replaces the pods node by node, and stops at the first node that cannot load it.
  onConfigChange: reload
  # How many nodes update at once, as a number or a percentage. With surge it becomes maxSurge.
  maxUnavailable: 1
  # How long a new pod must stay ready before the next node's turn.
  minReadySeconds: 0
  # Starts a node's new pod before the old one stops. With auto, wherever the kubelet allows it.
  surge: auto

# Confines each pod to its own node's objects.
admissionPolicy: true

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
priorityClassName: system-node-critical
# Adds the ResourceQuota without which GKE refuses pods of a system priority class. It limits nothing.
priorityClassQuota: true
# Merged into the security context of the DaemonSet's wasdra container.
securityContext:
  # Under SELinux, an ordinary container may not write to the kubelet's folders.
  seLinuxOptions:
    type: spc_t
# The security context of the DaemonSet's pods.
podSecurityContext: {}
openshift:
  # With auto, wherever the cluster serves security.openshift.io/v1.
  enabled: auto
  # The SecurityContextConstraints that the DaemonSet may use.
  scc: privileged
podAnnotations: {}
podLabels: {}
# Unless this sets a memory limit, the chart adds one: totalMemory + 2 * compileMemory + hostMemory.
resources:
  requests:
    cpu: 10m
    memory: 32Mi

# Containers that run beside wasdra, such as a driver's helper. An entry is a container, and may
# also have `sockets`: the paths at which it listens, as `helpers` grants name them.
sidecars: []
# Containers that run to their end before the sidecars and wasdra start.
initContainers: []

# A driver with a `write` grant and a writable mount gets DAC_OVERRIDE and FOWNER without this.
extraCapabilities: []
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
