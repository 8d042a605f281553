{{- $config := dict "drivers" list -}}
{{- range (include "wasdra.needs" . | fromJson).drivers -}}
  {{- $_ := set $config "drivers" (append $config.drivers (omit . "deviceClass" "deviceStatus")) -}}
{{- end -}}
{{- with .Values.policy -}}
  {{- $_ := set $config "policy" . -}}
{{- end -}}
{{- /* The pods carry no checksum of this: the host reloads it. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasdra.metadata" (list . "node") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
