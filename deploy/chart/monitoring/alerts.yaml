# The alert rules. The chart replaces RELEASE with the label matchers of the release's pods.
rules:
  - alert: WasdraHostDown
    expr: up{RELEASE} == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A wasdra pod does not answer.
      description: >-
        Prometheus cannot scrape wasdra on {{ or $labels.node $labels.instance }}.
        wasdra exits if none of its drivers can load, and the pod's log then says why.

  - alert: WasdraLoadFailed
    expr: wasdra_problems{RELEASE, reason=~"LoadFailed|ConfigInvalid"} > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: A module or a config did not load.
      description: >-
        {{ or $labels.driver "The config" }} is not in force on {{ or $labels.node $labels.instance }}.
        The last good version runs, if there is one. `wasdra status` has the cause.

  - alert: WasdraProblem
    expr: wasdra_problems{RELEASE, reason!~"LoadFailed|ConfigInvalid"} > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A wasdra pod has a lasting problem.
      description: >-
        {{ or $labels.driver "wasdra" }} reports {{ $labels.reason }} on {{ or $labels.node $labels.instance }}.
        `wasdra status` has the message.

  - alert: WasdraNotRegistered
    expr: wasdra_registered{RELEASE} == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A driver is not registered with the kubelet.
      description: >-
        No pod can start with a device of {{ $labels.driver }} on {{ or $labels.node $labels.instance }}.

  - alert: WasdraSlicesNotPublished
    expr: wasdra_slices_published{RELEASE} == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A driver's ResourceSlices are missing or out of date.
      description: >-
        The scheduler does not see the devices that {{ $labels.driver }} has on {{ or $labels.node $labels.instance }}.

  - alert: WasdraDeviceUnhealthy
    expr: wasdra_device_unhealthy{RELEASE} > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A device is unhealthy or has vanished.
      description: >-
        {{ $labels.pool }}/{{ $labels.device }} of {{ $labels.driver }} is unhealthy on {{ or $labels.node $labels.instance }}.

  - alert: WasdraCallsFailing
    expr: sum without (result) (increase(wasdra_calls_total{RELEASE, result="error"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The kubelet's calls to a driver keep failing.
      description: >-
        {{ $labels.method }} of {{ $labels.driver }} keeps failing on {{ or $labels.node $labels.instance }}.
        `wasdra calls` has the errors.

  # The counter appears with a guest's first trap, which is no increase to Prometheus.
  - alert: WasdraGuestTrapped
    expr: >-
      increase(wasdra_guest_traps_total{RELEASE}[15m]) > 0
      or (wasdra_guest_traps_total{RELEASE} unless wasdra_guest_traps_total{RELEASE} offset 15m)
    for: 0s
    labels: {severity: warning}
    annotations:
      summary: A guest crashed or ran into a limit.
      description: >-
        {{ $labels.guest }} trapped on {{ or $labels.node $labels.instance }} in the last 15 minutes.

  - alert: WasdraQueueBacklog
    expr: wasdra_queue_depth{RELEASE} > 32
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Calls pile up in a driver's queue.
      description: >-
        {{ $value }} calls to {{ $labels.driver }} run or wait on {{ or $labels.node $labels.instance }}.
