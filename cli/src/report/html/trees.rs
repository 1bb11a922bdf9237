//! Each node's PCIe tree, with what its rails reached alone and together.

use std::collections::BTreeMap;

use maud::{Markup, html};
use railkeeper_core::{benchmark::Severity, rate::Gbps};

use super::words;
use crate::report::standing::{NodeStanding, RailStanding, Standing};

/// Beyond this, a map of the nodes comes first, and their trees are folded away.
const MOST_UNFOLDED: usize = 12;
const MOST_TROUBLED_UNFOLDED: usize = 4;

pub fn render(nodes: &[NodeStanding]) -> Markup {
    let rails = nodes.iter().flat_map(|node| &node.rails).map(|rail| &rail.summary);
    let rates = rails.flat_map(|rail| [rail.solo_gbps, rail.together_gbps, rail.expected_gbps]).flatten();
    let full = rates.map(|rate| rate.0).fold(f64::MIN_POSITIVE, f64::max);
    let mut order: Vec<(usize, &NodeStanding)> = nodes.iter().enumerate().collect();
    order.sort_by_key(|(_, node)| std::cmp::Reverse(node.standing()));
    let is_large = nodes.len() > MOST_UNFOLDED;
    let troubled = order.partition_point(|(_, node)| node.standing() > Standing::Passed);
    let shown = if is_large { troubled.clamp(1, MOST_TROUBLED_UNFOLDED) } else { nodes.len() };
    let (first, rest) = order.split_at(shown);
    let (also_troubled, passed) = rest.split_at(troubled.saturating_sub(shown));
    html! {
        @if is_large {
            div.map { @for (index, node) in nodes.iter().enumerate() {
                a.(node.standing().word()) href={ "#node-" (index) } title={ (node.node.name) ": " (node.standing().word()) } {}
            } }
            p.note { "One square for each node, by name. Click one for its tree." }
        }
        @if !nodes.is_empty() {
            p.key { span { i.solo {} "alone" } span { i.together {} "together, at its lowest" } span { i.expected {} "expected alone" } }
            div.trees { @for (index, node) in first { (tree(*index, node, full)) } }
        }
        @for (others, what) in [(also_troubled, "more that need a look"), (passed, "more that passed")] {
            @if !others.is_empty() {
                details.fold {
                    summary { (others.len()) " " (what) }
                    div.trees { @for (index, node) in others { (tree(*index, node, full)) } }
                }
            }
        }
    }
}

fn tree(index: usize, node: &NodeStanding, full: f64) -> Markup {
    let mut sockets = BTreeMap::<_, BTreeMap<_, Vec<&RailStanding>>>::new();
    for it in &node.rails {
        sockets.entry(it.rail.numa).or_default().entry(it.rail.switch).or_default().push(it);
    }
    let standing = node.standing().word();
    let is_partly =
        node.standing() == Standing::Untested && node.rails.iter().any(|it| it.standing == Standing::Passed);
    html! {
        div.card.node.(standing) id={ "node-" (index) } {
            h3 { (node.node.name) span.badge { @if is_partly { "Partly untested" } @else { (standing) } } }
            @for finding in node.findings.iter().filter(|it| it.severity > Severity::Info) { p.why { (finding.message) "." } }
            @for (numa, switches) in &sockets {
                div.fork {
                    span { @match numa { Some(numa) => { "NUMA " (numa) }, None => "host" } }
                    div { @for (switch, rails) in switches {
                        div.fork {
                            span.switch {
                                @match switch { Some(switch) => (switch), None => "no switch" }
                                @if let Some(uplink) = shared_uplink(rails) { small { (uplink) " shared" } }
                            }
                            div { @for it in rails { (rail(it, full)) } }
                        }
                    } }
                }
            }
        }
    }
}

fn shared_uplink(rails: &[&RailStanding]) -> Option<Gbps> {
    let [first, others @ ..] = rails else { return None };
    first.rail.uplink.filter(|_| others.iter().any(|other| other.rail.domain == first.rail.domain))
}

fn rail(it: &RailStanding, full: f64) -> Markup {
    let percent = |rate: Gbps| format!("{:.1}%", 100.0 * rate.0 / full);
    let rates = [("solo", it.summary.solo_gbps), ("together", it.summary.together_gbps)];
    let why = it.reasons().next();
    html! {
        div.rail.(it.standing.word()) {
            span title=[it.rail.leaf.as_ref().map(|leaf| format!("cabled to {leaf}"))] {
                (it.rail.name)
                @if let Some(why) = why { small title=(why.message) { (words(&format!("{:?}", why.cause))) } }
            }
            div.bars {
                @for (kind, rate) in rates { i.(kind) style={ "width:" (percent(rate.unwrap_or(Gbps(0.0)))) } {} }
                @if let Some(rate) = it.summary.expected_gbps { i.expected style={ "left:" (percent(rate)) } title={ "expected " (rate) } {} }
            }
            span.rates { (crate::output::or_dash(rates[0].1)) br; (crate::output::or_dash(rates[1].1)) }
        }
    }
}
