image:
  # Where `make push` put the image.
  repository: railkeeper
  # The chart's appVersion by default.
  tag: ""
  # Such as sha256:…, to pin the image whatever its tag.
  digest: ""
  pullPolicy: IfNotPresent
  # As in a pod: [{name: my-secret}]
  pullSecrets: []

# Whether a node that no RailPolicy selects offers railkeeper.dev/heavy and railkeeper.dev/light.
# With false it offers nothing, and only observes.
defaultPools: true

logs:
  # text or json
  format: text
  # error, warn, info, debug or trace
  level: info

# Whether the API server holds the agents and the operator to their own objects, and keeps
# railkeeper.dev/probe for benchmark workers.
admissionPolicies: true

agent:
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Where the agent keeps its checkpoint on each node.
  stateDir: /var/lib/railkeeper
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # Where SELinux is enforced, an ordinary container may not use the kubelet's sockets.
  seLinuxOptions: {type: spc_t}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

operator:
  # One leads, and the others stand by.
  replicas: 2
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    # A benchmark takes 50 KiB for each worker, so one of 5,000 nodes with 8 domains each would need 2 GiB.
    limits: {memory: 3Gi}

worker:
  # GPU nodes are often tainted, and a suspect node is often cordoned.
  tolerations:
    - {operator: Exists, effect: NoSchedule}
  # What a RailBenchmark's spec.worker may add to its pods. Each entry is a name, or a prefix that ends in *.
  allow:
    labels: [kueue.x-k8s.io/*]
    # The keys of taints.
    tolerations: []
    # Multus networks.
    networks: []
    # Other plugins' resources.
    resources: [rdma/*]

monitoring:
  # The agent's port on each node's address, for its probes, Prometheus and `railkeeper top`. With 0 it has none of them.
  port: 19478
  # For the Prometheus Operator: one of these two, and the alert rules as a PrometheusRule.
  podMonitor: false
  serviceMonitor: false
  rules: false
  interval: 30s
  # What your Prometheus selects those by, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
