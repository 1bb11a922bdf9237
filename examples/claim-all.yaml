# Every heavy unit of one node.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: all
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: heavy.railkeeper.dev
            allocationMode: All
---
apiVersion: v1
kind: Pod
metadata:
  name: all
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: rails, resourceClaimTemplateName: all}
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'echo $RAILKEEPER_HEAVY_DEVICES']
      resources:
        claims: [{name: rails}]
