//! What the two ends of a flow must agree on before they can connect.

use std::{net::Ipv6Addr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Cause, Fault, InvalidTest, Measure, Operation, Size, Test, Wait,
    patterns::{Window, window::Regions},
};

/// One polling thread's traffic: a [`Test`] at one size, with no choice left open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub operation: Operation,
    pub measure: Measure,
    pub size: Size,
    pub queue_pairs: u32,
    pub depth: u32,
    pub mtu: Option<u32>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub gid_index: Option<u8>,
    pub huge_pages: bool,
    pub wait: Wait,
    pub length: Length,
    /// A second look at a doubtful figure, which takes more time over it.
    pub retest: bool,
    /// Other flows run at the same time, and all are measured over one window.
    pub in_company: bool,
    /// The target registers this much more, and the messages are spread across it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Size>,
}

/// When a measurement ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Length {
    UntilPrecise,
    Time(Duration),
    /// On each queue pair.
    Messages(u32),
}

/// Which end of a flow a thread is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Posts the operations, and times them.
    Initiator,
    Target,
}

impl Traffic {
    /// Beyond this, queue pairs share the places where their messages land.
    const MOST_LANDING_BYTES: u64 = 32 << 20;

    /// Refuses traffic that no valid test gives. A worker does not take its coordinator's word for that.
    pub fn check(&self) -> Result<(), InvalidTest> {
        let as_a_test = Test {
            measure: Measure::MessageRate,
            message_size: Some(self.size),
            queue_pairs: Some(self.queue_pairs),
            depth: Some(self.depth),
            mtu: self.mtu,
            service_level: Some(self.service_level),
            iterations: if let Length::Messages(count) = self.length { Some(count) } else { None },
            ..Test::default()
        };
        as_a_test.check()?;
        if let Some(size) = self.window {
            let Self { operation, measure, .. } = *self;
            Test { operation, measure, window: Some(Window { size, from: None }), ..Test::default() }
                .check()?;
            if size.0 < 2 * self.stride() {
                return Err(InvalidTest("a window holds two messages or more"));
            }
        }
        if self.operation.is_atomic() && self.size != Size(8) {
            return Err(InvalidTest("atomics are always 8 bytes"));
        }
        if self.measure == Measure::Latency && self.queue_pairs != 1 {
            return Err(InvalidTest("latency uses one queue pair"));
        }
        Ok(())
    }

    /// The number of messages that each queue pair sends in all, if that is fixed. They are then timed from
    /// the first post to the last completion, as perftest does. In company a count is only a least number:
    /// a flow that stopped early would leave the others more than their share.
    pub fn exact_count(&self) -> Option<u64> {
        match self.length {
            Length::Messages(count) if self.measure != Measure::Latency && !self.in_company => {
                Some(count.into())
            }
            _ => None,
        }
    }

    /// Whether the target answers each message with one of its own.
    pub fn is_echoed(&self) -> bool {
        self.measure == Measure::Latency && matches!(self.operation, Operation::Write | Operation::Send)
    }

    /// Whether the target's CPU takes part. Otherwise its NIC does all the work.
    pub fn target_polls(&self) -> bool {
        self.is_echoed() || self.operation == Operation::Send
    }

    /// The distance between messages in a buffer. Each starts on a page of its own, because a NIC
    /// serialises accesses to one cache line and is slower across a page boundary.
    pub fn stride(&self) -> u64 {
        self.size.0.max(1).next_multiple_of(4096)
    }

    /// How many places messages land in: one for each queue pair, so that each is checked, unless that
    /// takes too much memory.
    pub fn landing_slots(&self) -> u64 {
        u64::from(self.queue_pairs).min(Self::MOST_LANDING_BYTES / self.stride()).max(1)
    }

    /// What each end registers: one message to send from, then the landing slots. At most 40 MiB.
    pub fn memory(&self) -> Size {
        Size((1 + self.landing_slots()) * self.stride())
    }

    /// What each end may take in all: its buffer, and a generous 256 bytes for each entry of its queues.
    pub fn footprint(&self) -> Size {
        Size(self.memory().0 + 256 * u64::from(self.queue_pairs) * (u64::from(self.depth) + 1024))
    }

    /// The MTU to connect two ports with.
    pub fn path_mtu(&self, here: u32, there: u32) -> Result<u32, Fault> {
        match self.mtu {
            Some(wanted) if wanted > here.min(there) => Err(Fault::new(
                Cause::MtuMismatch,
                format!(
                    "the test asks for an MTU of {wanted}, but this port's is {here} and its partner's is \
                     {there}. Raise the ports' MTU, or leave the test's out"
                ),
            )),
            wanted => Ok(wanted.unwrap_or(here.min(there))),
        }
    }
}

/// Where one end of a flow can be reached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    /// Only InfiniBand has these.
    pub lid: Option<u16>,
    pub gid: Ipv6Addr,
    pub active_mtu: u32,
    pub queue_pairs: Vec<u32>,
    pub first_psn: u32,
    /// How many reads and atomics it can serve at once on a queue pair.
    pub responder_resources: u8,
    pub buffer: u64,
    pub rkey: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Regions>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_test_registers_40_mib() {
        let test = Test { queue_pairs: Some(256), ..Test::default() };
        assert_eq!(test.traffic(Size::LARGEST_MESSAGE).memory(), Size(40 << 20));
    }

    #[test]
    fn unequal_ports_use_the_smaller_mtu_unless_the_test_asks_for_more() {
        let traffic = |mtu| Test { mtu, ..Test::default() }.traffic(Size(1));
        assert_eq!(traffic(None).path_mtu(4096, 1024), Ok(1024));
        assert_eq!(traffic(Some(512)).path_mtu(4096, 1024), Ok(512));
        assert_eq!(traffic(Some(4096)).path_mtu(4096, 1024).unwrap_err().cause, Cause::MtuMismatch);
    }

    #[test]
    fn traffic_that_no_test_could_give_is_refused() {
        let valid = Test::default().traffic(Size(64));
        assert_eq!(valid.check(), Ok(()));
        assert!(Traffic { size: Size(u64::MAX), ..valid.clone() }.check().is_err());
        assert!(Traffic { depth: 0, ..valid.clone() }.check().is_err());
        assert!(Traffic { operation: Operation::FetchAdd, ..valid }.check().is_err());
    }
}
