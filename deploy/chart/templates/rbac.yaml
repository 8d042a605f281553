{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $node := list . "node" -}}
{{- $dra := or $needs.dra .Values.retiredDrivers -}}
{{ include "wasdra.serviceAccount" $node }}
{{- if or $dra (eq $needs.labels "node") $needs.nodeLabels .Values.topology }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get{{ if $needs.nodeLabels }}, watch{{ end }}{{ if eq $needs.labels "node" }}, patch{{ end }}]
  {{- if $dra }}
  {{- /* A list finds the claim of a damaged record, of which only the UID is known. */}}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  {{- end }}
  {{- with $needs.withStatus }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  {{- /* Asked for from Kubernetes 1.36. */}}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: {{ toJson . }}
    verbs: ["associated-node:update"]
  {{- end }}
  {{- $sharedWithStatus := list }}
  {{- range $needs.withStatus }}
  {{- if and $.Values.publisher.enabled (has . $needs.shared) }}
  {{- $sharedWithStatus = append $sharedWithStatus . }}
  {{- end }}
  {{- end }}
  {{- with $sharedWithStatus }}
  {{- /* A claim on a shared pool is tied to no node, so the verb above does not cover it. */}}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: {{ toJson . }}
    verbs: ["arbitrary-node:update"]
  {{- end }}
  {{- if .Values.topology }}
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
{{ include "wasdra.binding" $node }}
{{- end }}
{{- if .Values.events }}
{{- /* Events about a Node live in the default namespace. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
  namespace: default
{{ include "wasdra.binding" $node | replace "kind: ClusterRole" "kind: Role" }}
{{- end }}
