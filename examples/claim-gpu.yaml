# A heavy unit and a GPU under one PCIe root. The GPU's DRA driver must publish the root too.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: heavy.railkeeper.dev
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: rails, resourceClaimTemplateName: gpu}
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'echo $RAILKEEPER_HEAVY_DEVICES']
      resources:
        claims: [{name: rails}]
