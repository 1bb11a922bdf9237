//! What the operator keeps of a Node. A kubelet's heartbeat changes none of it, and so wakes no controller.

use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ObjectMeta, core::PartialObjectMeta};
use railkeeper_core::labels::Labels;
use railkeeper_crds::qualification::RECORD_ANNOTATION;

#[derive(Debug, PartialEq)]
pub struct KnownNode {
    /// Only its name, UID and time of creation.
    pub identity: Node,
    pub labels: Labels,
    /// The copy of its RailNode's record.
    pub record: Option<String>,
}

impl KnownNode {
    pub fn name(&self) -> String {
        self.identity.name_any()
    }
}

impl From<PartialObjectMeta<Node>> for KnownNode {
    fn from(node: PartialObjectMeta<Node>) -> Self {
        let ObjectMeta { name, uid, creation_timestamp, labels, annotations, .. } = node.metadata;
        let metadata = ObjectMeta { name, uid, creation_timestamp, ..ObjectMeta::default() };
        Self {
            identity: Node { metadata, ..Node::default() },
            labels: labels.into_iter().flatten().collect(),
            record: annotations.and_then(|mut annotations| annotations.remove(RECORD_ANNOTATION)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_heartbeat_changes_nothing_and_a_label_does() {
        let node = |version: &str, rack: &str| {
            let metadata = json!({"name": "a", "resourceVersion": version, "labels": {"rack": rack}});
            KnownNode::from(from_value::<PartialObjectMeta<Node>>(json!({"metadata": metadata})).unwrap())
        };
        assert_eq!(node("1", "1"), node("2", "1"));
        assert_ne!(node("1", "1"), node("1", "2"));
    }
}
