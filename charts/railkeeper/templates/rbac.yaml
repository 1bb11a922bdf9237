{{- range list "agent" "operator" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: railkeeper-{{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "railkeeper.labels" $ | nindent 4 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: railkeeper-agent
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
rules:
  - {apiGroups: [railkeeper.dev], resources: [railnodes], verbs: [list, watch]}
  - {apiGroups: [railkeeper.dev], resources: [railnodes/status], verbs: [patch]}
  # To learn when a holder has ended, and to tell it when its rail fails.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: railkeeper-operator
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
rules:
  - {apiGroups: [railkeeper.dev], resources: [railpolicies, railbenchmarks], verbs: [list, watch]}
  - {apiGroups: [railkeeper.dev], resources: [railpolicies/status, railbenchmarks/status], verbs: [patch]}
  - {apiGroups: [railkeeper.dev], resources: [railnodes], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # To qualify nodes, and to mark those that fail.
  - {apiGroups: [railkeeper.dev], resources: [railbenchmarks], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  # To check which pod a worker's token belongs to.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: railkeeper-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete, deletecollection]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, deletecollection]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [railkeeper-operator], verbs: [get, update]}
{{- range list (list "ClusterRole" "agent") (list "ClusterRole" "operator") (list "Role" "operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
metadata:
  name: railkeeper-{{ last . }}
  {{- if eq (first .) "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "railkeeper.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ first . }}, name: railkeeper-{{ last . }}}
subjects:
  - {kind: ServiceAccount, name: railkeeper-{{ last . }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
