//! What a worker's pod says of it. A large run has thousands, so the rest of each pod is not kept.

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = Pod)]
pub struct WorkerPod {
    pub metadata: ObjectMeta,
    #[serde(rename = "status")]
    pub progress: Progress,
}

impl WorkerPod {
    pub fn keeps_its_unit(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && !matches!(self.progress, Progress::Rejected(_) | Progress::Ended(_))
    }
}

/// How a worker that has not connected is getting on.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "PodStatus")]
pub enum Progress {
    /// With what it is waiting for.
    Starting(String),
    /// The scheduler has no room for it.
    Unschedulable(String),
    /// The kubelet did not admit it, which happens when an offer changes under it. Another may fare better.
    Rejected(String),
    Ended(String),
}

impl From<PodStatus> for Progress {
    fn from(status: PodStatus) -> Self {
        let state = status
            .container_statuses
            .into_iter()
            .flatten()
            .find_map(|container| container.state)
            .unwrap_or_default();
        let words = |reason: Option<String>, message: Option<String>| {
            reason.into_iter().chain(message).collect::<Vec<_>>().join(": ").trim().to_owned()
        };
        let unschedulable = status
            .conditions
            .into_iter()
            .flatten()
            .find(|condition| condition.reason.as_deref() == Some("Unschedulable"));
        if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
            Self::Rejected(words(status.reason, status.message))
        } else if let Some(ended) = state.terminated {
            Self::Ended(words(ended.reason, ended.message))
        } else if let Some(condition) = unschedulable {
            // What follows is about preemption, which a worker never tries.
            let message = condition.message.unwrap_or_default();
            Self::Unschedulable(message.split(". ").next().unwrap_or_default().to_owned())
        } else if let Some(waiting) = state.waiting {
            Self::Starting(words(waiting.reason, waiting.message))
        } else if state.running.is_some() {
            Self::Starting("it runs, and has not reached the operator".to_owned())
        } else {
            Self::Starting("the node has not started it".to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_status_says_whether_to_wait_replace_it_or_give_up() {
        let of = |status| serde_json::from_value::<Progress>(status).unwrap();
        let container = |state| json!([{"name": "worker", "state": state}]);
        assert_eq!(
            of(
                json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"})
            ),
            Progress::Rejected("UnexpectedAdmissionError: no healthy devices".into())
        );
        assert_eq!(
            of(
                json!({"phase": "Failed", "containerStatuses": container(json!({"terminated": {"reason": "Error", "message": "memlock\n"}}))})
            ),
            Progress::Ended("Error: memlock".into())
        );
        assert_eq!(
            of(json!({"containerStatuses": container(json!({"waiting": {"reason": "ImagePullBackOff"}}))})),
            Progress::Starting("ImagePullBackOff".into())
        );
        assert_eq!(
            of(
                json!({"conditions": [{"reason": "Unschedulable", "message": "1 Insufficient cpu. preemption: not eligible"}]})
            ),
            Progress::Unschedulable("1 Insufficient cpu".into())
        );
    }
}
