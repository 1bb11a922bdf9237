//! The Kubernetes resources of railkeeper.
