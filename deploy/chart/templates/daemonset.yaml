{{- if not (include "wasdra.fleet" . | fromJson).only -}}
{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $mounts := include "wasdra.hostMounts" . | fromJsonArray -}}
{{- $socketFolders := include "wasdra.socketFolders" . | fromJson -}}
{{- $initContainers := include "wasdra.initContainers" . | fromJsonArray -}}
{{- $node := list . "node" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "wasdra.metadata" $node | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wasdra.selector" $node | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* A DaemonSet may have only one of the two. */}}
      {{- $atOnce := .Values.rollingUpdate.maxUnavailable | default 1 | include "wasdra.asText" }}
      maxSurge: {{ ternary $atOnce 0 $needs.surge }}
      maxUnavailable: {{ ternary 0 $atOnce $needs.surge }}
  {{- with .Values.rollingUpdate.minReadySeconds }}
  minReadySeconds: {{ int64 . }}
  {{- end }}
  template:
    metadata:
      {{- include "wasdra.podMetadata" $node | nindent 6 }}
    spec:
      serviceAccountName: {{ include "wasdra.account" $node }}
      automountServiceAccountToken: true
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- /* Longer than the 45 s that the kubelet gives a call in flight. */}}
      terminationGracePeriodSeconds: 60
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      {{- with $initContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: wasdra
          {{- /* The kubelet's folders belong to root. Their owner needs no capability. */}}
          {{- include "wasdra.container" (list . 0) | nindent 10 }}
          {{- include "wasdra.resources" (list . .Values.extraArgs) | nindent 10 }}
          args:
            - run
            {{- include "wasdra.configArgs" $node | nindent 12 }}
            - {{ print "--kubelet-dir=" (clean .Values.kubeletDir) | quote }}
            {{- with .Values.devicePluginDir }}
            - {{ print "--device-plugin-dir=" (clean .) | quote }}
            {{- end }}
            - {{ print "--cdi-dir=" .Values.cdiDir | quote }}
            {{- if $needs.nri }}
            - {{ print "--nri-socket=" (include "wasdra.nri" . | fromJson).socket | quote }}
            {{- end }}
            {{- if $needs.links }}
            - --link-socket={{ (include "wasdra.nri" . | fromJson).moverSocket }}
            {{- end }}
            {{- if $needs.surge }}
            - --pod-uid=$(POD_UID)
            {{- end }}
            {{- if .Values.allowFaults }}
            - --allow-faults
            {{- end }}
            {{- if eq $needs.labels "node" }}
            - --label-node
            {{- else if $needs.labels }}
            - {{ print "--nfd-dir=" .Values.labels.nfdDir | quote }}
            {{- end }}
            {{- if .Values.topology }}
            - --publish-topology
            {{- if .Values.kubeletConfig }}
            - --kubelet-config=/etc/wasdra/kubelet.yaml
            {{- end }}
            {{- end }}
            {{- if not .Values.events }}
            - --no-events
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WASDRA_INSTANCE
              value: {{ printf "%s/%s" .Release.Namespace .Release.Name | quote }}
            - name: WASDRA_HOST_ROOT
              value: /host
            {{- /* Not as flags, which the image of an earlier release would refuse. */}}
            - name: WASDRA_CONFIG_COPY
              value: /run/wasdra/config.yaml
            {{- if and $needs.surge $needs.devicePlugin }}
            - name: WASDRA_DEVICE_PLUGIN_STANDBY
              value: "true"
            {{- end }}
            {{- with include "wasdra.env" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
          {{- include "wasdra.probes" . | nindent 10 }}
          volumeMounts:
            {{- include "wasdra.configMounts" . | nindent 12 }}
            - {name: admin, mountPath: /run/wasdra}
            {{- if not (hasKey $needs.hostPaths "/") }}
            - {name: host-root, mountPath: /host}
            {{- end }}
            {{- range $mounts }}
            - name: {{ quote .name }}
              mountPath: {{ quote .at }}
              {{- if not .writable }}
              readOnly: true
              {{- end }}
              {{- if .propagates }}
              mountPropagation: HostToContainer
              {{- else if not .writable }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            {{- range $folder, $volume := $socketFolders }}
            - {name: {{ $volume }}, mountPath: {{ print "/host" $folder | quote }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- /* With its copy of the config, the host must be able to restart after a rollback has deleted the ConfigMap. */}}
        {{- $configVolumes := include "wasdra.configVolumes" . | fromYamlArray }}
        {{- $_ := set (first $configVolumes).configMap "optional" true }}
        {{- toYaml $configVolumes | nindent 8 }}
        - {name: admin, emptyDir: {}}
        - {name: host-root, emptyDir: {}}
        {{- range $mounts }}
        - name: {{ quote .name }}
          hostPath:
            {{- pick . "path" "type" | toYaml | nindent 12 }}
        {{- end }}
        {{- range $socketFolders }}
        - {name: {{ . }}, emptyDir: {}}
        {{- end }}
        {{- if $initContainers }}
        - {name: no-token, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
