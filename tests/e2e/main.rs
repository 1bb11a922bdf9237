//! End-to-end tests, on the lab's real API server, kubelets and kernel verbs. They run one at a time.

mod allocation;
mod benchmarks;
mod chaos;
mod chart;
mod doctor;
mod dra;
mod dra_faults;
mod engine;
mod health;
mod libraries;
mod lifecycle;
mod manifests;
mod migration;
mod monitoring;
mod other_plugins;
mod pipelines;
mod policies;
mod privileges;
mod qualification;
mod restarts;
