{{/* The parts that the fleet's Deployment and its clean-up Job share. */}}

{{/* The values under `fleet`, with its name. It gives an empty map unless the fleet is enabled. */}}
{{- define "wasdra.fleet" -}}
{{- $fleet := .Values.fleet | default dict -}}
{{- if $fleet.enabled -}}
  {{- if eq (empty $fleet.nodes) (empty $fleet.nodeSelector) -}}
    {{- fail "fleet.enabled: set either fleet.nodes or fleet.nodeSelector" -}}
  {{- end -}}
  {{- if and $fleet.nodeSelector (or $fleet.pools $fleet.nodeLabels $fleet.nodeCapacity) -}}
    {{- fail "fleet.nodeSelector: pools, nodeLabels and nodeCapacity apply only to the Nodes that the fleet makes" -}}
  {{- end -}}
  {{- set (deepCopy $fleet) "name" ($fleet.name | default "fleet") | toJson -}}
{{- else -}}
  {}
{{- end -}}
{{- end }}

{{/* A map as KEY=VALUE,KEY=VALUE. */}}
{{- define "wasdra.pairs" -}}
{{- $pairs := list -}}
{{- range $key, $value := . -}}
  {{- $pairs = append $pairs (print $key "=" $value) -}}
{{- end -}}
{{- join "," $pairs -}}
{{- end }}

{{/* The rights on leases, as a Role with its binding. Takes the root context, a component, and more metadata. */}}
{{- define "wasdra.fleetLeases" -}}
{{- $owner := initial . -}}
{{- $fleet := include "wasdra.fleet" (first .) | fromJson -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "wasdra.clusterMetadata" $owner | nindent 2 }}
  namespace: kube-node-lease
  {{- with last . }}{{ nindent 2 . }}{{ end }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create{{ if $fleet.nodes }}, get, list, patch, delete{{ end }}]
  {{- if not $fleet.nodes }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [wasdra-fleet.{{ $fleet.name }}]
    verbs: [get, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $owner | nindent 2 }}
  namespace: kube-node-lease
  {{- with last . }}{{ nindent 2 . }}{{ end }}
{{ include "wasdra.binding" $owner | replace "kind: ClusterRole" "kind: Role" }}
{{- end }}
