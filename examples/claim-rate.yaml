# A unit whose slowest rail reached 380 Gb/s in its last qualification. A unit that has not been measured
# has no such attribute. Select on expectedMbps or portMbps to go by the hardware instead.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rate
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: heavy.railkeeper.dev
            selectors:
              - cel:
                  expression: device.attributes['railkeeper.dev'].?measuredMbps.orValue(0) >= 380000
---
apiVersion: v1
kind: Pod
metadata:
  name: rate
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: rails, resourceClaimTemplateName: rate}
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'echo $RAILKEEPER_HEAVY_DEVICES']
      resources:
        claims: [{name: rails}]
