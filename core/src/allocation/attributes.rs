//! The units on offer as DRA devices, with what a claim can select them by.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Availability, Layout, Offer, Resource, Unit};
use crate::{
    ids::RailId,
    inventory::{Health, Rail},
    pool::Api,
    rate::Gbps,
};

/// The API server refuses a slice that has a longer attribute.
const LONGEST_TEXT: usize = 64;

/// What is known of a rail beyond the inventory.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RailFacts {
    pub plane: Option<u32>,
    /// Its root bus as the kernel has it, which is what GPU drivers publish too.
    pub root: String,
    pub measured: Option<Gbps>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Attribute {
    Text(String),
    Number(i64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Device {
    pub name: String,
    /// What is unknown, or differs between the unit's rails where one value is wanted, is left out.
    pub attributes: BTreeMap<&'static str, Attribute>,
}

/// The healthy units of each DRA pool, by the pool's name.
pub fn devices(
    layout: &Layout,
    offer: &Offer,
    facts: &BTreeMap<RailId, RailFacts>,
) -> BTreeMap<String, Vec<Device>> {
    let pool = |resource: &Resource| {
        let offered = resource.units.iter().zip(&offer.resource(&resource.name)?.units);
        let healthy = offered
            .filter(|(_, offered)| offered.availability == Availability::Healthy)
            .map(|(unit, _)| unit);
        let devices = interleaved(layout, healthy).map(|unit| describe(layout, resource, unit, facts));
        Some((resource.pool.clone(), devices.collect()))
    };
    layout.resources.iter().filter(|resource| resource.api == Api::Dra).filter_map(pool).collect()
}

/// The scheduler takes the first device that fits. This order has it go round the domains, and then round the
/// cards of each, before it comes back to one.
fn interleaved<'a>(layout: &Layout, units: impl Iterator<Item = &'a Unit>) -> impl Iterator<Item = &'a Unit> {
    let (mut on_card, mut in_domain) = (HashMap::new(), HashMap::new());
    let next = |count: &mut usize| std::mem::replace(count, *count + 1);
    let mut ranked: Vec<_> = units
        .map(|unit| {
            let first = layout.rails(&unit.rails).next();
            let round = next(on_card.entry(first.map(|rail| rail.physical_port.pci)).or_default());
            ((round, next(in_domain.entry((round, first.map(|rail| &rail.domain))).or_default())), unit)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, unit)| unit)
}

fn describe(
    layout: &Layout,
    resource: &Resource,
    unit: &Unit,
    facts: &BTreeMap<RailId, RailFacts>,
) -> Device {
    let rails: Vec<&Rail> = layout.rails(&unit.rails).filter(|rail| rail.health != Health::Unused).collect();
    let text = |text: String| (text.len() <= LONGEST_TEXT).then_some(Attribute::Text(text));
    let first = |of: &dyn Fn(&Rail) -> Option<String>| of(rails.first()?).and_then(text);
    let common = |of: &dyn Fn(&Rail) -> Option<String>| {
        first(of).filter(|_| rails.iter().all(|rail| of(rail) == of(rails[0])))
    };
    let slowest = |of: &dyn Fn(&Rail) -> Option<Gbps>| {
        let rates: Vec<Gbps> = rails.iter().map(|rail| of(rail)).collect::<Option<_>>()?;
        Some(Attribute::Number((rates.into_iter().reduce(Gbps::min)?.0 * 1e3).round() as i64))
    };
    let planes: BTreeSet<u32> = rails.iter().filter_map(|rail| facts.get(&rail.id)?.plane).collect();
    let attributes = [
        ("pool", text(resource.pool.clone())),
        ("mode", text(format!("{:?}", resource.mode))),
        ("rails", Some(Attribute::Number(rails.len() as i64))),
        ("rdmaDevice", first(&|rail| Some(rail.device.clone()))),
        ("pciAddress", first(&|rail| Some(rail.id.pci.to_string()))),
        ("card", first(&|rail| Some(rail.physical_port.pci.to_string()))),
        ("nearestGPU", first(&|rail| rail.gpus.first().map(ToString::to_string))),
        ("numaNode", (unit.numa.len() == 1).then(|| Attribute::Number(unit.numa[0].0.into()))),
        ("switch", common(&|rail| rail.switch.map(|switch| switch.to_string()))),
        ("domain", common(&|rail| Some(rail.domain.to_string()))),
        ("linkType", common(&|rail| rail.link_type.map(|link| format!("{link:?}")))),
        ("resource.kubernetes.io/pcieRoot", common(&|rail| Some(facts.get(&rail.id)?.root.clone()))),
        ("plane", planes.first().map(|plane| Attribute::Number((*plane).into()))),
        ("planes", text(planes.iter().map(u32::to_string).collect::<Vec<_>>().join(","))),
        ("portMbps", slowest(&|rail| rail.rate)),
        ("expectedMbps", slowest(&|rail| rail.expected)),
        ("measuredMbps", slowest(&|rail| facts.get(&rail.id)?.measured)),
    ];
    Device {
        name: unit.id.clone(),
        attributes: attributes.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
    }
}
