{{- /* What RBAC cannot say. It takes the chart's context, a name and the policy's spec. */}}
{{- define "railkeeper.admissionPolicy" }}
{{- $root := index . 0 }}
{{- $name := printf "railkeeper-%s" (index . 1) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "railkeeper.labels" $root | nindent 4 }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "railkeeper.labels" $root | nindent 4 }}
{{- end }}

{{- if ne (toString .Values.admissionPolicies) "false" }}
{{- $agent := printf "request.userInfo.username == 'system:serviceaccount:%s:railkeeper-agent'" .Release.Namespace }}
{{- $operator := printf "request.userInfo.username == 'system:serviceaccount:%s:railkeeper-operator'" .Release.Namespace }}
{{- /* The API server takes this from the pod that the token is bound to. No node has the name in the default. */}}
{{- $node := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('no node')" }}

{{- include "railkeeper.admissionPolicy" (list . "agent-railnodes") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [railkeeper.dev], apiVersions: ["*"], resources: [railnodes/status], operations: [UPDATE]}
  matchConditions:
    - {name: agent, expression: {{ quote $agent }}}
  validations:
    - expression: object.metadata.name == {{ $node }}
      message: an agent may write only its own node's RailNode
      reason: Forbidden

{{- include "railkeeper.admissionPolicy" (list . "agent-slices") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - {name: agent, expression: {{ quote $agent }}}
  variables:
    - {name: node, expression: {{ quote $node }}}
    # A slice's driver, node and pool cannot be changed.
    - {name: slice, expression: "dyn(request.operation == 'DELETE' ? oldObject : object).spec"}
  validations:
    - expression: >-
        variables.slice.driver == 'railkeeper.dev' && variables.slice.?nodeName.orValue('') == variables.node
        && variables.slice.pool.name.startsWith(variables.node + '/')
      message: an agent may write only its own node's ResourceSlices
      reason: Forbidden

{{- include "railkeeper.admissionPolicy" (list . "agent-events") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [events.k8s.io], apiVersions: [v1], resources: [events], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: agent, expression: {{ quote $agent }}}
  validations:
    - expression: object.?reportingInstance.orValue('') == {{ $node }}
      message: an agent may write Events only in its own node's name
      reason: Forbidden

{{- include "railkeeper.admissionPolicy" (list . "probe") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    # A request for an extended resource is valid only with a limit.
    - expression: >-
        {{ $operator }}
        || !(dyn(object.spec.containers) + object.spec.?initContainers.orValue([])).exists(container,
          dyn(container).?resources.?limits[?'railkeeper.dev/probe'].hasValue())
      message: railkeeper.dev/probe is reserved for benchmark workers, since it holds rails that are not fit for jobs
      reason: Forbidden

{{- include "railkeeper.admissionPolicy" (list . "operator-pods") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - {name: operator, expression: {{ quote $operator }}}
  validations:
    - expression: object.spec.serviceAccountName == 'railkeeper-worker'
      message: the operator may start pods only under the account railkeeper-worker
      reason: Forbidden
    - expression: >-
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
        && !object.spec.?volumes.orValue([]).exists(volume, has(volume.hostPath))
        && (dyn(object.spec.containers) + object.spec.?initContainers.orValue([])).all(container,
          !container.?securityContext.?privileged.orValue(false)
          && container.?securityContext.?capabilities.?add.orValue([]).all(added, added == 'IPC_LOCK'))
      message: a worker gets no privilege but IPC_LOCK, and none of the host's files or processes
      reason: Forbidden

{{- include "railkeeper.admissionPolicy" (list . "operator-nodes") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
    - {name: operator, expression: {{ quote $operator }}}
  validations:
    # It may remove any taint, because users choose the key of their startup taint.
    - expression: >-
        object.spec.?taints.orValue([]).all(taint, taint in oldObject.spec.?taints.orValue([])
          || taint.key.startsWith('railkeeper.dev/') && taint.effect != 'NoExecute')
      message: the operator may add only railkeeper's own taints, and none that evicts
      reason: Forbidden
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.spec.?unschedulable == oldObject.spec.?unschedulable
        && dyn(object.status).?capacity == dyn(oldObject.status).?capacity
        && dyn(object.status).?allocatable == dyn(oldObject.status).?allocatable
        && object.status.?addresses == oldObject.status.?addresses
        && object.status.?conditions.orValue([]).filter(condition, condition.type != 'RailsHealthy')
          == oldObject.status.?conditions.orValue([]).filter(condition, condition.type != 'RailsHealthy')
      message: the operator may change only a node's taints and its RailsHealthy condition
      reason: Forbidden
{{- end }}
