apiVersion: v2
name: railkeeper
description: Gives each job RDMA NICs that can run at line rate, and proves that they do
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [rdma, infiniband, roce, device-plugin, numa, pcie]
