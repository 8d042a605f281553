{{- $node := list . "node" -}}
{{- $priority := .Values.priorityClassName | default "" -}}
{{- /*
GKE admits a pod of a system priority class only where a quota names that class. This one limits
nothing, so it is harmless elsewhere, and a manifest need not know where it will be applied.
*/ -}}
{{- if and (hasPrefix "system-" $priority) (ne (toString .Values.priorityClassQuota) "false") }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "wasdra.metadata" $node | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ quote $priority }}]
{{- end }}
{{- if include "wasdra.isOpenShift" . }}
{{- $scc := list . "scc" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "wasdra.metadata" $scc | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ dig "scc" "privileged" (.Values.openshift | default dict) | quote }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "wasdra.metadata" $scc | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ (include "wasdra.metadata" $scc | fromYaml).name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "wasdra.account" $node }}
    namespace: {{ quote .Release.Namespace }}
  {{- if (include "wasdra.needs" . | fromJson).links }}
  - kind: ServiceAccount
    name: {{ include "wasdra.account" (list . "link-mover") }}
    namespace: {{ quote .Release.Namespace }}
  {{- end }}
{{- end }}
