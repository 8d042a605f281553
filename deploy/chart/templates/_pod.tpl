{{/* The parts that the chart's pods share. */}}

{{- define "wasdra.podSpec" -}}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- else }}
{{- /* A fleet's Node would report the pod as running, and run nothing. */}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: wasdra.local/fleet, operator: DoesNotExist}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
enableServiceLinks: false
{{- end }}

{{- define "wasdra.image" -}}
{{- with .Values.image -}}
{{- $tag := printf ":%s" (.tag | default $.Chart.AppVersion | toString) -}}
image: {{ print .repository (ternary $tag (print "@" .digest) (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes the root context and a user ID. */}}
{{- define "wasdra.container" -}}
{{- $root := first . -}}
{{ include "wasdra.image" $root }}
securityContext:
  {{- ternary (include "wasdra.nodeSecurityContext" $root) (include "wasdra.hardened" .) (eq (last .) 0) | nindent 2 }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.podMetadata" -}}
{{- $values := (first .).Values -}}
{{- $annotations := deepCopy $values.podAnnotations -}}
{{- with include "wasdra.verifyKeys" (first .) -}}
  {{- $_ := set $annotations "wasdra.local/verify-keys" . -}}
{{- end -}}
{{- if and $values.metrics.annotations (not (has (last .) (list "webhook" "link-mover"))) -}}
  {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $values.metrics.port)) -}}
{{- end -}}
labels:
  {{- merge (include "wasdra.selector" . | fromYaml) $values.podLabels ($values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The public keys, or nothing. They travel in the pod itself, as an annotation that is mounted as a
file. So a change of keys replaces the pods, each of which then judges its modules anew.
*/}}
{{- define "wasdra.verifyKeys" -}}
{{- join "\n" ((.Values.verify | default dict).keys | default list) -}}
{{- end }}

{{/* A flag, so that an image which cannot check signatures refuses to start. */}}
{{- define "wasdra.verifyArgs" -}}
{{- if include "wasdra.verifyKeys" . }}
- --verify-key=/etc/wasdra/keys/keys.pem
{{- end }}
{{- end }}

{{- define "wasdra.probes" -}}
ports:
  - name: metrics
    containerPort: {{ .Values.metrics.port }}
{{- /* Ten minutes, since a first start may pull and compile large modules. */}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.configArgs" -}}
- --config=/etc/wasdra/config/{{ last . }}.yaml
- --listen=:{{ (first .).Values.metrics.port }}
{{- include "wasdra.verifyArgs" (first .) }}
{{- if eq (toString (first .).Values.allowSwaps) "false" }}
- --no-swap
{{- end }}
{{- if and (include "wasdra.rollsConfig" (first .)) (has (last .) (list "node" "publisher")) }}
- --strict-readiness
{{- end }}
{{- end }}

{{/* In the environment, so that a command under `kubectl exec` finds the registries too. */}}
{{- define "wasdra.env" -}}
{{- with .Values.registry }}
{{- if .credentialsSecret }}
- name: WASDRA_REGISTRY_CONFIG
  value: /etc/wasdra/credentials/.dockerconfigjson
{{- end }}
{{- if .caConfigMap }}
- name: WASDRA_REGISTRY_CA
  value: /etc/wasdra/ca/ca.crt
{{- end }}
{{- with .plainHttp }}
- name: WASDRA_REGISTRY_PLAIN_HTTP
  value: {{ join "," . | quote }}
{{- end }}
{{- end }}
{{- if include "wasdra.verifyKeys" . }}
- name: WASDRA_VERIFY_KEY
  value: /etc/wasdra/keys/keys.pem
{{- end }}
{{- if eq (toString .Values.allowSwaps) "false" }}
- name: WASDRA_NO_SWAP
  value: "true"
{{- end }}
{{- include "wasdra.limitsEnv" . }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "wasdra.configMounts" -}}
- {name: config, mountPath: /etc/wasdra/config, readOnly: true}
{{- if .Values.registry.credentialsSecret }}
- {name: credentials, mountPath: /etc/wasdra/credentials, readOnly: true}
{{- end }}
{{- if .Values.registry.caConfigMap }}
- {name: ca, mountPath: /etc/wasdra/ca, readOnly: true}
{{- end }}
{{- if include "wasdra.verifyKeys" . }}
- {name: keys, mountPath: /etc/wasdra/keys, readOnly: true}
{{- end }}
{{- end }}

{{- define "wasdra.configVolumes" -}}
- name: config
  configMap:
    name: {{ include "wasdra.configName" . }}
{{- with .Values.registry.credentialsSecret }}
- name: credentials
  secret:
    secretName: {{ quote . }}
{{- end }}
{{- with .Values.registry.caConfigMap }}
- name: ca
  configMap:
    name: {{ quote . }}
{{- end }}
{{- if include "wasdra.verifyKeys" . }}
- name: keys
  downwardAPI:
    items:
      - path: keys.pem
        fieldRef: {fieldPath: "metadata.annotations['wasdra.local/verify-keys']"}
{{- end }}
{{- end }}

{{/* The binding of a component's ClusterRole to its account. Takes the root context and a component. */}}
{{- define "wasdra.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "wasdra.clusterName" (first .) }}.{{ last . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "wasdra.account" . }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}
