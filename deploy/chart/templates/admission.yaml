{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $node := list . "node" -}}
{{- if .Values.admissionPolicy -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
      {{- if eq $needs.labels "node" }}
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodes]
      {{- end }}
      {{- if .Values.topology }}
      - apiGroups: [topology.node.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [noderesourcetopologies]
      {{- end }}
  matchConditions:
    - name: from-the-daemonset
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "wasdra.account" $node }}'
  variables:
    - name: ownNode
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: target
      expression: "request.operation == 'DELETE' ? oldObject : object"
    - name: isSlice
      expression: request.resource.resource == 'resourceslices'
    - name: targetNode
      expression: "variables.isSlice ? variables.target.spec.?nodeName.orValue('') : variables.target.metadata.name"
  validations:
    - expression: variables.ownNode != ''
      message: the token is bound to no pod, so it names no node
      reason: Forbidden
    - expression: variables.targetNode == variables.ownNode
      messageExpression: "'wasdra on ' + variables.ownNode + ' may write only objects of its own node'"
      reason: Forbidden
    {{- /* Deleting is free, since a driver that was just removed must withdraw its slices. */}}
    - expression: >-
        !variables.isSlice || request.operation == 'DELETE' ||
        object.spec.driver in {{ toJson $needs.dra }}
      message: wasdra may publish only the drivers of its release
      reason: Forbidden
    {{- if eq $needs.labels "node" }}
    - expression: >-
        request.resource.resource != 'nodes' || (object.spec == oldObject.spec &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers)
      message: wasdra may change only the labels and annotations of its Node
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "wasdra.clusterMetadata" $node | nindent 2 }}
spec:
  policyName: {{ include "wasdra.clusterName" . }}.node
  validationActions: [Deny]
{{- if .Values.publisher.enabled }}
{{- $publisher := list . "publisher" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "wasdra.clusterMetadata" $publisher | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: from-the-publisher
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "wasdra.account" $publisher }}'
  variables:
    - name: target
      expression: "request.operation == 'DELETE' ? oldObject : object"
  validations:
    - expression: variables.target.spec.?nodeName.orValue('') == ''
      message: the publisher may write only shared slices
      reason: Forbidden
    - expression: request.operation == 'DELETE' || object.spec.driver in {{ toJson $needs.shared }}
      message: wasdra may publish only the drivers of its release
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "wasdra.clusterMetadata" $publisher | nindent 2 }}
spec:
  policyName: {{ include "wasdra.clusterName" . }}.publisher
  validationActions: [Deny]
{{- end }}
{{- end }}
