apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /lab/ca.crt}
cgroupDriver: cgroupfs
# One CPU of each socket, which leaves an exclusive core for each rail.
reservedSystemCPUs: "0,3"
# Nothing answers here. Without an address, every pod gets a warning event.
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
# There is no registry to pull a collected image from again.
imageGCHighThresholdPercent: 100
# Measuring disk use, and keeping rules that no pod needs, are costly under emulation.
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
