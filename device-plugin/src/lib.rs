//! The node agent: serves pools to the kubelet and reports on its node.
