# A pod with a VF of its own as its second interface. It needs Multus, the SR-IOV CNI plugin and whereabouts.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: vfs
spec:
  nodeSelector: {matchLabels: {pool: sriov}}
  priority: 10
  pools:
    - {name: vfs, mode: Spread, multus: true, rails: {physicalFunctions: [ens1f0np0, ens2f0np0]}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: roce
  annotations:
    k8s.v1.cni.cncf.io/resourceName: railkeeper.dev/vfs
spec:
  # Where RDMA namespaces are exclusive, add {"type": "rdma"} to the plugins.
  config: |
    {"cniVersion": "1.0.0", "name": "roce",
     "plugins": [{"type": "sriov", "ipam": {"type": "whereabouts", "range": "192.168.100.0/24"}}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: vf
  annotations:
    k8s.v1.cni.cncf.io/networks: roce
spec:
  restartPolicy: Never
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'env | grep ^PCIDEVICE_; ls /dev/infiniband']
      resources:
        limits:
          railkeeper.dev/vfs: 1
