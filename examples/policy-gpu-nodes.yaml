# GPU servers whose jobs use GPUDirect: only the links between a NIC and its GPU count as shared.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: gpu-nodes
spec:
  nodeSelector:
    matchLabels: {pool: a100}
  priority: 10
  contention: {boundary: Auto, traffic: GPU}
  pools:
    - {name: heavy, mode: Isolated, rails: {nearGPU: true}}
    - {name: light, mode: Shared, slots: 32}
