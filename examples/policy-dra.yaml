# Serves the default pools through Dynamic Resource Allocation. The claim-*.yaml examples need it.
# With no nodeSelector it takes every node that it outranks, and pods there can no longer ask by resource limit.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: dra
spec:
  priority: 5
  pools:
    - {name: heavy, mode: Isolated, api: DRA}
    - {name: light, mode: Shared, api: DRA}
