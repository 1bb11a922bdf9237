//! Chooses the CPU for each thread of a step, across all the workers of a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Fault, Placement};
use crate::ids::NumaNode;

/// A logical CPU that a worker is allowed to run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub id: u32,
    /// Its physical core, named by the lowest CPU on it.
    pub core: u32,
    pub numa: Option<NumaNode>,
    /// Whether the agent set it aside for this worker's rails.
    pub preferred: bool,
}

/// A thread that needs a CPU.
#[derive(Debug, Clone, Copy)]
pub struct Thread<'a> {
    /// Those of its worker.
    pub cpus: &'a [Cpu],
    /// That of its NIC.
    pub numa: Option<NumaNode>,
    /// A thread that only owns a buffer takes no core from one that polls.
    pub polls: bool,
    /// The CPU that its rail has in other steps. Figures compare better when only the company changes.
    pub home: Option<u32>,
}

/// A CPU for each thread. Where cores run short, threads go to a far core before they share one: a
/// far core adds a little latency, and a shared one halves a spinning thread.
pub fn assign(threads: &[Thread], placement: Placement) -> Result<Vec<u32>, Fault> {
    let mut on_core = BTreeMap::<u32, u32>::new();
    let mut on_cpu = BTreeMap::<u32, u32>::new();
    let mut alone: Option<Cpu> = None;
    let mut chosen = vec![0; threads.len()];

    // Those with the least choice go first.
    let mut order: Vec<usize> = (0..threads.len()).collect();
    order.sort_by_key(|index| (!threads[*index].polls, threads[*index].cpus.len()));
    for index in order {
        let Thread { cpus, numa, polls, home } = threads[index];
        let far = |cpu: &Cpu| numa.is_some() && cpu.numa.is_some() && cpu.numa != numa;
        let load = |counts: &BTreeMap<u32, u32>, key| counts.get(&key).copied().unwrap_or(0);
        let best = cpus.iter().filter(|cpu| placement != Placement::FarNuma || far(cpu)).min_by_key(|cpu| {
            let crowd = (load(&on_cpu, cpu.id), load(&on_core, cpu.core));
            // Core 0 comes last, because it takes most of the kernel's housekeeping.
            let taste = (!cpu.preferred, crowd, home != Some(cpu.id), cpu.core == 0, cpu.id);
            (if polls { crowd } else { (0, 0) }, far(cpu), taste)
        });
        let mut cpu = *best.ok_or_else(|| match placement {
            Placement::FarNuma => impossible("the worker may use no core on another NUMA node"),
            _ => Fault::new(Cause::SetupFailed, "the worker reported no CPUs"),
        })?;
        if placement == Placement::SharedCore && polls {
            match alone.take() {
                Some(taken) if cpus.iter().any(|own| own.id == taken.id) => cpu = taken,
                Some(_) => return Err(impossible("the rails' workers have no core in common")),
                None => alone = Some(cpu),
            }
        }
        *on_core.entry(cpu.core).or_default() += 1;
        *on_cpu.entry(cpu.id).or_default() += 1;
        chosen[index] = cpu.id;
    }
    Ok(chosen)
}

fn impossible(reason: &str) -> Fault {
    Fault::new(Cause::Placement, format!("the placement was not tested, because {reason}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::{super::testing::seeded, *};

    /// Two sockets of four cores. CPU n + 8 is the hyperthread of CPU n.
    fn cpus(allowed: impl IntoIterator<Item = u32>, preferred: &[u32]) -> Vec<Cpu> {
        let cpu = |id| Cpu {
            id,
            core: id % 8,
            numa: Some(NumaNode(id % 8 / 4)),
            preferred: preferred.contains(&id),
        };
        allowed.into_iter().map(cpu).collect()
    }

    fn poller(cpus: &[Cpu], numa: u32) -> Thread<'_> {
        Thread { cpus, numa: Some(NumaNode(numa)), polls: true, home: None }
    }

    #[test]
    fn pollers_get_the_local_cores_that_were_set_aside_for_them() {
        let (first, second) = (cpus(0..16, &[2, 3, 10, 11]), cpus(0..16, &[6, 7]));
        let threads = [poller(&first, 0), poller(&first, 0), poller(&second, 1)];
        assert_eq!(assign(&threads, Placement::Local), Ok(vec![2, 3, 6]));
    }

    #[test]
    fn a_rail_alone_keeps_the_core_that_it_has_in_company() {
        let all = cpus(0..16, &[]);
        assert_eq!(assign(&[Thread { home: Some(3), ..poller(&all, 0) }], Placement::Local), Ok(vec![3]));
    }

    #[test]
    fn the_cpuset_wins_over_the_preference() {
        let granted = cpus([1, 5], &[]);
        assert_eq!(assign(&[poller(&granted, 1), poller(&granted, 1)], Placement::Local), Ok(vec![5, 1]));
    }

    #[test]
    fn a_thread_that_does_not_poll_stays_local_and_yields_the_core() {
        let granted = cpus([1, 5], &[]);
        let threads = [Thread { polls: false, ..poller(&granted, 1) }, poller(&granted, 1)];
        assert_eq!(assign(&threads, Placement::Local), Ok(vec![5, 5]));
    }

    #[test]
    fn experiments_place_threads_badly_or_say_why_they_cannot() {
        let (all, near, other) = (cpus(0..16, &[]), cpus(0..4, &[]), cpus(4..8, &[]));
        assert_eq!(assign(&[poller(&all, 0); 2], Placement::FarNuma), Ok(vec![4, 5]));
        assert_eq!(assign(&[poller(&all, 0); 4], Placement::SharedCore), Ok(vec![1, 1, 2, 2]));
        assert!(assign(&[poller(&near, 0)], Placement::FarNuma).is_err());
        assert!(assign(&[poller(&near, 0), poller(&other, 1)], Placement::SharedCore).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_core_is_shared_while_another_is_free(
            allowed in prop::collection::btree_set(0..16u32, 1..16),
            nics in prop::collection::vec(0..2u32, 1..10),
        ) {
            let cpus = cpus(allowed.clone(), &[3]);
            let threads: Vec<_> = nics.iter().map(|numa| poller(&cpus, *numa)).collect();
            let chosen = assign(&threads, Placement::Local).unwrap();
            let cores = |cpus: Vec<u32>| cpus.iter().map(|cpu| cpu % 8).collect::<BTreeSet<_>>().len();
            prop_assert!(chosen.iter().all(|cpu| allowed.contains(cpu)));
            prop_assert_eq!(cores(chosen), nics.len().min(cores(allowed.into_iter().collect())));
        }
    }
}
