//! Large windows: whether one fits, where its accesses go, and whether its size costs rate.

use serde::{Deserialize, Serialize};

use super::Trial;
use crate::benchmark::{Cause, Fault, Finding, Flow, Severity, Size};

/// A fall of this share, plus three times the uncertainty, is a cliff.
const CLIFF: f64 = 0.2;
/// Left to the rest of the node, and above the kubelet's default threshold for eviction.
const SPARE: u64 = 128 << 20;

/// What a worker may still take. A limit that does not apply, or cannot be read, is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub node: Option<u64>,
    pub cgroup: Option<u64>,
    pub memlock: Option<u64>,
}

impl Room {
    /// Pinned memory cannot be swapped or reclaimed, so too much of it has the kernel kill something.
    pub fn admit(self, window: Size, huge_pages: bool) -> Result<(), Fault> {
        // The kernel's and the device's tables grow with the window.
        let needed = window.0 + window.0 / 64 + SPARE;
        let mebibytes = |bytes: u64| Size(bytes >> 20 << 20);
        if let Some(limit) = self.memlock.filter(|limit| *limit <= window.0) {
            let message = format!(
                "a window of {window} does not fit the memlock limit of {}. Raise it with `ulimit -l unlimited`, or \
                 in a pod run as root with the IPC_LOCK capability",
                Size(limit)
            );
            return Err(Fault::new(Cause::Memlock, message));
        }
        // Huge pages are set aside already, and asking for too many simply fails.
        let limits = [(self.node, "the node has"), (self.cgroup, "the worker's memory limit leaves")];
        match limits.into_iter().find(|(room, _)| !huge_pages && room.is_some_and(|room| room < needed)) {
            Some((Some(room), whose)) => {
                let (needed, room) = (mebibytes(needed), mebibytes(room));
                let message =
                    format!("a window of {window} needs {needed} of free memory, and {whose} {room}");
                Err(Fault::new(Cause::Refused, message))
            }
            _ => Ok(()),
        }
    }
}

/// Memory that a target has registered beside its buffer, in regions of one size but for the last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Regions {
    pub start: u64,
    pub rkeys: Vec<u32>,
    pub registration: Registration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub region_size: Size,
    /// The smallest region that the device turned down, if it did.
    pub refused_region: Option<Size>,
    /// For the kernel to find and zero the pages.
    pub allocate_seconds: f64,
    pub register_seconds: f64,
}

/// Visits every slot once before any twice, in steps so long that no cache or prefetcher is of help.
#[derive(Debug, Clone)]
pub struct Walk {
    slots: u64,
    step: u64,
    at: u64,
}

impl Walk {
    pub fn new(slots: u64) -> Self {
        fn common_divisor(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { common_divisor(b, a % b) }
        }
        // Steps of the golden ratio spread evenly, however few of them there are.
        let golden = (slots as f64 * 0.618_033_988_75) as u64;
        let step = (golden..slots).find(|step| common_divisor(*step, slots) == 1).unwrap_or(0);
        Self { slots, step, at: 0 }
    }

    #[inline]
    pub fn next_slot(&mut self) -> u64 {
        let next = self.at + self.step;
        std::mem::replace(&mut self.at, if next >= self.slots { next - self.slots } else { next })
    }
}

/// One size of window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub size: Size,
    pub regions: usize,
    #[serde(flatten)]
    pub registration: Registration,
    pub flow: Flow,
}

/// The windows of one test's trials, smallest first.
pub fn sweep(trials: &[Trial]) -> Vec<&Figures> {
    let mut sweep = Vec::new();
    for trial in trials {
        if let super::Figures::Window(figures) = &trial.figures {
            sweep.push(&**figures);
        }
    }
    sweep
}

/// Where the rate falls well below the best so far, never to recover: that best, and the first size after.
pub fn cliff<'a>(sweep: &[&'a Figures]) -> Option<(&'a Figures, usize)> {
    (1..sweep.len()).find_map(|edge| {
        let best = *sweep[..edge].iter().max_by(|a, b| a.flow.gbps.0.total_cmp(&b.flow.gbps.0))?;
        let has_fallen = |it: &&Figures| {
            let noise = 3.0 * (it.flow.uncertainty + best.flow.uncertainty);
            it.flow.gbps.0 < best.flow.gbps.0 * (1.0 - CLIFF) / (1.0 + noise)
        };
        sweep[edge..].iter().all(has_fallen).then_some((best, edge))
    })
}

