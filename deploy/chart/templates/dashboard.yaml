{{- $values := .Values.metrics.dashboard | default dict -}}
{{- if $values.enabled -}}
{{- $name := include "wasdra.clusterName" . -}}
{{- $dashboard := include "wasdra.monitoringFile" (list . "dashboard.yaml") | fromJson -}}
{{- /* Each release has a dashboard of its own. */ -}}
{{- $_ := set $dashboard "uid" (printf "wasdra-%s" (sha256sum $name | trunc 12)) -}}
{{- $_ := set $dashboard "title" (printf "wasdra (%s/%s)" .Release.Namespace .Release.Name) -}}
{{- range $index, $panel := $dashboard.panels -}}
  {{- $_ := set $panel "id" (add1 $index) -}}
  {{- $_ := set $panel "datasource" (dict "type" "prometheus" "uid" "${datasource}") -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labels := $values.labels | default (dict "grafana_dashboard" "1") }}
  {{- include "wasdra.monitoringMetadata" (list . "dashboard" $labels) | nindent 2 }}
data:
  {{ $name }}.json: |
    {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
