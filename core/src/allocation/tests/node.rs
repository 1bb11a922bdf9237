//! A model of a node: an allocator, and a kubelet that keeps its own record as the real one does.

use std::time::Duration;

use serde_json::{Value, from_value};

use crate::{
    allocation::*,
    contention::{Contention, Expect},
    health::Memory,
    inventory::Inventory,
    machine::{Machine, builder::lab},
    pool::Pool,
};

pub const HEAVY: &str = "railkeeper.dev/heavy";
pub const LIGHT: &str = "railkeeper.dev/light";

pub struct Pod {
    pub assignment: Assignment,
    pub running: bool,
    /// PodResources does not list the devices of an init container.
    pub in_init_container: bool,
}

pub struct Node {
    pub machine: Machine,
    pub allocator: Allocator,
    pub pods: Vec<Pod>,
    pub now: Duration,
}

pub fn pod_name(uid: &str) -> PodName {
    PodName { namespace: "jobs".to_owned(), name: uid.to_owned() }
}

impl Node {
    /// With the default pools.
    pub fn new(machine: Machine) -> Self {
        let mut node =
            Self { machine, allocator: Allocator::default(), pods: Vec::new(), now: Duration::ZERO };
        node.apply(&Contention::default(), &Pool::defaults());
        node.look();
        node
    }

    pub fn with_pools(mut self, pools: Value) -> Self {
        self.apply(&Contention::default(), &from_value::<Vec<Pool>>(pools).unwrap());
        self
    }

    pub fn apply(&mut self, contention: &Contention, pools: &[Pool]) {
        let inventory = Inventory::of(&self.machine, contention, &Expect::default());
        self.allocator.set_layout(Layout::new(inventory, pools), self.now);
    }

    /// What the three witnesses say when all is well.
    pub fn evidence(&self) -> Evidence {
        let running = || self.pods.iter().filter(|pod| pod.running);
        let listed = running().filter(|pod| !pod.in_init_container).flat_map(|Pod { assignment, .. }| {
            let key = |id: &String| UnitKey { resource: assignment.resource.clone(), id: id.clone() };
            assignment.ids.iter().map(move |id| (key(id), pod_name(&assignment.pod_uid)))
        });
        let uids = running().map(|pod| &pod.assignment.pod_uid);
        Evidence {
            assignments: Some(self.pods.iter().map(|pod| pod.assignment.clone()).collect()),
            live_pods: Some(uids.map(|uid| (uid.clone(), pod_name(uid))).collect()),
            listing: Some(Listing { synced: true, devices: listed.collect() }),
        }
    }

    pub fn observe(&mut self, evidence: &Evidence) {
        self.now += Duration::from_secs(1);
        self.allocator.observe(evidence, self.now);
    }

    pub fn look(&mut self) {
        self.observe(&self.evidence());
    }

    pub fn healthy(&self, resource: &str) -> Vec<String> {
        healthy(&self.allocator.offer(), resource)
    }

    /// The healthy units of this offer that the kubelet has not given to a running pod.
    pub fn free(&self, offer: &Offer, resource: &str) -> Vec<String> {
        let taken = |id: &String| {
            let has_it = |pod: &Pod| pod.assignment.resource == resource && pod.assignment.ids.contains(id);
            self.pods.iter().any(|pod| pod.running && has_it(pod))
        };
        healthy(offer, resource).into_iter().filter(|id| !taken(id)).collect()
    }

    /// Starts a pod on the units that the allocator prefers.
    pub fn start(&mut self, uid: &str, resource: &str, count: usize) -> ContainerGrant {
        let ids = self.allocator.prefer(resource, &self.free(&self.allocator.offer(), resource), &[], count);
        assert_eq!(ids.len(), count, "too few units are free");
        let grant = self.start_on(uid, resource, ids).unwrap();
        self.look();
        grant
    }

    pub fn start_on(
        &mut self,
        uid: &str,
        resource: &str,
        ids: Vec<String>,
    ) -> Result<ContainerGrant, Refusal> {
        self.pods.retain(|pod| pod.running);
        let grant = self.allocator.allocate(resource, &ids, self.now)?;
        self.record(uid, resource, ids).assignment.allotments = grant.allotments.clone();
        Ok(grant)
    }

    /// Adds a running pod to the kubelet's record, whichever plugin served it.
    pub fn record(&mut self, uid: &str, resource: &str, ids: Vec<String>) -> &mut Pod {
        let (pod_uid, resource) = (uid.to_owned(), resource.to_owned());
        let assignment = Assignment {
            pod_uid,
            resource,
            ids,
            rdma_nodes: vec!["/dev/infiniband".to_owned()],
            ..Assignment::default()
        };
        self.pods.push_mut(Pod { assignment, running: true, in_init_container: false })
    }

    pub fn end(&mut self, uid: &str) {
        self.pods.iter_mut().find(|pod| pod.assignment.pod_uid == uid).unwrap().running = false;
        self.look();
    }

    pub fn report(&self) -> NodeReport {
        NodeReport::of(&self.allocator, &Default::default())
    }
}

fn healthy(offer: &Offer, resource: &str) -> Vec<String> {
    let units = offer.resource(resource).into_iter().flat_map(|resource| &resource.units);
    units.filter(|unit| unit.availability == Availability::Healthy).map(|unit| unit.id.clone()).collect()
}

/// The names of a grant's rails.
pub fn rails(grant: &ContainerGrant) -> &str {
    grant
        .access
        .environment
        .iter()
        .find(|(name, _)| name.starts_with("RAILKEEPER") && name.ends_with("DEVICES"))
        .unwrap()
        .1
}

/// The lab's machine, after a change that the agent has watched happen.
pub fn lab_after(change: impl FnOnce(&mut Machine)) -> Machine {
    let (mut memory, mut changed) = (Memory::default(), lab());
    memory.observe(lab(), Duration::ZERO);
    change(&mut changed);
    memory.observe(changed, Duration::from_secs(1))
}
