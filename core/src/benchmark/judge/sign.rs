//! What one measurement shows, and the signs that need no rate to compare with.

use crate::benchmark::{Cause, Finding, Flow, Pair, Severity, Site, Step, Trouble};

/// A finding as one measurement gives it.
#[derive(Debug, Clone, PartialEq)]
pub struct Sign {
    pub finding: Finding,
    /// The pairs that did not pass.
    pub pairs: Vec<Pair>,
}

impl Sign {
    pub(super) fn against(finding: Finding, flows: &[&Flow]) -> Self {
        Self { finding, pairs: flows.iter().map(|flow| flow.pair.clone()).collect() }
    }
}

impl From<Finding> for Sign {
    fn from(finding: Finding) -> Self {
        Self { finding, pairs: Vec::new() }
    }
}

/// Trouble at one end leaves the other unproven too.
pub(super) fn unproven(cause: Cause, message: String, site: &Site, flows: &[&Flow]) -> Finding {
    let ends = || flows.iter().flat_map(|flow| flow.pair.ends());
    let peer = ends().find(|end| end.node != site.node).map(|end| end.node.clone());
    Finding {
        peer,
        ..Finding::new(Severity::Inconclusive, cause, message).at([site].into_iter().chain(ends()))
    }
}

/// Names the end whose thread waited longest.
pub(super) fn starved(seen: &str, flows: &[&Flow]) -> Sign {
    let ends = flows.iter().flat_map(|flow| flow.pollers_by_end());
    let threads =
        ends.flat_map(|(site, pollers)| pollers.iter().map(move |poller| (site, poller.off_cpu_share())));
    let (site, share) = threads.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((&flows[0].pair.from, 0.0));
    let message = format!(
        "{seen}, but the thread of {site} was kept off the CPU for {:.0}% of the time. Free its core, and run it again",
        100.0 * share
    );
    Sign::against(unproven(Cause::PollerStarved, message, site, flows), flows)
}

pub(super) fn unequal_mtus(flow: &Flow) -> Option<Finding> {
    let ([here, there], Pair { from, to }) = (flow.port_mtus, &flow.pair);
    let ((small, low), (large, high)) =
        if here < there { ((from, here), (to, there)) } else { ((to, there), (from, here)) };
    (low < high).then(|| {
        let message = format!(
            "{small} has an MTU of {low}, and its partner {large} has {high}. Programs that do not agree on \
             the smaller will stall: give both ports the same MTU"
        );
        Finding::new(Severity::Warning, Cause::MtuMismatch, message).at([small])
    })
}

pub(super) fn troubled(step: &Step, Trouble { site, fault }: &Trouble) -> Sign {
    let here = |severity| Finding::new(severity, fault.cause, format!("{site}: {fault}")).at([site]);
    let pair = step.pairs.iter().find(|pair| pair.from == *site);
    let pair = pair.or_else(|| step.pairs.iter().find(|pair| pair.to == *site));
    let finding = match (fault.cause, pair) {
        (Cause::LinkDown, _) => here(Severity::Failure),
        (Cause::Skipped | Cause::Placement, _) => return here(Severity::Warning).into(),
        (Cause::Unreachable, Some(pair)) if pair.from.node == pair.to.node => {
            let message = format!(
                "{pair}: {fault}. Many fabrics do not connect the rails of one node: test it against another"
            );
            Finding::new(Severity::Inconclusive, fault.cause, message).between(pair)
        }
        (Cause::Unreachable | Cause::Corruption | Cause::MtuMismatch, Some(pair)) => {
            Finding::new(Severity::Failure, fault.cause, format!("{pair}: {fault}")).between(pair)
        }
        _ => here(Severity::Inconclusive),
    };
    Sign { finding, pairs: pair.into_iter().cloned().collect() }
}
