//! The part of a RailNode's spec that qualification writes, and how a verdict changes it.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use railkeeper_core::{
    allocation::NodeReport,
    benchmark::{NodeVerdict, Verdict},
    ids::RailId,
    inventory::{LearntDomain, Quarantine},
};
use railkeeper_crds::{
    RailNodeSpec,
    qualification::{OnFailure, Standing},
};
use serde::{Deserialize, Serialize};

const LONGEST_REASON: usize = 256;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub quarantines: Vec<Quarantine>,
    pub learnt: Vec<LearntDomain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qualification: Option<Standing>,
}

/// A verdict on one node, from a run that its policy started.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub benchmark: String,
    pub verdict: NodeVerdict,
    /// What the node was like when the run was asked for.
    pub inventory: String,
    pub request: Option<String>,
}

impl Record {
    pub fn of(spec: &RailNodeSpec) -> Self {
        let (quarantines, learnt) = (spec.quarantines.clone(), spec.learnt.clone());
        Self { quarantines, learnt, qualification: spec.qualification.clone() }
    }

    pub fn put_into(self, spec: &mut RailNodeSpec) {
        (spec.quarantines, spec.learnt, spec.qualification) =
            (self.quarantines, self.learnt, self.qualification);
    }

    /// Takes in an outcome. `action` is what may be done about a fault.
    pub fn after(
        &self,
        outcome: &Outcome,
        report: &NodeReport,
        action: OnFailure,
        learns: bool,
        now: Timestamp,
    ) -> Self {
        let (before, new) = (self.qualification.clone().unwrap_or_default(), &outcome.verdict);
        // A worker tests a port through whichever of its VFs it was given.
        let port = |id: &RailId| report.rail(*id).and_then(|rail| rail.physical_port).unwrap_or(*id);
        let has_passed = |rail: RailId| new.passed.iter().any(|id| port(id) == rail);
        let found = new.blamed.iter().map(|(id, finding)| Quarantine {
            rail: port(id),
            reason: shortened(&finding.message, LONGEST_REASON),
            cause: Some(finding.cause),
        });
        let mut faults: Vec<Quarantine> = found.collect();
        // What was acted on once, and is in force no longer, an administrator has lifted.
        let is_fresh = |fault: &Quarantine| {
            before.action != action || before.faults.iter().all(|old| old.rail != fault.rail)
        };
        let mut quarantines = self.quarantines.clone();
        quarantines.retain(|quarantine| quarantine.cause.is_none() || !has_passed(quarantine.rail));
        for fault in faults.iter().filter(|fault| action == OnFailure::Quarantine && is_fresh(fault)) {
            if quarantines.iter().all(|quarantine| quarantine.rail != fault.rail) {
                quarantines.push(fault.clone());
            }
        }
        let was_failed = before.verdict == Some(Verdict::Failed);
        let has_fresh_fault =
            faults.iter().any(is_fresh) || new.lacks_rails && (!was_failed || before.action != action);
        // A rail that has been removed for good cannot pass, and the node has done without it.
        let is_left = |old: &&Quarantine| {
            !new.is_whole && !has_passed(old.rail) && faults.iter().all(|it| it.rail != old.rail)
        };
        let left: Vec<Quarantine> = before.faults.iter().filter(is_left).cloned().collect();
        faults.extend(left);

        let has_recovered = new.is_whole || !before.faults.is_empty() && faults.is_empty();
        let (verdict, message) = match (new.verdict, before.verdict) {
            (Verdict::Failed, _) => (Verdict::Failed, &new.message),
            (Verdict::Passed, Some(Verdict::Failed)) if !has_recovered => (Verdict::Failed, &before.message),
            (Verdict::Passed, _) if before.held && !new.is_whole => (Verdict::Inconclusive, &new.message),
            (Verdict::Inconclusive, Some(kept @ (Verdict::Passed | Verdict::Failed))) => {
                (kept, &before.message)
            }
            (verdict, _) => (verdict, &new.message),
        };
        let learnt = if learns {
            LearntDomain::after(&self.learnt, &new.hidden_domains, &new.passed)
        } else {
            self.learnt.clone()
        };
        let is_done = new.verdict == Verdict::Passed
            && verdict == Verdict::Passed
            && quarantines.iter().all(|it| it.cause.is_none());
        let standing = Standing {
            held: before.held && !new.is_whole,
            tainted: verdict == Verdict::Failed
                && (before.tainted || action == OnFailure::Taint && has_fresh_fault),
            verdict: Some(verdict),
            message: shortened(message, LONGEST_MESSAGE),
            faults,
            action: if new.blamed.is_empty() && !new.lacks_rails && !is_done {
                before.action
            } else {
                action
            },
            benchmark: Some(outcome.benchmark.clone()),
            time: Some(Time(now)),
            // What has just been learnt is worth another run at once.
            setbacks: if learnt != self.learnt {
                1
            } else if is_done {
                0
            } else {
                before.setbacks.saturating_add(1)
            },
            inventory: outcome.inventory.clone(),
            request: outcome.request.clone(),
        };
        Self { quarantines, learnt, qualification: Some(standing) }
    }
}

fn shortened(text: &str, most: usize) -> String {
    text[..text.floor_char_boundary(most)].to_owned()
}
