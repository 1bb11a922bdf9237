{{- /* After an uninstall, when the operator has lost its rights and cannot put anything back. */}}
{{- define "railkeeper.cleanUpMetadata" -}}
name: railkeeper-clean-up
labels: {{- include "railkeeper.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "railkeeper.cleanUpMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "railkeeper.cleanUpMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "railkeeper.cleanUpMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [railkeeper-operator], verbs: [delete]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  {{- include "railkeeper.cleanUpMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: railkeeper-clean-up}
subjects:
  - {kind: ServiceAccount, name: railkeeper-clean-up, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "railkeeper.cleanUpMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  activeDeadlineSeconds: 280
  template:
    spec:
      serviceAccountName: railkeeper-clean-up
      restartPolicy: OnFailure
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ include "railkeeper.operatorTolerations" . }}
      containers:
        - name: clean-up
          {{- include "railkeeper.image" . | nindent 10 }}
          args: [clean-up, --namespace, {{ quote .Release.Namespace }}]
          env: {{- include "railkeeper.logEnv" . | nindent 12 }}
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            {{- include "railkeeper.confined" list | nindent 12 }}
