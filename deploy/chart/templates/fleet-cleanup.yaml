{{- /*
An uninstall takes the fleet's rights away before the fleet has removed its Nodes, so a Job with an
account of its own does that.
*/ -}}
{{- $values := include "wasdra.fleet" . | fromJson -}}
{{- if $values -}}
{{- $cleanup := list . "unfleet" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wasdra.metadata" $cleanup | nindent 2 }}
  {{- include "wasdra.afterUninstall" 0 | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasdra.clusterMetadata" $cleanup | nindent 2 }}
  {{- include "wasdra.afterUninstall" 0 | nindent 2 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [nodes{{ if $values.nodes }}, pods{{ end }}]
    verbs: [list{{ if $values.nodes }}, delete{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $cleanup | nindent 2 }}
  {{- include "wasdra.afterUninstall" 1 | nindent 2 }}
{{ include "wasdra.binding" $cleanup }}
---
{{ include "wasdra.fleetLeases" (append $cleanup (include "wasdra.afterUninstall" 1)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "wasdra.metadata" $cleanup | nindent 2 }}
  {{- include "wasdra.afterUninstall" 2 | nindent 2 }}
spec:
  template:
    metadata:
      labels:
        {{- include "wasdra.labels" $cleanup | nindent 8 }}
    spec:
      serviceAccountName: {{ include "wasdra.account" $cleanup }}
      automountServiceAccountToken: true
      restartPolicy: OnFailure
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      containers:
        - name: remove
          {{- include "wasdra.container" (list . 65532) | nindent 10 }}
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          args:
            - fleet
            - --remove
            - --name={{ $values.name }}
            {{- with $values.nodeSelector }}
            - {{ print "--node-selector=" . | quote }}
            - --drivers={{ join "," (include "wasdra.needs" $ | fromJson).dra }}
            {{- end }}
{{- end }}
