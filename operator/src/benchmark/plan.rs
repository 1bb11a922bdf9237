//! Deciding which workers a node needs, and what to tell the coordinator of its rails.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_core::{
    allocation::{HolderReport, NodeReport, PodName, RailReport, RailState},
    benchmark::{Cause, Finding, Hardware, Node, Rail, Severity},
    ids::{DomainId, PciAddress, RailId},
    pool::{Api, Mode},
};

/// One worker that a node should run.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(test, derive(Default))]
pub struct Order {
    pub node: String,
    pub resource: String,
    /// Set if the worker gets its unit by claim.
    pub claim: Option<ClaimOrder>,
    pub variable_prefix: String,
    pub rails: usize,
    pub cpus: usize,
    pub shape: super::shape::Shape,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimOrder {
    pub pool: String,
    /// The scheduler does not spread claims over cards, so a worker that is to get a VF says of which.
    /// There is an entry for each unit.
    pub cards: Vec<Option<PciAddress>>,
}

/// One worker for each exclusive unit, or for each card where the units are its VFs. Held units count too:
/// the scheduler knows better than a status which are free.
pub fn orders(node: &str, report: &NodeReport) -> Vec<Order> {
    let exclusive = report.resources.iter().filter(|resource| resource.mode.is_exclusive());
    exclusive
        .flat_map(|resource| {
            resource.cards.iter().map(|card| Order {
                node: node.to_owned(),
                resource: resource.name.clone(),
                claim: (resource.api == Api::Dra).then(|| ClaimOrder {
                    pool: resource.pool.clone(),
                    cards: vec![(resource.mode == Mode::Spread).then_some(*card)],
                }),
                variable_prefix: resource.variable_prefix.clone(),
                rails: resource.rails_per_unit,
                cpus: resource.rails_per_unit * report.threads_per_core.max(1),
                shape: Default::default(),
            })
        })
        .collect()
}

/// What came of a node's workers.
#[derive(Debug, Clone, Default)]
pub struct Crew {
    pub pods: BTreeSet<PodName>,
    /// The name of each rail that they reported, and of the pod that has it.
    pub rails: BTreeMap<String, String>,
    /// Why one of them is missing.
    pub trouble: Option<String>,
}

/// The domains in which someone other than the crew has a rail, each with who that is.
pub fn occupied(report: &NodeReport, crew: &Crew) -> BTreeMap<DomainId, String> {
    // The status can lag. But whoever it names for an exclusive unit that a worker has, is that worker.
    let is_crew = |holder: &HolderReport| {
        let HolderReport { pod, mode, other_plugin, .. } = holder;
        let is_our_unit = mode.is_exclusive()
            && !other_plugin
            && rails_of(report, holder).all(|rail| crew.rails.contains_key(&rail.name));
        is_our_unit || pod.as_ref().is_some_and(|pod| crew.pods.contains(pod))
    };
    let others = report.holders.iter().filter(|holder| !is_crew(holder));
    others
        .flat_map(|holder| {
            let who = PodName::in_words(holder.pod.as_ref());
            rails_of(report, holder)
                .map(move |rail| (rail.domain.clone(), format!("{who} is using its domain")))
        })
        .collect()
}

fn rails_of<'a>(report: &'a NodeReport, holder: &'a HolderReport) -> impl Iterator<Item = &'a RailReport> {
    holder.rails.iter().filter_map(|id| report.rail(*id))
}

/// The node as the coordinator should see it, and what is wrong before a byte is sent.
pub fn describe(name: &str, report: &NodeReport, crew: &Crew) -> (Node, Vec<Finding>) {
    // The VFs of one port all test the same port, so one stands for them: a worker's, if there is one.
    let mut by_port: BTreeMap<RailId, &RailReport> = BTreeMap::new();
    for rail in report.rails.iter().filter(|rail| rail.plane.is_some() && rail.state != RailState::Unused) {
        let chosen = by_port.entry(rail.physical_port.unwrap_or(rail.id)).or_insert(rail);
        if crew.rails.contains_key(&rail.name) {
            *chosen = rail;
        }
    }

    let occupied = occupied(report, crew);
    let mut node = Node::new(name, Vec::new());
    let (mut findings, mut missed) = (Vec::new(), Vec::new());
    for rail in by_port.into_values() {
        let pool = if rail.probed { Some("probe") } else { rail.pool.as_deref() };
        let kept_back = report
            .not_offered
            .iter()
            .find(|entry| entry.rails.contains(&rail.id) && pool == Some(&entry.pool));
        let mut described = Rail {
            id: Some(rail.id),
            name: rail.name.clone(),
            plane: rail.plane.unwrap_or_default(),
            domain: rail.domain.clone(),
            switch: rail.switch,
            numa: rail.numa,
            expected: rail.expected,
            hardware: (report.rails.iter())
                .filter(|other| {
                    other.physical_port.unwrap_or(other.id) == rail.physical_port.unwrap_or(rail.id)
                })
                .find_map(|other| Some(Hardware::default().on(Some(other.card.clone()?)))),
            uplink: report
                .domains
                .iter()
                .find(|domain| domain.id == rail.domain)
                .and_then(|domain| domain.uplink),
            ..Rail::default()
        };
        let site = node.site(&described);
        described.unavailable = if let Some(failure) = &rail.failure {
            findings.push(
                Finding::new(Severity::Failure, Cause::LinkDown, format!("{site} has failed: {failure}"))
                    .at([&site]),
            );
            Some("it has failed".to_owned())
        } else if let Some(who) = occupied.get(&rail.domain) {
            Some(who.clone())
        } else if crew.rails.contains_key(&rail.name) {
            None
        } else if pool.is_none() {
            Some("its domain is kept for an Isolated pool that it is not in".to_owned())
        } else if let Some(entry) = kept_back {
            Some(format!("its unit is not on offer: {}", entry.reason))
        } else {
            missed.push(site);
            Some("no worker got it".to_owned())
        };
        node.rails.push(described);
    }
    if !missed.is_empty() {
        let why = crew.trouble.as_deref().unwrap_or("the kubelet gave the workers other rails");
        let message = format!("a worker did not start on {name}: {why}");
        findings.push(Finding::new(Severity::Inconclusive, Cause::SetupFailed, message).at(&missed));
    }
    (node, findings)
}

#[cfg(test)]
pub(super) mod tests {
    use railkeeper_core::{
        allocation::{Allocator, Evidence, Layout},
        machine::{Machine, builder::*},
        planes::planes,
        pool::Pool,
    };
    use serde_json::{Value, json};

