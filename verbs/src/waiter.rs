//! Waits for completions by spinning or sleeping, and watches for what would make the wait endless.

use std::{
    thread,
    time::{Duration, Instant},
};

use railkeeper_core::benchmark::{Cause, Fault, Traffic, Wait};

use crate::{control::Control, port::Port, queues::Queues, thread::run_delay};

/// The longest that a thread goes without looking at its [`Control`].
pub const TICK: Duration = Duration::from_millis(20);
/// How long to spin for something that should have come at once, before sleeping after all.
const SPIN: Duration = Duration::from_millis(1);
/// Timers are this inexact without anything being wrong.
const SLACK: Duration = Duration::from_millis(2);
/// How often an idle thread looks at its port. That is a firmware command, so a busy one never does.
const PORT_CHECK: Duration = Duration::from_millis(200);

/// How to pass the time until something completes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Spin,
    SpinThenSleep,
    Sleep,
}

pub struct Waiter<'a> {
    port: &'a Port,
    wait: Wait,
    /// The transport reports a dead path sooner. This is for a peer that acknowledges and never answers.
    patience: Duration,
    armed: bool,
    idle_since: Option<Instant>,
    port_checked: Instant,
    began: Instant,
    run_delay: Option<Duration>,
    /// Time lost while spinning, and time overslept. Unlike the run delay, this includes pauses that the
    /// kernel cannot see, such as those of a hypervisor.
    late: Duration,
}

impl<'a> Waiter<'a> {
    pub fn new(port: &'a Port, traffic: &Traffic) -> Self {
        // Enough for one message on each queue pair at 1 Mb/s.
        let crawl = Duration::from_micros(8 * traffic.size.0) * traffic.queue_pairs;
        let now = Instant::now();
        Self {
            port,
            wait: traffic.wait,
            patience: Duration::from_secs(30) + crawl,
            armed: false,
            idle_since: None,
            port_checked: now,
            began: now,
            run_delay: run_delay(),
            late: Duration::ZERO,
        }
    }

    /// What the test asks for, or else what suits the rail.
    #[inline]
    pub fn manner(&self, may_sleep: bool) -> Manner {
        match self.wait {
            Wait::Poll => Manner::Spin,
            Wait::Auto if !may_sleep => Manner::SpinThenSleep,
            Wait::Auto | Wait::Events => Manner::Sleep,
        }
    }

    /// Calls `look` until it counts something. Gives 0 if the control says to end first.
    #[inline]
    pub fn until(
        &mut self,
        queues: &mut Queues,
        control: &Control,
        manner: Manner,
        mut look: impl FnMut(&mut Queues) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        self.idle_since = None;
        loop {
            let found = match manner {
                Manner::Spin => self.spin(queues, TICK, &mut look)?,
                Manner::SpinThenSleep if self.idle_since.is_none() => self.spin(queues, SPIN, &mut look)?,
                _ => self.sleep(queues, &mut look)?,
            };
            if found > 0 || control.is_ending() {
                return Ok(found);
            }
            let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle >= PORT_CHECK {
                self.check_port()?;
            }
            if idle >= self.patience {
                return Err(Fault::new(
                    Cause::Unreachable,
                    format!("nothing has completed for {} s", idle.as_secs()),
                ));
            }
        }
    }

    #[inline]
    fn spin(
        &mut self,
        queues: &mut Queues,
        limit: Duration,
        look: &mut impl FnMut(&mut Queues) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        // A short wait never reads the clock.
        let mut clock: Option<(Instant, Instant)> = None;
        loop {
            // No pause instruction: the core is ours, and a pause would add up to 50 ns to each latency.
            for _ in 0..256 {
                if let found @ 1.. = look(queues)? {
                    return Ok(found);
                }
            }
            let now = Instant::now();
            let (began, last) = clock.get_or_insert((now, now));
            self.late += (now - std::mem::replace(last, now)).saturating_sub(SLACK);
            if now - *began >= limit {
                return Ok(0);
            }
        }
    }

    fn sleep(
        &mut self,
        queues: &mut Queues,
        look: &mut impl FnMut(&mut Queues) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        let mut found = look(queues)?;
        if found == 0 && !self.armed {
            queues.arm()?;
            self.armed = true;
            // One may have come just before the queue was armed.
            found = look(queues)?;
        }
        if found > 0 {
            return Ok(found);
        }
        let asleep = Instant::now();
        self.armed = !queues.sleep(TICK);
        self.late += asleep.elapsed().saturating_sub(TICK + SLACK);
        look(queues)
    }

    /// Sleeps without a thought for completions, until the time is up or the thread is unparked.
    pub fn nap(&mut self, time: Duration) -> Result<(), Fault> {
        let asleep = Instant::now();
        thread::park_timeout(time);
        self.late += asleep.elapsed().saturating_sub(time + SLACK);
        self.check_port()
    }

    fn check_port(&mut self) -> Result<(), Fault> {
        if self.port_checked.elapsed() >= PORT_CHECK {
            self.port_checked = Instant::now();
            self.port.check_up()?;
        }
        Ok(())
    }

    /// For a thread that waits for its peer to begin, which may take any time.
    pub fn be_patient(&mut self) {
        self.patience = Duration::MAX;
    }

    /// The time since this was made, and how much of it the thread was kept off the CPU.
    pub fn times(&self) -> (Duration, Duration) {
        let queued = run_delay().zip(self.run_delay).map(|(now, then)| now.saturating_sub(then));
        (self.began.elapsed(), self.late.max(queued.unwrap_or_default()))
    }
}
