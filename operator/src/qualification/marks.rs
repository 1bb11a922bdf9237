//! Showing a node's standing on its Node: the taints, the condition, and a copy of its record.

use k8s_openapi::{
    api::core::v1::{Node, Taint},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use railkeeper_core::benchmark::Verdict;
use railkeeper_crds::{
    RailNode,
    conditions::{self, RAILS_HEALTHY},
    qualification::{FAILED_TAINT, Qualification, RECORD_ANNOTATION},
};
use serde_json::{Value, json};

use super::record::Record;

/// What a Node should show. The default is nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Marks {
    is_tainted: bool,
    /// The key of a startup taint that has done its job.
    released_from: Option<String>,
    /// The status, reason and message of RailsHealthy.
    condition: Option<(&'static str, &'static str, String)>,
    record: Option<String>,
}

impl Marks {
    pub fn of(node: &RailNode, rules: Option<&Qualification>) -> Self {
        let record = Record::of(&node.spec);
        let health =
            node.status.as_ref().and_then(|status| conditions::find(&status.conditions, RAILS_HEALTHY));
        let standing = node.spec.qualification.as_ref();
        let condition =
            standing.map(|standing| match (standing.verdict, health.filter(|it| it.status == "False")) {
                (Some(Verdict::Failed), _) => ("False", "QualificationFailed", standing.message.clone()),
                (_, Some(health)) => ("False", "RailFailed", health.message.clone()),
                (Some(Verdict::Passed), _) => ("True", "Qualified", standing.message.clone()),
                (Some(Verdict::Inconclusive), _) => ("Unknown", "Inconclusive", standing.message.clone()),
                (None, _) => {
                    ("Unknown", "AwaitingQualification", "its first benchmark has yet to end".to_owned())
                }
            });
        let has_passed = standing.is_some_and(|standing| standing.verdict == Some(Verdict::Passed));
        Self {
            is_tainted: standing.is_some_and(|standing| standing.tainted),
            released_from: rules.filter(|_| has_passed).map(|rules| rules.startup_taint.clone()),
            condition,
            record: (record != Record::default()).then(|| json!(record).to_string()),
        }
    }

    /// The patches for the Node and for its status, where it differs.
    fn patches(&self, node: &Node, now: Timestamp) -> [Option<Value>; 2] {
        let before = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        let mut taints = before.clone();
        taints.retain(|taint| {
            Some(&taint.key) != self.released_from.as_ref() && (self.is_tainted || taint.key != FAILED_TAINT)
        });
        if self.is_tainted && taints.iter().all(|taint| taint.key != FAILED_TAINT) {
            taints.push(Taint {
                key: FAILED_TAINT.to_owned(),
                effect: "NoSchedule".to_owned(),
                ..Taint::default()
            });
        }
        let mut patch = json!({"metadata": {"annotations": {RECORD_ANNOTATION: self.record}}});
        if taints != before {
            // The taints are one list, which is replaced whole.
            (patch["spec"], patch["metadata"]["resourceVersion"]) =
                (json!({"taints": taints}), json!(node.resource_version()));
        }
        let differs = taints != before || node.annotations().get(RECORD_ANNOTATION) != self.record.as_ref();

        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let shown = conditions.find(|condition| condition.type_ == RAILS_HEALTHY);
        let condition = match (&self.condition, shown) {
            (None, shown) => shown.map(|_| json!({"type": RAILS_HEALTHY, "$patch": "delete"})),
            (Some((status, reason, message)), shown) => {
                let same = shown.filter(|shown| shown.status == *status);
                let since = same.and_then(|same| same.last_transition_time.clone()).unwrap_or(Time(now));
                let is_shown = same.is_some_and(|it| {
                    (it.reason.as_deref(), it.message.as_ref()) == (Some(*reason), Some(message))
                });
                (!is_shown).then(|| {
                    json!({
                        "type": RAILS_HEALTHY, "status": status, "reason": reason, "message": message,
                        "lastTransitionTime": since, "lastHeartbeatTime": Time(now),
                    })
                })
            }
        };
        [differs.then_some(patch), condition.map(|condition| json!({"status": {"conditions": [condition]}}))]
    }

    pub async fn show(&self, api: &Api<Node>, name: &str) -> kube::Result<()> {
        let Some(mut node) = api.get_opt(name).await? else { return Ok(()) };
        let (now, parameters) = (Timestamp::now(), PatchParams::default());
        // Only the record says that a Node has marks to remove, so it comes first and goes last.
        if self.record.is_none()
            && let [_, Some(status)] = self.patches(&node, now)
        {
            node = api.patch_status(name, &parameters, &Patch::Strategic(status)).await?;
        }
        let [patch, status] = self.patches(&node, now);
        if let Some(patch) = patch {
            api.patch_metadata(name, &parameters, &Patch::Merge(patch)).await?;
        }
        if let Some(status) = status {
            api.patch_status(name, &parameters, &Patch::Strategic(status)).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn taints_after(standing: Value, keys: &[&str]) -> Value {
        let node: RailNode =
            from_value(json!({"metadata": {}, "spec": {"qualification": standing}})).unwrap();
        let taints: Vec<Value> = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        let before: Node = from_value(json!({"spec": {"taints": taints}})).unwrap();
        let [patch, _] =
            Marks::of(&node, Some(&Qualification::default())).patches(&before, Timestamp::UNIX_EPOCH);
        patch.unwrap()["spec"]["taints"]
            .as_array()
            .map_or(Value::Null, |all| all.iter().map(|it| it["key"].clone()).collect())
    }

    #[test]
    fn only_a_pass_removes_the_startup_taint_and_other_taints_stay() {
        let keys = ["gpu", "railkeeper.dev/unqualified"];
        assert_eq!(taints_after(json!({"held": true}), &keys), Value::Null);
        assert_eq!(
            taints_after(json!({"verdict": "Passed"}), &[keys[0], keys[1], FAILED_TAINT]),
            json!(["gpu"])
        );
        assert_eq!(
            taints_after(json!({"verdict": "Failed", "tainted": true}), &keys),
            json!([keys[0], keys[1], FAILED_TAINT])
        );
    }

    #[test]
    fn a_node_with_nothing_to_show_is_not_written() {
        assert_eq!(Marks::default().patches(&Node::default(), Timestamp::UNIX_EPOCH), [None, None]);
    }
}