    use super::*;

    pub fn report(machine: Machine, pools: Value, held: &[(&str, &str)]) -> NodeReport {
        let pools: Vec<Pool> = serde_json::from_value(pools).unwrap();
        let mut allocator =
            Allocator { layout: Layout::new(inventory(&machine), &pools), ..Allocator::default() };
        allocator
            .observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Default::default());
        for (pool, unit) in held {
            allocator
                .allocate(&format!("railkeeper.dev/{pool}"), &[(*unit).to_owned()], Default::default())
                .unwrap();
        }
        NodeReport::of(
            &allocator,
            &planes(&allocator.layout.selected, &allocator.layout.inventory, &Default::default()),
        )
    }

    fn crew(rails: &[&str]) -> Crew {
        Crew {
            rails: rails.iter().map(|rail| ((*rail).to_owned(), "worker".to_owned())).collect(),
            ..Crew::default()
        }
    }

    fn unavailable(node: &Node) -> Vec<Option<&str>> {
        node.rails.iter().map(|rail| rail.unavailable.as_deref()).collect()
    }

    #[test]
    fn a_light_job_keeps_the_benchmark_out_of_its_whole_domain() {
        let held = [("light", "0000:44:00.0@0000:41:00.0#0"), ("heavy", "0000:83:00.0@0000:81:00.0")];
        let report = report(lab(), json!(Pool::defaults()), &held);
        let (node, findings) = describe("a", &report, &crew(&["rxe0:1", "rxe1:1", "rxe2:1", "rxe3:1"]));
        let busy = Some("a starting pod is using its domain");
        assert_eq!((unavailable(&node), findings), (vec![busy, busy, None, None], vec![]));
    }

    #[test]
    fn a_job_that_takes_a_lost_workers_unit_keeps_the_benchmark_out_of_its_domain() {
        let held = [("nics", "0000:43:00.0@0000:41:00.0")];
        let report = report(lab(), json!([{"name": "nics", "mode": "Spread"}]), &held);
        assert_eq!(occupied(&report, &crew(&["rxe0:1", "rxe1:1"])).len(), 0);
        assert_eq!(occupied(&report, &crew(&["rxe1:1"])).len(), 1);
    }

    #[test]
    fn a_free_rail_that_no_worker_got_makes_the_run_inconclusive() {
        let crew = Crew { trouble: Some("1 Insufficient cpu".into()), ..crew(&["rxe0:1", "rxe1:1"]) };
        let (_, findings) = describe("a", &report(lab(), json!(Pool::defaults()), &[]), &crew);
        let expected = json!([{
            "severity": "Inconclusive", "cause": "SetupFailed", "node": "a", "rails": ["rxe2:1", "rxe3:1"],
            "message": "a worker did not start on a: 1 Insufficient cpu",
        }]);
        assert_eq!(json!(findings), expected);
    }

    #[test]
    fn the_vfs_of_one_card_get_one_worker_and_one_row() {
        let pools = json!([{"name": "vfs", "mode": "Spread", "rails": {"deviceIDs": ["101e"]}}]);
        let report = report(machine([nic("41:00.0").vfs(4), nic("81:00.0").vfs(4)]), pools, &[]);
        assert_eq!(orders("a", &report).len(), 2);
        let (node, _) = describe("a", &report, &crew(&["mlx5_3:1", "mlx5_6:1"]));
        assert_eq!(
            node.available().map(|rail| rail.name.as_str()).collect::<Vec<_>>(),
            ["mlx5_3:1", "mlx5_6:1"]
        );
        assert_eq!(node.rails.len(), 2);
    }
}
