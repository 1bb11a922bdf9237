# Offers nothing, and still reports rails, domains, health and other plugins' holders.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: observe
spec:
  priority: 5
  pools: []
