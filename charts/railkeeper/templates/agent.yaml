apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: railkeeper-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "railkeeper.selector" "agent" | nindent 6 }}
  updateStrategy:
    # Two agents on one node would each hand out every rail.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "railkeeper.selector" "agent" | nindent 8 }}
    spec:
      serviceAccountName: railkeeper-agent
      # The rails' network interfaces, and their events, are in the host's namespace.
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          {{- include "railkeeper.image" . | nindent 10 }}
          args: [agent]
          env:
            {{- include "railkeeper.logEnv" . | nindent 12 }}
            {{- include "railkeeper.fieldEnv" (dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace") | indent 12 }}
            {{- include "railkeeper.agentPortEnv" . | indent 12 }}
          {{- include "railkeeper.agentProbes" . | indent 10 }}
          resources: {{ toJson .Values.agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The kubelet's sockets belong to root.
            runAsUser: 0
            seLinuxOptions: {{ toJson .Values.agent.seLinuxOptions }}
            {{- include "railkeeper.confined" list | nindent 12 }}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: plugins-registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: device-info, mountPath: /var/run/k8s.cni.cncf.io/devinfo/dp}
            - {name: state, mountPath: /var/lib/railkeeper}
      volumes:
        # The kubelet keeps this folder here whatever its --root-dir is.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" .Values.agent.kubeletDir | quote }}, type: Directory}
        - name: plugins-registry
          hostPath: {path: {{ printf "%s/plugins_registry" .Values.agent.kubeletDir | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: device-info
          hostPath: {path: /var/run/k8s.cni.cncf.io/devinfo/dp, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.agent.stateDir | quote }}, type: DirectoryOrCreate}
