# 128 origins, spread over the other nodes, against the last node by name. First with few exclusive locks,
# then with nothing else.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: many-to-one
spec:
  tests:
    - manyToOne: {origins: 128, put: 40, get: 40, accumulate: 20, exclusivePercent: 10}
    - manyToOne: {origins: 128, exclusivePercent: 100}
