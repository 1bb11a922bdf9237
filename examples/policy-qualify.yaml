# New nodes offer nothing until they pass, every idle domain is tested each Sunday, and a rail that is at
# fault is taken out of service until it passes again. With no nodeSelector, it gives every node that no other
# policy governs the default pools. To qualify nodes that have a policy, add `qualification` to that.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: qualified
spec:
  qualification:
    newNodes: true
    schedule: "0 3 * * 0"
    onFailure: Quarantine
