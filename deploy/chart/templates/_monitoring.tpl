{{/*
Reads a file of monitoring/ as YAML, and gives it as JSON. Takes the root context and the file's name.
RELEASE in a query becomes the label matchers that choose this release's pods.
*/}}
{{- define "wasdra.monitoringFile" -}}
{{- $root := first . -}}
{{- $matchers := printf "namespace=%q, pod=~%q" $root.Release.Namespace (printf "%s-.+" (include "wasdra.name" $root)) -}}
{{- if $root.Values.metrics.podMonitor -}}
  {{- $monitor := include "wasdra.metadata" (list $root "metrics") | fromYaml -}}
  {{- $matchers = printf "job=%q" (printf "%s/%s" $monitor.namespace $monitor.name) -}}
{{- end -}}
{{- $inJson := $root.Values.metrics.selector | default $matchers | toJson | trimPrefix "\"" | trimSuffix "\"" -}}
{{- $root.Files.Get (printf "monitoring/%s" (last .)) | fromYaml | toJson | replace "RELEASE" $inJson -}}
{{- end }}

{{/* Takes the root context, a component and further labels. */}}
{{- define "wasdra.monitoringMetadata" -}}
{{- $own := slice . 0 2 -}}
{{- $labels := merge (include "wasdra.selector" $own | fromYaml) (last . | default dict) -}}
{{- mergeOverwrite (include "wasdra.metadata" $own | fromYaml) (dict "labels" $labels) | toYaml -}}
{{- end }}
