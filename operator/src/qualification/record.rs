//! The part of a RailNode's spec that qualification writes, and how a verdict changes it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use railkeeper_core::{
    allocation::NodeReport,
    benchmark::{Cause, NodeVerdict, Verdict},
    ids::RailId,
    inventory::{LearntDomain, Quarantine},
    rate::Gbps,
};
use railkeeper_crds::{
    RailNode, RailNodeSpec,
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
    /// Each rail's rate alone.
    pub rates: BTreeMap<String, Gbps>,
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

    /// Takes in an outcome. A new fault gets the `wanted` action, if the policy may act.
    pub fn after(
        &self,
        outcome: &Outcome,
        node: &RailNode,
        wanted: OnFailure,
        may_act: bool,
        now: Timestamp,
    ) -> Self {
        let (before, new) = (self.qualification.clone().unwrap_or_default(), &outcome.verdict);
        let ports = Ports { report: node.status.as_ref().map(|status| &status.report), verdict: new };
        let found = new.blamed.iter().map(|(id, finding)| Quarantine {
            rail: ports.of(*id),
            reason: shortened(&finding.message, LONGEST_REASON),
            cause: Some(finding.cause),
        });
        let mut faults: Vec<Quarantine> = found.collect();

        // What was acted on once, and is in force no longer, an administrator has lifted.
        let is_among = |faults: &[Quarantine], rail: RailId| faults.iter().any(|fault| fault.rail == rail);
        let is_fresh = |fault: &&Quarantine| before.action != wanted || !is_among(&before.faults, fault.rail);
        let was_failed = before.verdict == Some(Verdict::Failed);
        let has_news = faults.iter().any(|fault| is_fresh(&fault))
            || new.lacks_rails && (!was_failed || before.action != wanted);
        let action = has_news.then_some(if may_act { wanted } else { OnFailure::Report });
        let mut quarantines = self.quarantines.clone();
        quarantines.retain(|quarantine| {
            quarantine.cause.is_none() || !ports.is_cured(quarantine.rail, quarantine.cause)
        });
        let added = faults.iter().filter(is_fresh).filter(|fault| !is_among(&quarantines, fault.rail));
        quarantines.extend(Vec::from_iter(added.filter(|_| action == Some(OnFailure::Quarantine)).cloned()));
        let left = before
            .faults
            .iter()
            .filter(|old| !ports.is_cured(old.rail, old.cause) && !is_among(&faults, old.rail));
        faults.extend(Vec::from_iter(left.cloned()));
        let still_doubted = before.doubted.iter().copied().filter(|rail| !ports.is_cured(*rail, None));
        let doubted = BTreeSet::from_iter(still_doubted.chain(new.failed.iter().map(|id| ports.of(*id))));

        let has_recovered = faults.is_empty()
            && doubted.is_empty()
            && (new.is_whole || !before.doubted.is_empty() || !before.faults.is_empty());
        let (verdict, message) = match (new.verdict, before.verdict) {
            (Verdict::Passed, Some(Verdict::Failed)) if !has_recovered => (Verdict::Failed, &before.message),
            (Verdict::Passed, _) if before.held && !new.is_whole => (Verdict::Inconclusive, &new.message),
            (Verdict::Inconclusive, Some(kept @ (Verdict::Passed | Verdict::Failed))) => {
                (kept, &before.message)
            }
            (verdict, _) => (verdict, &new.message),
        };
        let mut learnt = self.learnt.clone();
        if node.spec.contention.learns() {
            learnt = LearntDomain::after(&learnt, &new.hidden_domains, &new.passed);
        }
        // A node that was only due by the schedule, and was busy, can wait for the next time.
        let was_routine = (before.setbacks, &before.inventory, &before.request)
            == (0, &outcome.inventory, &outcome.request);
        let is_done = verdict == Verdict::Passed && (new.verdict == Verdict::Passed || was_routine);
        let standing = Standing {
            held: before.held && verdict != Verdict::Passed,
            tainted: verdict == Verdict::Failed && (before.tainted || action == Some(OnFailure::Taint)),
            verdict: Some(verdict),
            message: shortened(message, LONGEST_MESSAGE),
            faults,
            doubted: Vec::from_iter(doubted),
            action: action.unwrap_or(before.action),
            benchmark: Some(outcome.benchmark.clone()),
            time: Some(Time(now)),
            setbacks: match is_done && quarantines.iter().all(|quarantine| quarantine.cause.is_none()) {
                // What has just been learnt is worth another run at once.
                _ if learnt != self.learnt => 1,
                true => 0,
                false => before.setbacks.saturating_add(1),
            },
            inventory: outcome.inventory.clone(),
            request: outcome.request.clone(),
        };
        Self { quarantines, learnt, qualification: Some(standing) }
    }
}

/// A verdict, by physical port. A worker tests a port through whichever of its VFs it was given.
struct Ports<'a> {
    report: Option<&'a NodeReport>,
    verdict: &'a NodeVerdict,
}

impl Ports<'_> {
    fn of(&self, id: RailId) -> RailId {
        self.report.and_then(|report| report.rail(id)?.physical_port).unwrap_or(id)
    }

    /// Whether it has passed a test that would have shown this cause, or has been removed for good.
    fn is_cured(&self, port: RailId, cause: Option<Cause>) -> bool {
        let is_in = |rails: &BTreeSet<RailId>| rails.iter().any(|id| self.of(*id) == port);
        let shows_in_a_loop =
            matches!(cause, None | Some(Cause::LinkDown | Cause::PortBelowRate | Cause::PcieDowngraded));
        match is_in(&self.verdict.passed) {
            true => shows_in_a_loop || !is_in(&self.verdict.looped),
            false => self.verdict.is_whole,
        }
    }
}

fn shortened(text: &str, most: usize) -> String {
    text[..text.floor_char_boundary(most)].to_owned()
}
