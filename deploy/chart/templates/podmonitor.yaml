{{- if .Values.metrics.podMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $own := include "wasdra.selector" (list . "metrics") | fromYaml }}
  {{- $labels := dict "labels" (merge $own (.Values.metrics.podMonitorLabels | default dict)) }}
  {{- mergeOverwrite (include "wasdra.metadata" (list . "metrics") | fromYaml) $labels | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: wasdra
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
