# One heavy unit: a whole contention domain.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: heavy
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: heavy.railkeeper.dev
---
apiVersion: v1
kind: Pod
metadata:
  name: heavy
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: rails, resourceClaimTemplateName: heavy}
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'echo $RAILKEEPER_HEAVY_DEVICES']
      resources:
        claims: [{name: rails}]
