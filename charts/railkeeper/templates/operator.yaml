apiVersion: apps/v1
kind: Deployment
metadata:
  name: railkeeper-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  # All at once, so that an upgrade restarts a running benchmark once, and not at each change of leader.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "railkeeper.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "railkeeper.selector" "operator" | nindent 8 }}
    spec:
      serviceAccountName: railkeeper-operator
      enableServiceLinks: false
      priorityClassName: {{ .Values.operator.priorityClassName | default "" | quote }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "railkeeper.selector" "operator" | nindent 20 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ include "railkeeper.operatorTolerations" . }}
      containers:
        - name: operator
          {{- include "railkeeper.image" . | nindent 10 }}
          {{- $terms := list }}
          {{- range $key, $value := .Values.agent.nodeSelector }}
          {{- $terms = append $terms (printf "%s=%v" $key $value) }}
          {{- end }}
          args:
            - operator
            - --default-pools={{ .Values.defaultPools }}
            - {{ printf "--node-selector=%s" (join "," $terms) | quote }}
          env:
            {{- include "railkeeper.logEnv" . | nindent 12 }}
            - name: RAILKEEPER_WORKER_ALLOW
              value: {{ .Values.worker.allow | default dict | toJson | quote }}
            - name: RAILKEEPER_WORKER_POD
              value: {{ include "railkeeper.workerPod" . | fromYaml | toJson | quote }}
            {{- include "railkeeper.fieldEnv" (dict "POD_IP" "status.podIP" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace") | indent 12 }}
          ports:
            - {name: workers, containerPort: 7443}
            - {name: probes, containerPort: 8081}
          livenessProbe: {httpGet: {path: /healthz, port: probes}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 4}
          readinessProbe: {httpGet: {path: /readyz, port: probes}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            {{- include "railkeeper.confined" list | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: railkeeper-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "railkeeper.selector" "operator" | nindent 6 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: railkeeper-worker
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
description: Benchmark workers never displace a job, and give way to any.
# Not below -10, where the cluster autoscaler would remove a node in the middle of its benchmark.
value: -5
preemptionPolicy: Never
