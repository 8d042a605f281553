{{- /*
No kubelet removes shared slices, so a Job does. It runs after the uninstall, when the publisher
can no longer put them back, and therefore brings its own account.
*/ -}}
{{- define "wasdra.afterUninstall" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.publisher.enabled -}}
{{- $cleanup := list . "cleanup" -}}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $cleanup | nindent 2 }}
  {{- include "wasdra.afterUninstall" 1 | nindent 2 }}
{{ include "wasdra.binding" $cleanup }}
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
        {{- range $index, $name := (include "wasdra.needs" . | fromJson).shared }}
        - name: withdraw-{{ $index }}
          {{- include "wasdra.container" (list $ 65532) | nindent 10 }}
          {{- with $.Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          args: [publish, --withdraw, --driver-name={{ $name }}]
        {{- end }}
{{- end }}
