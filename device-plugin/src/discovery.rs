//! Keeping the layout true to the machine and to the node's spec.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::BoxStream};
use kube::{Resource, ResourceExt, core::DeserializeGuard};
use railkeeper_core::{
    allocation::{Layout, RailFacts, multus},
    health::Memory,
    ids::RailId,
    inventory::Inventory,
    machine::Machine,
    planes::planes,
    pool::Api,
};
use railkeeper_crds::{FORGET_ANNOTATION, RailNode, RailNodeSpec};
use railkeeper_host::Hint;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    OwnNode,
    desk::{self, Desk},
};

/// Behind the kernel's events, in case one is missed.
const RESCAN: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);

/// What discovery must remember across a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Known {
    /// The last spec that could be applied.
    spec: Option<RailNodeSpec>,
    memory: Memory,
    /// The value of the forget annotation that was last acted on.
    forgotten: Option<String>,
    /// Whether any spec has had a DRA pool.
    pub has_used_dra: bool,
}

/// What came of the RailNode's spec.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    /// The UID and generation of the RailNode that was last read.
    pub of: Option<(Option<String>, Option<i64>)>,
    /// Why the layout is from an earlier spec or an earlier scan.
    pub problem: Option<String>,
    pub facts: BTreeMap<RailId, RailFacts>,
}

impl Outcome {
    pub fn planes(&self) -> BTreeMap<RailId, u32> {
        self.facts.iter().filter_map(|(rail, facts)| Some((*rail, facts.plane?))).collect()
    }
}

pub struct Discovery {
    desk: Arc<Desk>,
    hints: BoxStream<'static, Hint>,
    known: watch::Sender<Known>,
    outcome: watch::Sender<Outcome>,
    /// The last scan, with no history in it.
    scanned: Machine,
    scan_problem: Option<String>,
    rescan_at: Instant,
    /// What the layout was made from.
    laid_out: Option<(Machine, RailNodeSpec)>,
}

impl Discovery {
    pub async fn start(known: Known, desk: Arc<Desk>) -> Result<Self> {
        let hints = railkeeper_host::watch().context("cannot listen for the kernel's events")?.boxed();
        let scanned = spawn_blocking(|| railkeeper_host::scan(Path::new("/")))
            .await?
            .context("cannot read this machine")?;
        let mut discovery = Self {
            desk,
            hints,
            known: watch::Sender::new(known),
            outcome: watch::Sender::default(),
            scanned,
            scan_problem: None,
            rescan_at: Instant::now() + RESCAN,
            laid_out: None,
        };
        discovery.advance(None);
        Ok(discovery)
    }

    pub fn known(&self) -> watch::Receiver<Known> {
        self.known.subscribe()
    }

    pub fn outcome(&self) -> watch::Receiver<Outcome> {
        self.outcome.subscribe()
    }

    pub async fn run(mut self, name: String, mut own_node: OwnNode) -> Result<()> {
        loop {
            let recovery = self.known.borrow().memory.next_change().map(|at| at.saturating_sub(desk::now()));
            let hint = tokio::select! {
                hint = self.hints.next() => Some(hint.context("the kernel's events have stopped")?),
                () = sleep(recovery.unwrap_or_default()), if recovery.is_some() => Some(Hint::Ports),
                () = sleep_until(self.rescan_at) => Some(Hint::Devices),
                () = own_node.changed() => None,
            };
            if let Some(hint) = hint {
                self.look(hint).await?;
            }
            self.advance(own_node.get(&name).as_deref());
        }
    }

    async fn look(&mut self, hint: Hint) -> Result<()> {
        let root = Path::new("/");
        let earlier = (hint == Hint::Ports).then(|| self.scanned.clone());
        let refreshed = spawn_blocking(move || railkeeper_host::refresh(root, &earlier?)).await?;
        if let Some(machine) = refreshed {
            self.scanned = machine;
            return Ok(());
        }
        match spawn_blocking(|| railkeeper_host::scan(root)).await? {
            Ok(machine) => (self.scanned, self.scan_problem) = (machine, None),
            Err(error) => {
                self.scan_problem =
                    Some(format!("cannot read this machine: {:#}", anyhow::Error::from(error)))
            }
        }
        self.rescan_at = Instant::now() + if self.scan_problem.is_some() { RETRY } else { RESCAN };
        Ok(())
    }

