{{- $alerts := .Values.metrics.alerts | default dict -}}
{{- if $alerts.enabled -}}
{{- $changes := $alerts.rules | default dict -}}
{{- $names := list -}}
{{- $rules := list -}}
{{- range (include "wasdra.monitoringFile" (list . "alerts.yaml") | fromJson).rules -}}
  {{- $names = append $names .alert -}}
  {{- $change := get $changes .alert | default dict -}}
  {{- if dig "enabled" true $change -}}
    {{- $rules = append $rules (mergeOverwrite . (pick $change "for" "labels")) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $_ := $changes -}}
  {{- if not (has $name $names) -}}
    {{- fail (printf "metrics.alerts.rules: there is no alert %s; choose among %s" $name (join ", " $names)) -}}
  {{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "wasdra.monitoringMetadata" (list . "alerts" $alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ include "wasdra.clusterName" . }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
