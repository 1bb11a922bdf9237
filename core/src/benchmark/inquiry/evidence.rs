//! Reads the cause of a failure from the ports' counters and MTUs.

use super::Case;
use crate::{
    benchmark::{Cause, Finding, Flow, Severity, Site},
    counters::Counters,
};

/// What a finding saw, without its advice.
fn seen(case: &Case) -> &str {
    let message = &case.sign.finding.message;
    message.rsplit_once(". ").map_or(message, |(seen, _)| seen)
}

fn counted(flow: &Flow) -> impl Iterator<Item = (&Site, Counters)> {
    flow.pair
        .ends()
        .into_iter()
        .zip(flow.counters.iter().flat_map(|ends| ends.iter().map(|end| end.counted())))
}

/// The ends of a case that show a fault of their own, so that no other partner is needed to blame them.
pub fn local(case: &Case) -> Vec<(Site, Finding)> {
    let finding = &case.sign.finding;
    let ends = case.sign.pairs.iter().flat_map(|pair| pair.ends());
    let is_named = |site: &&Site| {
        finding.is_blame() && finding.node.as_ref() == Some(&site.node) && finding.rails.contains(&site.rail)
    };
    let mut found: Vec<_> = ends.filter(is_named).map(|site| (site.clone(), finding.clone())).collect();
    let mut blame = |site: &Site, cause, words: String| {
        let message = format!("{}. {words}", seen(case));
        found.push((site.clone(), Finding::new(Severity::Failure, cause, message).at([site])));
    };
    for flow in case.flows.iter().filter(|_| finding.cause != Cause::HiddenContention) {
        for (site, counters) in counted(flow) {
            let errors = counters.errors.iter().filter(|(_, count)| **count > 0);
            let errors: Vec<String> = errors.map(|(name, count)| format!("{count} {name}")).collect();
            if !errors.is_empty() {
                let advice = "Clean or swap its cable and transceivers";
                blame(
                    site,
                    Cause::LinkErrors,
                    format!("Meanwhile {site} counted {}. {advice}", errors.join(", ")),
                );
            }
        }
        for (end, site) in flow.pair.ends().into_iter().enumerate() {
            let (own, other) = (flow.port_mtus[end], flow.port_mtus[1 - end]);
            if own < other && finding.severity == Severity::Failure {
                let words =
                    format!("{site} has an MTU of {own}, and its partner has {other}: give both the larger");
                blame(site, Cause::MtuMismatch, words);
            }
        }
    }
    found
}

/// A case's finding, under the cause that the counters point to. Both ends see these, so they blame neither.
pub fn named(case: &Case) -> Finding {
    type Counter = fn(&Counters) -> Option<u64>;
    const LOSS: &str =
        "Packets are being lost: check the cable, and the switch's drop counters and lossless class";
    const CROWD: &str = "Look for other traffic on the path, and check the switch's PFC and ECN settings";
    let clues: [(Counter, &str, Cause, &str); 5] = [
        (
            |it| it.pauses_sent,
            "pause frames sent",
            Cause::Congestion,
            "That host takes data in too slowly: check its PCIe link, ACS and IOMMU",
        ),
        (|it| it.pauses_received, "pause frames received", Cause::Congestion, CROWD),
        (|it| it.congestion_marks, "congestion marks", Cause::Congestion, CROWD),
        (|it| it.congestion_notices, "congestion notices", Cause::Congestion, CROWD),
        (|it| it.gaps.or(it.retransmissions), "retransmissions", Cause::LinkErrors, LOSS),
    ];
    let finding = case.sign.finding.clone();
    let ends: Vec<_> =
        case.flows.iter().filter(|_| finding.cause != Cause::HiddenContention).flat_map(counted).collect();
    let clue = clues.into_iter().find_map(|(counter, name, cause, advice)| {
        let (count, site) =
            ends.iter().filter_map(|(site, counters)| Some((counter(counters)?, site))).max()?;
        (count > 0)
            .then(|| (cause, format!("{}. Meanwhile {site} counted {count} {name}. {advice}", seen(case))))
    });
    match clue {
        Some((cause, message)) => Finding { cause, message, ..finding },
        None => finding,
    }
}