    fn advance(&mut self, node: Option<&DeserializeGuard<RailNode>>) {
        let mut known = self.known.borrow().clone();
        let forget = node.and_then(|node| node.annotations().get(FORGET_ANNOTATION));
        if forget.is_some() && forget != known.forgotten.as_ref() {
            known.memory.forget_failed();
            known.forgotten = forget.cloned();
        }
        let mut scanned = self.scanned.clone();
        let spec = node.and_then(|node| Some(&node.0.as_ref().ok()?.spec)).or(known.spec.as_ref());
        if spec.is_some_and(|spec| spec.pools.iter().any(|pool| pool.multus)) {
            multus::lend_links_to_vfs(&mut scanned);
        }
        let machine = known.memory.observe(scanned, desk::now());

        let wanted = node.map(|node| node.0.as_ref().map(|node| &node.spec).map_err(ToString::to_string));
        let applied = wanted.map(|spec| spec.and_then(|spec| self.lay_out(&machine, spec).map(|()| spec)));
        match &applied {
            Some(Ok(spec)) => {
                known.has_used_dra |= spec.pools.iter().any(|pool| pool.api == Api::Dra);
                known.spec = Some((*spec).clone());
            }
            // Go on with the last spec that worked, or with none, so that health and holders stay current.
            _ => {
                let mut fallbacks = known.spec.iter().cloned().chain([RailNodeSpec::default()]);
                fallbacks.any(|spec| self.lay_out(&machine, &spec).is_ok());
            }
        }

        let problem = applied.and_then(Result::err).or(self.scan_problem.clone());
        let of = node.map(|node| (node.uid(), node.meta().generation));
        self.outcome.send_if_modified(|outcome| {
            if let Some(problem) = problem.as_ref().filter(|_| outcome.problem != problem) {
                tracing::warn!("{problem}");
            }
            let is_news = (&outcome.of, &outcome.problem) != (&of, &problem);
            (outcome.of, outcome.problem) = (of, problem);
            is_news
        });
        // Error counters are in the memory too, though not in its equality: store it even when it is no news.
        self.known.send_if_modified(|stored| std::mem::replace(stored, known) != *stored);
    }

    fn lay_out(&mut self, machine: &Machine, spec: &RailNodeSpec) -> Result<(), String> {
        if self.laid_out.as_ref().is_some_and(|(before, with)| before == machine && with == spec) {
            return Ok(());
        }
        let described = railkeeper_host::apply_nccl_topology(machine, &spec.contention)
            .map_err(|error| format!("{:#}", anyhow::Error::from(error)))?;
        let mut inventory = Inventory::of(&described, &spec.contention, &spec.expect);
        inventory.quarantine(&spec.quarantines);
        if spec.contention.learns() {
            inventory.learn(&spec.learnt);
        }
        let mut layout = Layout::new(inventory, &spec.pools);
        if spec.qualification.as_ref().is_some_and(|standing| standing.held) {
            layout.hold_back();
        }
        layout.add_probe();
        let (rails, domains) = (layout.inventory.rails.len(), layout.inventory.domains.len());
        tracing::info!(rails, domains, policy = spec.policy, "laid out the node");
        let planes = planes(&layout.selected, &layout.inventory, &spec.planes);
        let facts = machine.ports.iter().map(|port| {
            let measured = spec.measured_gbps.get(&port.id.to_string()).copied();
            (
                port.id,
                RailFacts {
                    plane: planes.get(&port.id).copied(),
                    root: machine.root_above(port.id.pci),
                    measured,
                },
            )
        });
        self.outcome.send_modify(|outcome| outcome.facts = facts.collect());
        self.desk.update(|allocator| allocator.set_layout(layout, desk::now()));
        self.laid_out = Some((machine.clone(), spec.clone()));
        Ok(())
    }
}
