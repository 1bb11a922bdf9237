# Mistakes that both the API server and the Rust checks must refuse, with a message that has these words.
- kind: RailPolicy
  spec: {pools: [{name: heavy, mode: Isolatd}]}
  says: [Isolatd, Isolated, Spread, Shared]
- kind: RailPolicy
  spec: {pools: [{name: heavy}, {name: heavy, mode: Spread}]}
  says: [give each pool a name of its own]
- kind: RailPolicy
  spec: {pools: [{name: Heavy_Jobs}]}
  says: [write the name in lower-case letters]
- kind: RailPolicy
  spec: {pools: [{name: probe}]}
  says: [probe is reserved]
- kind: RailPolicy
  spec: {pools: [{name: heavy, slots: 4}]}
  says: ["write mode: Shared"]
- kind: RailPolicy
  spec: {pools: [{name: light, mode: Shared, slots: 0}]}
  says: [write slots from 1 to 1000]
- kind: RailPolicy
  spec: {pools: [{name: light, mode: Shared, grant: AllRails, numbered: true}]}
  says: [remove numbered or grant]
- kind: RailPolicy
  spec: {pools: [{name: heavy, resourceName: hca}]}
  says: [write resourceName as DOMAIN/NAME]
- kind: RailPolicy
  spec: {pools: [{name: heavy, resourceName: railkeeper.dev/light}]}
  says: [outside railkeeper.dev]
- kind: RailPolicy
  spec: {pools: [{name: a, resourceName: rdma/hca}, {name: b, resourceName: rdma/hca}]}
  says: [the same resourceName]
- kind: RailPolicy
  spec: {pools: [{name: heavy, numbered: true}, {name: heavy-0}]}
  says: [rename the other pool]
- kind: RailPolicy
  spec: {pools: [{name: heavy, rail: {names: [mlx5_0]}}]}
  says: [unknown field, rail]
- kind: RailPolicy
  spec: {nodeSelector: {matchExpressions: [{key: rack, operator: In}]}}
  says: [give values with In and NotIn]
- kind: RailPolicy
  spec: {contention: {boundary: Socket}}
  says: [Socket, Auto, Switch, NUMA]
- kind: RailPolicy
  spec: {contention: {ncclTopology: /opt/topology.xml}}
  says: [the text of the file]
- kind: RailPolicy
  spec: {contention: {domains: [{name: a, rails: [mlx5_0]}, {name: a, rails: [mlx5_1]}]}}
  says: [give each its own]
- kind: RailPolicy
  spec: {expect: {railGbps: 0}}
  says: [railGbps]
- kind: RailPolicy
  spec: {pools: [{name: heavy, api: DRA, numbered: true}]}
  says: [a claim selects by attribute]
- kind: RailPolicy
  spec: {pools: [{name: vfs, multus: true}]}
  says: ["write mode: Spread"]
- kind: RailPolicy
  spec: {pools: [{name: heavy, api: DRA, cdi: true}]}
  says: [remove them from a DRA pool]
- kind: RailBenchmark
  spec: {tests: [{measure: Bandwidth, queuePairs: 0}]}
  says: [write queuePairs from 1]
- kind: RailBenchmark
  spec: {tests: [{messageSize: 1Gi}]}
  says: [write a size from 0 to 8Mi]
- kind: RailBenchmark
  spec: {tests: [{operation: write}]}
  says: [Write, Read, Send]
- kind: RailBenchmark
  spec: {gatherSeconds: 0}
  says: [write gatherSeconds from 1 to 3600]
- kind: RailBenchmark
  spec: {fabric: {labels: [rack], switches: [{name: leaf-1}]}}
  says: [only one of labels]
- kind: RailBenchmark
  spec: {tests: [{window: {size: 17Ti}}]}
  says: [write the size of a window from 1Mi to 16Ti]
- kind: RailBenchmark
  spec: {tests: [{ring: true, failover: {}}]}
  says: [write only one of window]
- kind: RailBenchmark
  spec: {tests: [{ring: true, measure: Latency}]}
  says: [choose their own steps]
- kind: RailBenchmark
  spec: {tests: [{manyToOne: {origins: 0}}]}
  says: [write origins from 1 to 4096]
- kind: RailBenchmark
  spec: {tests: [{manyToOne: {put: 0, get: 0, accumulate: 0}}]}
  says: [not all 0]
- kind: RailBenchmark
  spec: {tests: [{multiRail: {sizes: [4Ki, 0]}}]}
  says: [write up to 8 sizes of 1 or more]
- kind: RailBenchmark
  spec: {tests: [{target: node-1}]}
  says: [target is for window]
- kind: RailBenchmark
  spec: {concurrency: 0}
  says: [write concurrency of 1 or more]
- kind: RailBenchmark
  spec: {tests: [{thresholds: {minPercent: 120}}]}
  says: [write minPercent from 1 to 100]
- kind: RailPolicy
  spec: {qualification: {schedule: weekly}}
  says: [five cron fields]
- kind: RailPolicy
  spec: {qualification: {maxFailedPercent: 200}}
  says: [write maxFailedPercent from 0 to 100]
