# The Grafana dashboard. The chart replaces RELEASE with the label matchers of the release's pods,
# and adds the title, the UID, and each panel's ID and data source.
schemaVersion: 39
tags: [wasdra, kubernetes]
refresh: 30s
time: {from: now-3h, to: now}
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
    - &choice
      name: node
      label: Node
      type: query
      datasource: {type: prometheus, uid: "${datasource}"}
      query: label_values(up{RELEASE}, node)
      refresh: 2
      sort: 1
      multi: true
      includeAll: true
      # This also matches series that lack the label, such as the problems of a whole wasdra process.
      allValue: .*
      current: {text: All, value: $__all}
    - <<: *choice
      name: driver
      label: Driver
      query: label_values(wasdra_devices{RELEASE}, driver)
panels:
  - title: Pods up
    type: stat
    gridPos: {x: 0, "y": 0, w: 4, h: 4}
    options: {colorMode: none}
    targets:
      - refId: A
        expr: sum(up{RELEASE, node=~"$node"})
        instant: true
  - title: Pods down
    type: stat
    gridPos: {x: 4, "y": 0, w: 4, h: 4}
    fieldConfig: &red_above_zero
      defaults:
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - refId: A
        expr: sum(1 - up{RELEASE, node=~"$node"})
        instant: true
  - title: Open problems
    type: stat
    gridPos: {x: 8, "y": 0, w: 4, h: 4}
    fieldConfig: *red_above_zero
    targets:
      - refId: A
        expr: sum(wasdra_problems{RELEASE, node=~"$node", driver=~"$driver"}) or vector(0)
        instant: true
  - title: Drivers not registered
    type: stat
    gridPos: {x: 12, "y": 0, w: 4, h: 4}
    fieldConfig: *red_above_zero
    targets:
      - refId: A
        expr: sum(1 - wasdra_registered{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
  - title: Devices
    type: stat
    gridPos: {x: 16, "y": 0, w: 4, h: 4}
    options: {colorMode: none}
    targets:
      - refId: A
        expr: sum(wasdra_devices{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
  - title: Unhealthy devices
    type: stat
    gridPos: {x: 20, "y": 0, w: 4, h: 4}
    fieldConfig: *red_above_zero
    targets:
      - refId: A
        expr: sum(wasdra_unhealthy_devices{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
  - title: Problems
    type: table
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    transformations:
      - id: organize
        options: {excludeByName: {Time: true}, renameByName: {Value: Open}}
    targets:
      - refId: A
        expr: sum by (node, driver, reason) (wasdra_problems{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
        format: table
  - title: Unhealthy devices by name
    type: table
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    transformations:
      - id: organize
        options: {excludeByName: {Time: true}, renameByName: {Value: Unhealthy}}
    targets:
      - refId: A
        expr: max by (node, driver, pool, device) (wasdra_device_unhealthy{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
        format: table
  - title: Running modules
    type: table
    gridPos: {x: 0, "y": 12, w: 24, h: 6}
    transformations:
      - id: organize
        options: {excludeByName: {Time: true}, renameByName: {Value: Hosts}}
    targets:
      - refId: A
        expr: sum by (driver, source, version, digest) (wasdra_module_info{RELEASE, node=~"$node", driver=~"$driver"})
        instant: true
        format: table
  - title: Pods by module
    type: timeseries
    gridPos: {x: 0, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (driver, digest) (wasdra_module_info{RELEASE, node=~"$node", driver=~"$driver"})
        legendFormat: "{{driver}} {{digest}}"
  - title: Failed loads
    type: timeseries
    gridPos: {x: 8, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (driver) (increase(wasdra_load_failures_total{RELEASE, node=~"$node", driver=~"$driver"}[$__rate_interval]))
        legendFormat: "{{driver}}"
  - title: Prepared claims
    type: timeseries
    gridPos: {x: 16, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (driver) (wasdra_prepared_claims{RELEASE, node=~"$node", driver=~"$driver"})
        legendFormat: "{{driver}}"
  - title: Calls from the kubelet
    type: timeseries
    gridPos: {x: 0, "y": 26, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        expr: sum by (method, result) (rate(wasdra_calls_total{RELEASE, node=~"$node", driver=~"$driver"}[$__rate_interval]))
        legendFormat: "{{method}} {{result}}"
  - title: Time to answer, 99th percentile
    type: timeseries
    gridPos: {x: 8, "y": 26, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (method, le) (rate(wasdra_call_duration_seconds_bucket{RELEASE, node=~"$node", driver=~"$driver"}[$__rate_interval])))
        legendFormat: "{{method}}"
  - title: Deepest queue
    type: timeseries
    gridPos: {x: 16, "y": 26, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: max by (driver) (wasdra_queue_depth{RELEASE, node=~"$node", driver=~"$driver"})
        legendFormat: "{{driver}}"
  - title: Guest traps so far
    type: timeseries
    gridPos: {x: 0, "y": 34, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (guest) (wasdra_guest_traps_total{RELEASE, node=~"$node"})
        legendFormat: "{{guest}}"
  - title: Pods with slices out of date
    type: timeseries
    gridPos: {x: 8, "y": 34, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (driver) (1 - wasdra_slices_published{RELEASE, node=~"$node", driver=~"$driver"})
        legendFormat: "{{driver}}"
  - title: Injected faults so far
    type: timeseries
    gridPos: {x: 16, "y": 34, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (point, effect) (wasdra_faults_total{RELEASE, node=~"$node", driver=~"$driver"})
        legendFormat: "{{point}} {{effect}}"