pub(super) fn findings(sweep: &[&Figures]) -> Vec<Finding> {
    let Some(Figures { size, regions, registration, flow }) = sweep.last() else { return Vec::new() };
    let (pair, seconds) = (&flow.pair, registration.register_seconds);
    let mut message = format!(
        "{pair} reached {} across a window of {size}, which took {seconds:.3} s to register. Its far end was verified",
        flow.gbps
    );
    if let Some(refused) = sweep.iter().filter_map(|it| it.registration.refused_region).min() {
        let each = registration.region_size;
        message +=
            &format!(". The device refuses a region of {refused}, so it took {regions} of up to {each}");
    }
    let mut findings = vec![Finding::new(Severity::Info, Cause::Window, message).at([&pair.to])];
    findings.extend(cliff(sweep).map(|(best, edge)| {
        let message = format!(
            "{pair} falls from {} to {} once the window passes {}. No MPI is involved: suspect the NIC's cache of \
             address translations, or the IOMMU, and try hugePages",
            best.flow.gbps,
            sweep[edge].flow.gbps,
            sweep[edge - 1].size
        );
        Finding::new(Severity::Warning, Cause::WindowCliff, message).at([&pair.to])
    }));
    findings
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::benchmark::{Outcome, Pair, Site};

    #[test]
    fn a_walk_visits_every_slot_and_is_spread_from_the_start() {
        for slots in 1..300 {
            let mut walk = Walk::new(slots);
            assert_eq!((0..slots).map(|_| walk.next_slot()).collect::<BTreeSet<_>>(), (0..slots).collect());
        }
        let mut walk = Walk::new(1 << 32);
        assert_eq!((0..32).map(|_| walk.next_slot() >> 28).collect::<BTreeSet<_>>().len(), 16);
    }

    #[test]
    fn a_window_must_fit_the_node_the_cgroup_and_the_memlock_limit() {
        let refusal = |room: Room, huge| room.admit(Size(4 << 30), huge).err().map(|fault| fault.message);
        let (ample, tight) = (Some(5 << 30), Some(4 << 30));
        assert_eq!(refusal(Room { node: ample, cgroup: ample, memlock: ample }, false), None);
        assert_eq!(
            refusal(Room { node: tight, ..Room::default() }, false).unwrap(),
            "a window of 4 GiB needs 4288 MiB of free memory, and the node has 4 GiB"
        );
        assert!(refusal(Room { cgroup: tight, ..Room::default() }, false).unwrap().contains("memory limit"));
        assert!(refusal(Room { memlock: tight, ..Room::default() }, true).unwrap().contains("memlock"));
        assert_eq!(refusal(Room { node: tight, ..Room::default() }, true), None);
    }

    #[test]
    fn a_cliff_is_a_fall_that_lasts() {
        let edge = |rates: &[f64]| {
            let figures = |rate: &f64| {
                let site = Site::new("a", "0");
                let end = Outcome { messages_per_second: *rate, uncertainty: 0.01, ..Outcome::default() };
                let flow =
                    Flow::of(Pair { from: site.clone(), to: site }, Size(1), &[(end.clone(), end)]).unwrap();
                Figures { size: Size(1), regions: 1, registration: Registration::default(), flow }
            };
            let sweep: Vec<Figures> = rates.iter().map(figures).collect();
            cliff(&sweep.iter().collect::<Vec<_>>()).map(|(_, edge)| edge)
        };
        assert_eq!(edge(&[100.0, 98.0, 40.0, 30.0]), Some(2));
        assert_eq!(edge(&[100.0, 88.0, 79.0, 70.0]), Some(3));
        assert_eq!([edge(&[100.0, 40.0, 99.0]), edge(&[100.0, 90.0]), edge(&[100.0])], [None; 3]);
    }
}
