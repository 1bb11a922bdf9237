//! Says which rails a run left untested, and why.

use std::collections::BTreeMap;

use crate::benchmark::{Cause, Finding, Fleet, Measurement, Severity, Site};

const NO_PARTNER: &str = "no rail was free to be the far end";

/// The finding of a run that has no figure and no other complaint.
pub fn nothing_measured(findings: &[Finding]) -> Finding {
    // A rail that has no partner is the effect. One that could not be had is the cause.
    let skipped = findings.iter().filter(|finding| finding.cause == Cause::Skipped);
    let why = skipped.min_by_key(|finding| finding.message.ends_with(NO_PARTNER));
    let why = why.map_or(String::new(), |finding| format!(": {}", finding.message));
    Finding::new(Severity::Inconclusive, Cause::NothingMeasured, format!("no rail was measured{why}"))
}

/// The rails that never sent, by node and reason. Patterns alone seek no partner for a rail.
pub fn untested(fleet: &Fleet, measurements: &[Measurement], seeks_pairs: bool) -> Vec<Finding> {
    let mut reasons = BTreeMap::<&Site, Option<String>>::new();
    for Measurement { step, trouble, .. } in measurements {
        for pair in &step.pairs {
            let reason = match trouble {
                // The finding about the trouble speaks for this rail.
                Some(trouble) if trouble.site != pair.from => Some(format!("of trouble at {}", trouble.site)),
                _ => None,
            };
            let known = reasons.entry(&pair.from).or_insert_with(|| reason.clone());
            *known = known.take().and(reason);
        }
    }

    let mut findings = Vec::new();
    for node in fleet.nodes().filter(|node| !node.partner_only) {
        let mut skipped = BTreeMap::<String, Vec<Site>>::new();
        for rail in &node.rails {
            let site = node.site(rail);
            let reason = match (&rail.unavailable, reasons.get(&site)) {
                (Some(reason), _) => Some(reason.clone()),
                (None, Some(reason)) => reason.clone(),
                (None, None) => seeks_pairs.then(|| NO_PARTNER.to_owned()),
            };
            if let Some(reason) = reason {
                skipped.entry(reason).or_default().push(site);
            }
        }
        findings.extend(skipped.into_iter().map(|(reason, sites)| {
            let rails: Vec<&str> = sites.iter().map(|site| site.rail.as_str()).collect();
            let message = format!("{} {} went untested, because {reason}", node.name, rails.join(" and "));
            Finding::new(Severity::Warning, Cause::Skipped, message).at(&sites)
        }));
    }
    findings
}
