//! Tells the compute rails from the storage and management NICs, for a pool with no selector.

use crate::{
    inventory::Rail,
    machine::{LinkType, PciId},
};

/// Keeps the rails that share a switch with a GPU, if any do, and of those the fastest kind.
pub(super) fn rails(mut rails: Vec<&Rail>) -> Vec<&Rail> {
    if rails.iter().any(|rail| rail.near_gpu) {
        rails.retain(|rail| rail.near_gpu);
    }
    // `max_by` keeps the last of equals, so kinds that tie in everything go by PCI order.
    let fastest = rails.iter().rev().max_by(|a, b| {
        let (a, b) = (merit(a), merit(b));
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2))
    });
    let wanted = fastest.map(|rail| kind(rail));
    rails.retain(|rail| Some(kind(rail)) == wanted);
    rails
}

/// A model rather than a rate, so that a port that trained slow or has no cable stays in.
fn kind(rail: &Rail) -> (Option<PciId>, Option<PciId>, Option<LinkType>) {
    (rail.vendor, rail.model, rail.link_type)
}

/// A port that has shown its rate beats one that is only known by its card's link.
fn merit(rail: &Rail) -> (bool, f64, bool) {
    let speed = rail.rate.or(rail.card_link).map_or(0.0, |rate| rate.0);
    (rail.rate.is_some(), speed, rail.link_type == Some(LinkType::InfiniBand))
}
