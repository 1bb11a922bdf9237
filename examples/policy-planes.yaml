# One resource for each domain, railkeeper.dev/heavy-0, heavy-1 and so on, so that all the pods of a job can
# ask for the same planes. rdma/all gives a light job every NIC.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: planes
spec:
  priority: 5
  pools:
    - {name: heavy, mode: Isolated, numbered: true}
    - {name: all, mode: Shared, grant: AllRails, slots: 8, resourceName: rdma/all}
