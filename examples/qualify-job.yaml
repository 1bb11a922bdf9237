# Qualifies the nodes of one pool from inside the cluster. The Job fails unless they pass, and its log is the report:
#   kubectl logs --follow job/qualify --pod-running-timeout=5m
apiVersion: batch/v1
kind: Job
metadata: {name: qualify, namespace: default}
spec:
  # A second try would only hide a fault that comes and goes.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: railkeeper-qualify
      containers:
        - name: qualify
          # The chart's image.
          image: railkeeper:0.1.0
          args: [qualify, --selector=pool=new, --timeout=15m]
          resources:
            requests: {cpu: "0", memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: railkeeper-qualify, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: railkeeper-qualify}
rules:
  # It deletes its own if it is stopped.
  - {apiGroups: [railkeeper.dev], resources: [railbenchmarks], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: railkeeper-qualify}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: railkeeper-qualify}
subjects:
  - {kind: ServiceAccount, name: railkeeper-qualify, namespace: default}
---
# The full results are in ConfigMaps in the chart's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: railkeeper-qualify, namespace: railkeeper}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: railkeeper-qualify, namespace: railkeeper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: railkeeper-qualify}
subjects:
  - {kind: ServiceAccount, name: railkeeper-qualify, namespace: default}
