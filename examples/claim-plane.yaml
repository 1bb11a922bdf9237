# Every pod of a job gets the unit that has plane 3, on whichever node it runs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: plane
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: heavy.railkeeper.dev
            selectors:
              - cel:
                  expression: "'3' in device.attributes['railkeeper.dev'].planes.split(',')"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: plane
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: rails, resourceClaimTemplateName: plane}
      containers:
        - name: job
          image: debian:trixie-slim
          command: [sh, -c, 'echo $RAILKEEPER_HEAVY_DEVICES']
          resources:
            claims: [{name: rails}]
