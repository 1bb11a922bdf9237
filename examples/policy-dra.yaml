# Serves the default pools through Dynamic Resource Allocation. The claim-*.yaml examples need it.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: dra
spec:
  priority: 5
  pools:
    - {name: heavy, mode: Isolated, api: DRA}
    - {name: light, mode: Shared, api: DRA}
