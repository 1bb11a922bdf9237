//! What a worker's pod must be given, for a list of tests to run as written.

use super::{Between, Direction, Placement, Size, Test, patterns::Pattern};

const HUGE_PAGE: u64 = 2 << 20;

/// The most that any step asks of one rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Needs {
    /// With fewer, polling threads share a core.
    pub cores: u32,
    /// For buffers and queues.
    pub memory: Size,
    /// For buffers, on 2 MiB pages.
    pub huge_pages: Size,
    /// Its threads must be able to go to other workers' cores, or to another NUMA node. The cpuset that
    /// the static CPU manager gives a Guaranteed pod allows neither.
    pub roams: bool,
    /// The largest window. A node has only one at a time, whichever of its workers holds that.
    pub window: Size,
    /// The largest that is on huge pages.
    pub huge_window: Size,
    /// One worker must hold all the rails of its node.
    pub spans_rails: bool,
}

impl Needs {
    pub fn of(tests: &[Test]) -> Self {
        let mut needs = Self {
            cores: 1,
            memory: Size(0),
            huge_pages: Size(0),
            roams: false,
            window: Size(0),
            huge_window: Size(0),
            spans_rails: false,
        };
        for test in tests {
            needs.make_room_for_pattern(test);
            let threads = test.threads.iter().copied().max().unwrap_or(1);
            let shares = test.placements.contains(&Placement::SharedCore);
            // Such a rail is an initiator and a target at once.
            let ends = if test.direction == Direction::BothWays || test.between == Between::Rails || test.ring
            {
                2
            } else {
                1
            };
            for traffic in test.sizes().into_iter().map(|size| test.traffic(size)) {
                needs.cores = needs.cores.max(threads * if traffic.target_polls() { ends } else { 1 });
                let buffers = |ends: u32| u64::from(ends * threads.max(if shares { 2 } else { 1 }));
                let whole_pages = |ends, size: Size| Size(buffers(ends) * size.0.next_multiple_of(HUGE_PAGE));
                needs.memory = needs.memory.max(whole_pages(ends, traffic.footprint()));
                if test.huge_pages {
                    // Any rail may have to send to itself, and there is no borrowing these beyond the limit.
                    needs.huge_pages = needs.huge_pages.max(whole_pages(2, traffic.memory()));
                }
            }
            needs.roams |= shares || test.placements.contains(&Placement::FarNuma);
        }
        needs
    }

    fn make_room_for_pattern(&mut self, test: &Test) {
        let Some(pattern) = test.pattern() else { return };
        self.spans_rails |= pattern.spans_rails();
        let memory = match pattern {
            Pattern::Window(window) => {
                let largest = if test.huge_pages { &mut self.huge_window } else { &mut self.window };
                let size = window.size.max(window.from.unwrap_or(window.size));
                *largest = Size(size.0.next_multiple_of(HUGE_PAGE)).max(*largest);
                return;
            }
            Pattern::Ring => return,
            Pattern::ManyToOne(crowd) => u64::from(crowd.origins) * (16 << 10),
            // A slot of the largest message for each peer, or a ring of them for one, and the source.
            Pattern::MultiRail(stream) => {
                10 * stream.sizes.iter().fold(1 << 20, |most, size| size.0.max(most))
            }
            Pattern::Failover(_) => 42 << 20,
        };
        let memory = Size(memory.next_multiple_of(HUGE_PAGE));
        self.memory = self.memory.max(memory);
        if test.huge_pages && pattern.spans_rails() {
            self.huge_pages = self.huge_pages.max(memory);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_need_is_that_of_the_most_demanding_test() {
        let tests = json!([
            {"operation": "Send", "direction": "BothWays", "threads": [1, 2], "messageSize": "8Mi"},
            {"hugePages": true, "placements": ["FarNUMA"]},
            {"window": {"from": "1Gi", "size": "8Gi"}},
            {"failover": {}},
        ]);
        assert_eq!(
            Needs::of(&serde_json::from_value::<Vec<Test>>(tests).unwrap()),
            Needs {
                cores: 4,
                memory: Size(104 << 20),
                huge_pages: Size(4 << 20),
                roams: true,
                window: Size(8 << 30),
                huge_window: Size(0),
                spans_rails: true
            }
        );
    }
}
