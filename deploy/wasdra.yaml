# For Kubernetes 1.34 and later. Rendered from deploy/chart by `cargo xtask manifest`: do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: wasdra
  labels:
    # The lower levels forbid hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: wasdra
  namespace: "wasdra"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: ["system-node-critical"]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wasdra
  namespace: "wasdra"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
  name: wasdra-9c6a1c51
  namespace: wasdra
data:
  node.yaml: |
    drivers:
    - module: builtin:sim
      name: sim.wasdra.local
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: wasdra.wasdra.node
subjects:
  - kind: ServiceAccount
    name: wasdra
    namespace: "wasdra"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: wasdra.wasdra.node
subjects:
  - kind: ServiceAccount
    name: wasdra
    namespace: "wasdra"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: wasdra
  namespace: "wasdra"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: wasdra
      app.kubernetes.io/instance: "wasdra"
      app.kubernetes.io/component: node
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/instance: wasdra
        app.kubernetes.io/name: wasdra
      annotations:
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: wasdra
      automountServiceAccountToken: true
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 60
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: wasdra.local/fleet, operator: DoesNotExist}
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
      enableServiceLinks: false
      containers:
        - name: wasdra
          image: "localhost/wasdra:dev"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsNonRoot: false
            runAsUser: 0
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          resources:
            limits:
              memory: 2944Mi
            requests:
              cpu: 10m
              memory: 32Mi
          args:
            - run
            - --config=/etc/wasdra/config/node.yaml
            - --listen=:8080
            - "--kubelet-dir=/var/lib/kubelet"
            - "--cdi-dir=/var/run/cdi"
            - --pod-uid=$(POD_UID)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WASDRA_INSTANCE
              value: "wasdra/wasdra"
            - name: WASDRA_HOST_ROOT
              value: /host
            - name: WASDRA_CONFIG_COPY
              value: /run/wasdra/config.yaml
          ports:
            - name: metrics
              containerPort: 8080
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
          volumeMounts:
            - {name: config, mountPath: /etc/wasdra/config, readOnly: true}
            - {name: admin, mountPath: /run/wasdra}
            - {name: host-root, mountPath: /host}
            - name: "pod-resources-d69bd5"
              mountPath: "/var/lib/kubelet/pod-resources"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: "sim-wasdra-local-c2336c"
              mountPath: "/var/lib/kubelet/plugins/sim.wasdra.local"
            - name: "wasdra-cache-8e7c17"
              mountPath: "/var/lib/kubelet/plugins/wasdra.cache"
            - name: "plugins-registry-b3ccd6"
              mountPath: "/var/lib/kubelet/plugins_registry"
            - name: "cdi-3fb2ab"
              mountPath: "/var/run/cdi"
      volumes:
        - configMap:
            name: wasdra-9c6a1c51
            optional: true
          name: config
        - {name: admin, emptyDir: {}}
        - {name: host-root, emptyDir: {}}
        - name: "pod-resources-d69bd5"
          hostPath:
            path: /var/lib/kubelet/pod-resources
            type: Directory
        - name: "sim-wasdra-local-c2336c"
          hostPath:
            path: /var/lib/kubelet/plugins/sim.wasdra.local
            type: DirectoryOrCreate
        - name: "wasdra-cache-8e7c17"
          hostPath:
            path: /var/lib/kubelet/plugins/wasdra.cache
            type: DirectoryOrCreate
        - name: "plugins-registry-b3ccd6"
          hostPath:
            path: /var/lib/kubelet/plugins_registry
            type: DirectoryOrCreate
        - name: "cdi-3fb2ab"
          hostPath:
            path: /var/run/cdi
            type: DirectoryOrCreate
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: "sim.wasdra.local"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
spec:
  selectors:
  - cel:
      expression: device.driver == 'sim.wasdra.local'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: from-the-daemonset
      expression: request.userInfo.username == 'system:serviceaccount:wasdra:wasdra'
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
    - expression: >-
        !variables.isSlice || request.operation == 'DELETE' ||
        object.spec.driver in ["sim.wasdra.local"]
      message: wasdra may publish only the drivers of its release
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wasdra.wasdra.node
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: wasdra
    app.kubernetes.io/name: wasdra
spec:
  policyName: wasdra.wasdra.node
  validationActions: [Deny]
