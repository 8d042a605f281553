{{/*
What the chosen values need, as JSON. Mounts, permissions and flags all follow from it.

  drivers       the entries, each with a name
  dra           the names of the DRA drivers
  withStatus    those of them that write device status to claims
  shared        those of them that the publisher of shared pools runs
  devicePlugin  whether a driver uses the device plugin API
  labels        "nfd" or "node" if a guest may return labels, else ""
  nodeLabels    whether the host reads the Node's labels, for a guest or a selector
  nri           whether a driver pins CPUs or moves links
  links         whether a driver moves links
  hostPaths     node path -> whether a guest may write there
  capabilities  those that the DaemonSet's container keeps
  surge         whether two pods may serve one node at once
*/}}
{{- define "wasdra.needs" -}}
{{- $needs := dict "drivers" list "dra" list "withStatus" list "shared" list "devicePlugin" false "labels" "" -}}
{{- $nri := .Values.nri | default dict -}}
{{- $_ := set $needs "links" (eq (toString $nri.linkMover) "true") -}}
{{- $_ := set $needs "nri" (or $needs.links (eq (toString $nri.enabled) "true")) -}}
{{- $read := ternary (list "/sys" "/proc/meminfo") list .Values.topology -}}
{{- $read = concat $read ((.Values.hostPaths | default dict).extra | default list) -}}
{{- $write := list -}}
{{- $names := list -}}
{{- $sidecarSockets := list -}}
{{- range .Values.sidecars -}}
  {{- $sidecarSockets = concat $sidecarSockets (.sockets | default list) -}}
{{- end -}}
{{- $capabilities := .Values.extraCapabilities | default list -}}
{{- range $index, $entry := .Values.drivers -}}
  {{- $driver := deepCopy $entry -}}
  {{- if and (not $driver.name) (not (hasPrefix "builtin:" $driver.module)) -}}
    {{- fail (printf "drivers[%d].name is missing: name the driver of %s, as in gpu.example.com" $index $driver.module) -}}
  {{- end -}}
  {{- $settings := ternary $driver.settings dict (kindIs "map" $driver.settings) -}}
  {{- $name := $driver.name -}}
  {{- $variants := include "wasdra.variants" $driver | fromJsonArray -}}
  {{- $modules := list -}}
  {{- $grants := list -}}
  {{- range $position, $variant := $variants -}}
    {{- $field := printf "drivers[%d]" $index -}}
    {{- if $position -}}
      {{- $field = printf "%s.overrides[%d]" $field (sub $position 1) -}}
      {{- if and $driver.sha256 (ne .module $driver.module) (not (index $driver.overrides (sub $position 1)).sha256) -}}
        {{- fail (printf "%s: the entry's module is pinned, so give this module's sha256 too" $field) -}}
      {{- end -}}
    {{- end -}}
    {{- if has .module (list "builtin:hostdev" "builtin:net" "builtin:sriov") -}}
      {{- include "wasdra.requireQuotedIds" (list .settings (print $field ".settings")) -}}
    {{- end -}}
    {{- if .nodeSelector -}}
      {{- $_ := set $needs "nodeLabels" true -}}
    {{- end -}}
    {{- $modules = append $modules .module | uniq -}}
    {{- $bundled := include "wasdra.bundledGrants" . | fromYaml -}}
    {{- $grants = concat $grants (list .grants $bundled | compact) -}}
    {{- /* The bundled guests report their links in the claim's status. */ -}}
    {{- if and $bundled.links (not (hasKey $driver "deviceStatus")) -}}
      {{- $_ := set $driver "deviceStatus" true -}}
    {{- end -}}
  {{- end -}}
  {{- if eq $driver.module "builtin:hostdev" -}}
    {{- if and (not $name) $settings.domain -}}
      {{- $name = toString $settings.domain -}}
      {{- /* The schema's rule for `name`, which goes into host paths and admission policies. */ -}}
      {{- if or (gt (len $name) 63) (not (regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$" $name)) -}}
        {{- fail (printf "drivers[%d].settings.domain: %q is not a driver name; use a lower-case DNS name of at most 63 characters" $index $name) -}}
      {{- end -}}
    {{- end -}}
  {{- else if and (eq $driver.module "builtin:sim") (not $name) (or $settings.items $settings.spec) -}}
    {{- fail (printf "drivers[%d].name is missing: set it to the driver of the copied ResourceSlices" $index) -}}
  {{- end -}}
  {{- $name = $name | default (printf "%s.wasdra.local" (trimPrefix "builtin:" $driver.module)) -}}
  {{- if has $name $names -}}
    {{- fail (printf "drivers[%d].name: two drivers are named %s; give each its own name" $index $name) -}}
  {{- end -}}
  {{- $names = append $names $name -}}
  {{- /* It has no devices. Under DRA it would still have to list and watch slices. */ -}}
  {{- if and (deepEqual $modules (list "builtin:features")) (not $driver.api) -}}
    {{- $_ := set $driver "api" "device-plugin" -}}
  {{- end -}}
  {{- $_ := set $needs "drivers" (append $needs.drivers (set $driver "name" $name)) -}}

  {{- if eq ($driver.api | default "dra") "dra" -}}
    {{- $_ := set $needs "dra" (append $needs.dra $name) -}}
    {{- $nodeOnly := has $driver.module (list "builtin:cdi" "builtin:cpu" "builtin:features" "builtin:hostdev" "builtin:net" "builtin:sriov") -}}
    {{- if ternary (not $nodeOnly) (has $name $.Values.publisher.drivers) (empty $.Values.publisher.drivers) -}}
      {{- $_ := set $needs "shared" (append $needs.shared $name) -}}
    {{- end -}}
    {{- if $driver.deviceStatus -}}
      {{- $_ := set $needs "withStatus" (append $needs.withStatus $name) -}}
    {{- end -}}
  {{- else -}}
    {{- $_ := set $needs "devicePlugin" true -}}
  {{- end -}}

  {{- /* All nodes have one pod template, so each gets what any override needs. */ -}}
  {{- range $grants -}}
    {{- $read = concat $read (.read | default list) -}}
    {{- range concat (.devices | default list) (.groupsOf | default list) -}}
      {{- $read = append $read (include "wasdra.folderOf" (dict "path" .)) -}}
    {{- end -}}
    {{- if .cdi -}}
      {{- $read = concat $read (list "/etc/cdi" "/var/run/cdi") -}}
    {{- end -}}
    {{- $writes := .write -}}
    {{- range .mounts -}}
      {{- $read = append $read .path -}}
      {{- /* The guest must be able to remove what a container made there as another user. */ -}}
      {{- if and $writes .writable -}}
        {{- $capabilities = concat $capabilities (list "DAC_OVERRIDE" "FOWNER") -}}
      {{- end -}}
    {{- end -}}
    {{- $write = concat $write (.write | default list) (.setup | default list) -}}
    {{- if .pci -}}
      {{- $write = append $write "/sys" -}}
    {{- end -}}
    {{- if or .cpus .links -}}
      {{- $_ := set $needs "nri" true -}}
    {{- end -}}
    {{- if .links -}}
      {{- $_ := set $needs "links" true -}}
    {{- end -}}
    {{- /* Any other helper runs on the node. It makes its socket anew at each start, so the folder is mounted. */ -}}
    {{- range .helpers -}}
      {{- if not (has .socket $sidecarSockets) -}}
        {{- $read = append $read (dir .socket) -}}
      {{- end -}}
    {{- end -}}
    {{- if .nodeLabels -}}
      {{- $_ := set $needs "nodeLabels" true -}}
    {{- end -}}
    {{- if .labels -}}
      {{- $_ := set $needs "labels" $.Values.labels.target -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range .Values.publisher.drivers -}}
  {{- if not (has . $needs.dra) -}}
    {{- fail (printf "publisher.drivers: %s is not the name of a DRA driver in `drivers`" .) -}}
  {{- end -}}
{{- end -}}
{{- if $needs.nri -}}
  {{- $read = append $read "/sys" -}}
{{- end -}}
{{- $_ := set $needs "capabilities" ($capabilities | uniq | sortAlpha) -}}
{{- $_ := set $needs "hostPaths" (include "wasdra.hostPaths" (dict "read" $read "write" $write) | fromJson) -}}

{{- $surge := .Values.rollingUpdate.surge -}}
{{- if eq (toString $surge) "auto" -}}
  {{- $surge = semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version -}}
{{- end -}}
{{- set $needs "surge" $surge | toJson -}}
{{- end }}

{{/* What a bundled guest asks for. The host grants it, but the chart must mount it. */}}
{{- define "wasdra.bundledGrants" -}}
{{- if eq .module "builtin:hostdev" }}
read:
  - /dev
  - /sys
  {{- include "wasdra.hostdevPaths" .settings }}
{{- else if eq .module "builtin:cdi" }}
cdi: [the kinds in its settings]
read: [/sys]
{{- else if eq .module "builtin:sriov" }}
read: [/dev]
write: [/sys]
{{- range (ternary .settings dict (kindIs "map" .settings)).cards }}
{{- if and (kindIs "map" .) (eq (toString .mode) "link") }}
links: [the functions in its settings]
{{- break }}
{{- end }}
{{- end }}
{{- else if eq .module "builtin:cpu" }}
cpus: [all that are not reserved]
{{- else if eq .module "builtin:net" }}
links: [those in its settings]
{{- else if eq .module "builtin:features" }}
read: [/sys, /proc/cpuinfo, /proc/sys/kernel/osrelease, /etc/os-release]
labels: [feature.node.kubernetes.io/]
{{- end }}
{{- end }}

{{/* Where each `path` and `target` at any depth of hostdev's settings is reached, as the lines of a YAML list. */}}
{{- define "wasdra.hostdevPaths" -}}
{{- $entry := ternary . dict (kindIs "map" .) -}}
{{- if hasPrefix "/" (toString $entry.path) -}}
  {{- printf "\n  - %s" (include "wasdra.folderOf" . | toJson) -}}
  {{- if hasPrefix "/" (toString .target) -}}
    {{- printf "\n  - %s" (include "wasdra.folderOf" (dict "path" .target) | toJson) -}}
  {{- else if eq (clean .path) "/dev/log" -}}
    {{- print "\n  - /run/systemd/journal" -}}
  {{- end -}}
{{- else if or (kindIs "map" .) (kindIs "slice" .) -}}
  {{- range . -}}
    {{- if . -}}
      {{- include "wasdra.hostdevPaths" . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
What to mount for a file that may come late, or be made anew. If the file itself were mounted, the
runtime would make a folder in its place. Takes a mapping with `path` and perhaps `optional`.
*/}}
{{- define "wasdra.folderOf" -}}
{{- $path := clean .path -}}
{{- /* A vendor's container mounts its whole root late, and only a folder above that sees it come. */ -}}
{{- $root := regexReplaceAll "^(/.+?)/dev(/.*)?$" $path "${1}" -}}
{{- /* These hold the node's credentials, which is too much for a path that is meant to be there. */ -}}
{{- $tooWide := ternary (list "/") (list "/" "/etc" "/home" "/root" "/var" "/var/lib") (empty .optional | not) -}}
{{- /* A glob is cut short at its folder later. */ -}}
{{- if or (regexMatch "[*?\\[]" $root) (has (dir $root) $tooWide) -}}
  {{- $root -}}
{{- else -}}
  {{- dir $root -}}
{{- end -}}
{{- end }}

{{/* Helm reads an unquoted 0403 as 259, which is another ID. Takes a value and its field. */}}
{{- define "wasdra.requireQuotedIds" -}}
{{- $value := index . 0 -}}
{{- $field := index . 1 -}}
{{- if kindIs "map" $value -}}
  {{- range $key, $inner := $value -}}
    {{- $isNumber := has (kindOf $inner) (list "float64" "int64" "int") -}}
    {{- if and $isNumber (has $key (list "vendor" "product" "device" "class" "serial" "mode")) -}}
      {{- fail (printf "%s.%s: Helm read this as the number %v; put it in quotes" $field $key $inner) -}}
    {{- end -}}
    {{- include "wasdra.requireQuotedIds" (list $inner (printf "%s.%s" $field $key)) -}}
  {{- end -}}
{{- else if kindIs "slice" $value -}}
  {{- range $index, $inner := $value -}}
    {{- include "wasdra.requireQuotedIds" (list $inner (printf "%s[%d]" $field $index)) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Turns granted paths into the fewest mounts: node path -> writable. */}}
{{- define "wasdra.hostPaths" -}}
{{- $wanted := dict -}}
{{- range $access := list "read" "write" -}}
  {{- range get $ $access -}}
    {{- /* Up to the first wildcard. Paths in /sys and /dev come and go, and link all over. */ -}}
    {{- $path := regexReplaceAll "/[^/]*[*?\\[].*" . "/" | clean -}}
    {{- $_ := set $wanted (regexReplaceAll "^(/sys|/dev)/.*" $path "${1}") (eq $access "write") -}}
  {{- end -}}
{{- end -}}
{{- $mounts := deepCopy $wanted -}}
{{- range $path, $writable := $wanted -}}
  {{- range $above, $aboveWritable := omit $wanted $path -}}
    {{- if and (hasPrefix (printf "%s/" (trimSuffix "/" $above)) $path) (or $aboveWritable (not $writable)) -}}
      {{- $_ := unset $mounts $path -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $mounts -}}
{{- end }}

{{/* Where NRI and the link mover are reached, as JSON. `helm upgrade --reuse-values` may bring no `nri`. */}}
{{- define "wasdra.nri" -}}
{{- $nri := .Values.nri | default dict -}}
{{- dict
  "socket" ($nri.socket | default "/var/run/nri/nri.sock" | clean)
  "netnsDir" ($nri.netnsDir | default "/var/run/netns" | clean)
  "moverFolder" (printf "/var/run/wasdra-links/%s" (include "wasdra.clusterName" .))
  "moverSocket" "/run/wasdra-links/mover.sock"
  | toJson -}}
{{- end }}

{{/* The node's folders in the DaemonSet's pod, as a JSON list of path, at, type, writable and propagates. */}}
{{- define "wasdra.hostMounts" -}}
{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $kubelet := clean .Values.kubeletDir -}}
{{- /* Never all of plugins/: it holds other drivers' sockets, and CSI volumes. */ -}}
{{- $own := list (printf "%s/plugins_registry" $kubelet) (printf "%s/plugins/wasdra.cache" $kubelet) -}}
{{- range $needs.drivers -}}
  {{- $own = append $own (printf "%s/plugins/%s" $kubelet .name) -}}
{{- end -}}
{{- range .Values.retiredDrivers -}}
  {{- $own = append $own (printf "%s/plugins/%s" $kubelet .) -}}
{{- end -}}
{{- if or $needs.dra .Values.retiredDrivers -}}
  {{- $own = append $own .Values.cdiDir -}}
{{- end -}}
{{- if $needs.devicePlugin -}}
  {{- /* This folder does not move with the kubelet's root, except where a distribution sees to it. */ -}}
  {{- $usual := list (printf "%s/device-plugins" $kubelet) "/var/lib/kubelet/device-plugins" -}}
  {{- $own = concat $own (ternary $usual (list (clean (toString .Values.devicePluginDir))) (empty .Values.devicePluginDir)) -}}
{{- end -}}
{{- if eq $needs.labels "nfd" -}}
  {{- $own = append $own .Values.labels.nfdDir -}}
{{- end -}}

{{- $podResources := printf "%s/pod-resources" $kubelet -}}
{{- $mounts := list (dict "path" $podResources "at" $podResources "type" "Directory") -}}
{{- if and .Values.topology .Values.kubeletConfig -}}
  {{- $mounts = append $mounts (dict "path" .Values.kubeletConfig "at" "/etc/wasdra/kubelet.yaml" "type" "File") -}}
{{- end -}}
{{- if $needs.nri -}}
  {{- /* The runtime makes its socket anew at each start, so the folder is mounted. */ -}}
  {{- $folder := dir (include "wasdra.nri" . | fromJson).socket -}}
  {{- $mounts = append $mounts (dict "path" $folder "at" $folder "type" "DirectoryOrCreate") -}}
{{- end -}}
{{- if $needs.links -}}
  {{- $mover := include "wasdra.nri" . | fromJson -}}
  {{- $mounts = append $mounts (dict "path" $mover.moverFolder "at" (dir $mover.moverSocket) "type" "DirectoryOrCreate") -}}
{{- end -}}
{{- /* Sorted, so that reordering the drivers restarts no pod. */ -}}
{{- range $own | uniq | sortAlpha -}}
  {{- $mounts = append $mounts (dict "path" . "at" . "type" "DirectoryOrCreate" "writable" true) -}}
{{- end -}}
{{- $mayPropagate := dig "propagation" true (.Values.hostPaths | default dict) -}}
{{- range $path, $writable := $needs.hostPaths -}}
  {{- /* Propagation rules out a recursively read-only mount, so the system's own paths go without. */ -}}
  {{- $propagates := and $mayPropagate (not (regexMatch "^/(sys|dev|proc|etc|var/run/cdi)(/|$)" $path)) -}}
  {{- $mounts = append $mounts (dict "path" $path "at" (printf "/host%s" $path | clean) "writable" $writable "propagates" $propagates) -}}
{{- end -}}
{{- range $mounts -}}
  {{- $words := regexReplaceAll "[^a-z0-9]+" (base .path | lower) "-" | trunc 50 -}}
  {{- $_ := set . "name" (printf "%s-%s" $words (sha256sum .at | trunc 6) | trimAll "-") -}}
{{- end -}}
{{- toJson $mounts -}}
{{- end }}
