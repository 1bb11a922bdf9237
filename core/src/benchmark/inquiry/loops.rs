//! Tests a rail against itself when no other rail can show what it can do.

use super::Inquiry;
use crate::benchmark::{
    Between, Cause, Finding, Grouping, Node, Pair, Placement, Purpose, Severity, Site, Step,
};

fn is_lone(inquiry: &Inquiry) -> bool {
    inquiry.nodes.len() == 1 && inquiry.test.between != Between::Rails
}

/// The nodes that must be covered whole: one that is alone, and those for which partners were borrowed.
fn nodes<'a>(inquiry: &Inquiry<'a>) -> impl Iterator<Item = &'a Node> {
    let is_meant = inquiry.test.pattern().is_none()
        && (is_lone(inquiry) || inquiry.nodes.iter().any(|node| node.sends_back));
    inquiry.nodes.iter().copied().filter(move |node| is_meant && !node.partner_only)
}

fn step(inquiry: &Inquiry, site: &Site) -> Step {
    Step {
        test: inquiry.index,
        grouping: Grouping::Solo,
        size: inquiry.test.sizes().pop().expect("a test has at least one size"),
        threads: 1,
        placement: Placement::Local,
        pairs: vec![Pair { from: site.clone(), to: site.clone() }],
        purpose: Purpose::Retest,
    }
}

pub fn wanted(inquiry: &Inquiry) -> Vec<Step> {
    let mut steps = Vec::new();
    for node in nodes(inquiry) {
        for rail in node.available() {
            let (site, is_matched) = (node.site(rail), node.has_a_match(rail, &inquiry.nodes));
            if !(is_matched || is_lone(inquiry) && inquiry.trials.has_sent(&site)) {
                steps.push(step(inquiry, &site));
            }
        }
    }
    steps
}

/// Says what such a verdict does not cover, in place of the complaint that a node's rails do not reach each other.
pub fn explain(inquiry: &Inquiry, findings: &mut Vec<Finding>) {
    for node in nodes(inquiry) {
        let sites = || node.available().map(|rail| node.site(rail));
        let looped: Vec<Site> = sites()
            .filter(|site| inquiry.taken(&step(inquiry, site)).is_some_and(|it| it.trouble.is_none()))
            .collect();
        let untested = if !looped.is_empty() {
            let is_between_its_rails = |it: &Finding| {
                it.cause == Cause::Skipped || it.cause == Cause::Unreachable && it.peer == it.node
            };
            findings.retain(|finding| !(is_lone(inquiry) && is_between_its_rails(finding)));
            let rails: Vec<&str> = looped.iter().map(|site| site.rail.as_str()).collect();
            format!(
                "{} sent to itself, so cables and switches went untested",
                rails.join(" and ") + if rails.len() > 1 { " each" } else { "" }
            )
        } else if is_lone(inquiry) && sites().any(|site| inquiry.trials.has_sent(&site)) {
            "its rails sent to each other, so its paths to other nodes went untested".to_owned()
        } else {
            continue;
        };
        let finding = Finding::new(
            Severity::Warning,
            Cause::Skipped,
            format!("{} had no partner: {untested}", node.name),
        );
        findings.push(Finding { node: Some(node.name.clone()), ..finding });
    }
}
