{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $forNodes := list -}}
{{- $forPublisher := list -}}
{{- range $needs.drivers -}}
  {{- $entry := include "wasdra.configEntry" . | fromJson -}}
  {{- $forNodes = append $forNodes $entry -}}
  {{- if has .name $needs.shared -}}
    {{- $forPublisher = append $forPublisher (omit $entry "nodeSelector" "overrides") -}}
  {{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "wasdra.metadata" (list . "node") | fromYaml) "name" (include "wasdra.configName" .) | toYaml | nindent 2 }}
data:
  node.yaml: |
    {{- toYaml (dict "drivers" $forNodes) | nindent 4 }}
    {{- with .Values.policy }}
    {{- toYaml (dict "policy" .) | nindent 4 }}
    {{- end }}
  {{- if .Values.publisher.enabled }}
  publisher.yaml: |
    {{- toYaml (dict "drivers" $forPublisher) | nindent 4 }}
    {{- with .Values.policy }}
    {{- toYaml (dict "policy" .) | nindent 4 }}
    {{- end }}
  {{- end }}
