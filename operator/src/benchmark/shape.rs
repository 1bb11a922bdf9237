//! Fitting a node's workers to tests that need more than one unit each, or a large window.

use std::collections::BTreeMap;

use railkeeper_core::{allocation::NodeReport, benchmark::Needs};

use super::{
    plan::{ClaimOrder, Order},
    pod::WORKER_PREFIX,
};

/// How a worker differs from one that has a single unit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shape {
    /// The orders whose units it takes as well.
    pub with: Vec<Order>,
    /// Its part of the node's largest window. Only one worker has a window at a time, so together they
    /// reserve one.
    pub window_bytes: u64,
}

pub fn fit(mut orders: Vec<Order>, report: &NodeReport, needs: Needs) -> Vec<Order> {
    if needs.spans_rails {
        // A worker that asked for a job's unit too would never start.
        let is_job = |name: &str| !name.starts_with(WORKER_PREFIX);
        for holder in
            report.holders.iter().filter(|holder| holder.pod.as_ref().is_some_and(|pod| is_job(&pod.name)))
        {
            let is_its = |order: &Order| {
                let mut cards = order.claim.iter().flat_map(|claim| &claim.cards).flatten();
                order.resource == holder.resource
                    && cards.all(|card| holder.rails.iter().any(|rail| rail.pci == *card))
            };
            let own = report.resources.iter().find(|resource| resource.name == holder.resource);
            // A card's other VFs are still to be had.
            let takes_a_card = own.is_some_and(|resource| resource.units <= resource.cards.len());
            if let Some(index) = orders.iter().position(is_its).filter(|_| takes_a_card) {
                orders.remove(index);
            }
        }
        orders = merge(orders);
    }
    let share = needs.window.0.div_ceil(orders.len().max(1) as u64);
    orders.iter_mut().for_each(|order| order.shape.window_bytes = share);
    orders
}

/// One worker for all that the device plugin offers, and one for each DRA pool.
fn merge(orders: Vec<Order>) -> Vec<Order> {
    let mut workers = BTreeMap::<Option<String>, Order>::new();
    for order in orders {
        let pool = order.claim.as_ref().map(|claim| claim.pool.clone());
        let Some(first) = workers.get_mut(&pool) else {
            workers.insert(pool, order);
            continue;
        };
        (first.rails, first.cpus) = (first.rails + order.rails, first.cpus + order.cpus);
        if let Some(ClaimOrder { cards, .. }) = &mut first.claim {
            cards.extend(order.claim.into_iter().flat_map(|claim| claim.cards));
        } else {
            first.shape.with.push(order);
        }
    }
    workers.into_values().collect()
}

#[cfg(test)]
mod tests {
    use railkeeper_core::{allocation::PodName, machine::builder::lab};
    use serde_json::{Value, json};

    use super::{
        super::plan::{orders, tests::report},
        *,
    };

    fn fitted(report: &NodeReport, tests: Value) -> Vec<Order> {
        fit(orders("a", report), report, Needs::of(&serde_json::from_value::<Vec<_>>(tests).unwrap()))
    }

    #[test]
    fn one_worker_takes_every_unit_that_no_job_has() {
        let mut report = report(lab(), json!([{"name": "heavy"}]), &[("heavy", "0000:83:00.0@0000:81:00.0")]);
        let mut rails = |holder: &str| {
            report.holders[0].pod = Some(PodName { namespace: "default".into(), name: holder.into() });
            fitted(&report, json!([{"failover": {}}])).iter().map(|order| order.rails).collect::<Vec<_>>()
        };
        assert_eq!([rails("railkeeper-worker-old"), rails("train")], [[4], [2]]);
    }

    #[test]
    fn a_nodes_workers_reserve_one_window_between_them() {
        let orders =
            fitted(&report(lab(), json!([{"name": "heavy"}]), &[]), json!([{"window": {"size": "8Gi"}}]));
        assert_eq!(orders.iter().map(|order| order.shape.window_bytes).collect::<Vec<_>>(), [4 << 30; 2]);
    }
}
