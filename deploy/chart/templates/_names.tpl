{{/* The release's name, with the chart's in it. Short enough for a suffix. */}}
{{- define "wasdra.name" -}}
{{- $chart := .Values.nameOverride | default "wasdra" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the namespace: two namespaces may hold releases of one name. */}}
{{- define "wasdra.clusterName" -}}
{{ include "wasdra.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/*
Takes the root context and a component. No value changes these labels, since the cluster-wide
commands find the pods by them.
*/}}
{{- define "wasdra.selector" -}}
app.kubernetes.io/name: wasdra
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.labels" -}}
{{- merge (include "wasdra.selector" . | fromYaml) ((first .).Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.metadata" -}}
{{- $root := first . -}}
name: {{ include "wasdra.name" $root }}{{ if ne (last .) "node" }}-{{ last . }}{{ end }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "wasdra.labels" . | nindent 2 }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.clusterMetadata" -}}
name: {{ include "wasdra.clusterName" (first .) }}.{{ last . }}
labels:
  {{- include "wasdra.labels" . | nindent 2 }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "wasdra.account" -}}
{{- (include "wasdra.metadata" . | fromYaml).name -}}
{{- end }}

{{/* A component's ServiceAccount. Takes the root context and the component. */}}
{{- define "wasdra.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wasdra.metadata" . | nindent 2 }}
  {{- with ((first .).Values.serviceAccount | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}

{{/* Gives "true" if a change of the config replaces the pods, and otherwise nothing. */}}
{{- define "wasdra.rollsConfig" -}}
{{- if eq (.Values.rollingUpdate.onConfigChange | default "reload") "roll" }}true{{ end -}}
{{- end }}

{{/*
The image, the mounts and the keys are part of this name: a pod that waits for its replacement must not be
handed drivers that it cannot run or verify. The config itself is part of it only if it is not to be reloaded.
*/}}
{{- define "wasdra.configName" -}}
{{- $pod := list .Values.image .Chart.AppVersion (include "wasdra.hostMounts" .) .Values.extraVolumeMounts (include "wasdra.verifyKeys" .) -}}
{{- if include "wasdra.rollsConfig" . -}}
  {{- $needs := include "wasdra.needs" . | fromJson -}}
  {{- $pod = concat $pod (list .Values.policy (ternary $needs.shared list (empty .Values.publisher.enabled | not))) -}}
  {{- range $needs.drivers -}}
    {{- $pod = append $pod (include "wasdra.configEntry" .) -}}
  {{- end -}}
{{- end -}}
{{ include "wasdra.name" . }}-{{ toJson $pod | sha256sum | trunc 8 }}
{{- end }}

{{- define "wasdra.resourceApi" -}}
{{- $served := list -}}
{{- range list "v1" "v1beta2" "v1beta1" -}}
  {{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceClass" .) -}}
    {{- $served = append $served . -}}
  {{- end -}}
{{- end -}}
{{- /* `helm template` asks no cluster, and knows only a version. */ -}}
{{- $byVersion := ternary "v1" "v1beta1" (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) -}}
resource.k8s.io/{{ first $served | default $byVersion }}
{{- end }}
