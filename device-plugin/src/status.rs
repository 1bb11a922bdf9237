//! Writing the status of this node's RailNode.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard};
use railkeeper_core::allocation::{Ledger, NodeReport};
use railkeeper_crds::{
    RailNode, RailNodeStatus,
    conditions::{self, HOLDERS_TRACED, RAILS_HEALTHY, READY, State, some_of},
    retry::Retry,
};
use tokio::{sync::watch, time::sleep};

use crate::{OwnNode, cards::Cards, desk::Desk, discovery::Outcome};

/// The kubelet hears of a change first, and a burst of grants costs one write.
const SETTLE: Duration = Duration::from_millis(200);

pub async fn report(
    api: Api<DeserializeGuard<RailNode>>,
    name: &str,
    mut own_node: OwnNode,
    desk: Arc<Desk>,
    mut outcome: watch::Receiver<Outcome>,
    mut unserved: watch::Receiver<BTreeMap<String, String>>,
) -> Result<()> {
    let mut changes = desk.changes();
    let mut cards = Cards::default();
    let mut retry = Retry::default();
    loop {
        tokio::select! {
            changed = changes.changed() => changed?,
            changed = outcome.changed() => changed?,
            changed = unserved.changed() => changed?,
            () = own_node.changed() => {}
            () = retry.due() => {}
        }
        sleep(SETTLE).await;
        changes.mark_unchanged();
        let outcome = outcome.borrow_and_update().clone();
        let Some(node) =
            own_node.get(name).filter(|node| outcome.of == Some((node.uid(), node.meta().generation)))
        else {
            continue;
        };

        let before = node.0.as_ref().ok().and_then(|node| node.status.as_ref());
        let mut status = {
            let allocator = desk.allocator();
            let report = NodeReport::of(&allocator, &outcome.planes());
            let states = [
                readiness(&outcome, &allocator.ledger, &unserved.borrow_and_update(), &report),
                health(&report),
                coverage(&allocator.ledger),
            ];
            let generation = node.meta().generation;
            let conditions = conditions::stamp(
                states,
                before.map_or(&[], |status| &status.conditions),
                generation,
                Timestamp::now(),
            );
            RailNodeStatus { observed_generation: generation, conditions, report }
        };
        cards.add_to(&mut status.report, Path::new("/")).await;
        let has_failed = before != Some(&status)
            && (railkeeper_crds::write::status(&api, &node, &status).await)
                .inspect_err(|error| tracing::warn!("cannot write the status of RailNode {name}: {error}"))
                .is_err();
        retry.note(!has_failed);
    }
}

pub fn readiness(
    outcome: &Outcome,
    ledger: &Ledger,
    unserved: &BTreeMap<String, String>,
    report: &NodeReport,
) -> State {
    if let Some(problem) = &outcome.problem {
        State::new(READY, false, "SpecNotApplied", format!("{problem}. The node offers what it did before."))
    } else if report.summary.rails == 0 {
        State::new(READY, true, "NoRails", "the node has no RDMA device")
    } else if !ledger.is_informed() {
        State::new(
            READY,
            false,
            "HoldersUnknown",
            "the kubelet's checkpoint cannot be read: see the agent's log",
        )
    } else if !unserved.is_empty() {
        let reasons = some_of(unserved.iter().map(|(what, reason)| format!("cannot serve {what}: {reason}")));
        State::new(READY, false, "NotServed", reasons)
    } else {
        State::new(READY, true, "Serving", "every pool is served")
    }
}

fn health(report: &NodeReport) -> State {
    let failed =
        report.rails.iter().filter_map(|rail| Some(format!("{}: {}", rail.name, rail.failure.as_ref()?)));
    match some_of(failed) {
        none if none.is_empty() => State::new(RAILS_HEALTHY, true, "NoFailures", "no rail has failed"),
        failed => State::new(RAILS_HEALTHY, false, "RailFailed", failed),
    }
}

fn coverage(ledger: &Ledger) -> State {
    if ledger.untraced.is_empty() {
        return State::new(
            HOLDERS_TRACED,
            true,
            "AllTraced",
            "every pod with an RDMA device is a known holder",
        );
    }
    let pods = some_of(ledger.untraced.iter().map(|untraced| match &untraced.pod {
        Some(pod) => format!("{pod} ({})", untraced.resource),
        None => format!("a pod with {}", untraced.resource),
    }));
    let message = format!(
        "the promise of exclusive pools does not cover {pods}: another plugin gave them RDMA devices, under IDs \
         that name no rail"
    );
    State::new(HOLDERS_TRACED, false, "OtherPlugin", message)
}
