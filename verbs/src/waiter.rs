//! Waits for completions by spinning or sleeping, and watches for what would make the wait endless.

use std::{
    thread,
    time::{Duration, Instant},
};

use railkeeper_core::benchmark::{Cause, Fault, Traffic, Wait};

use crate::{control::Control, link::Link, port::Port, queues::Queues, thread::run_delay};

/// The longest that a thread goes without looking at its [`Control`].
pub const TICK: Duration = Duration::from_millis(20);
/// How long to spin for something that should have come at once, before sleeping after all.
const SPIN: Duration = Duration::from_millis(1);
/// Timers are this inexact without anything being wrong.
const SLACK: Duration = Duration::from_millis(2);
/// How often an idle thread looks at its port. That is a firmware command, so a busy one never does.
pub const PORT_CHECK: Duration = Duration::from_millis(200);

/// How to pass the time until something completes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Spin,
    SpinThenSleep,
    Sleep,
}

/// The completion queues that one thread waits on.
pub trait Watched<'port> {
    fn each<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Queues<'port>>
    where
        'port: 'a;
}

impl<'port> Watched<'port> for Queues<'port> {
    fn each<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Self>
    where
        'port: 'a,
    {
        std::iter::once(self)
    }
}

impl<'port> Watched<'port> for [Link<'port>] {
    fn each<'a>(&'a mut self) -> impl Iterator<Item = &'a mut Queues<'port>>
    where
        'port: 'a,
    {
        self.iter_mut().map(|link| &mut link.queues)
    }
}

pub struct Waiter<'a> {
    /// If its going down is to end the wait.
    port: Option<&'a Port>,
    wait: Wait,
    /// The transport reports a dead path sooner. This is for a peer that acknowledges and never answers.
    patience: Duration,
    bells: Vec<libc::pollfd>,
    idle_since: Option<Instant>,
    port_checked: Instant,
    began: Instant,
    run_delay: Option<Duration>,
    /// Time lost while spinning, and time overslept. Unlike the run delay, this includes pauses that the
    /// kernel cannot see, such as those of a hypervisor.
    late: Duration,
}

impl<'a> Waiter<'a> {
    pub fn new(port: Option<&'a Port>, traffic: &Traffic) -> Self {
        // Enough for one message on each queue pair at 1 Mb/s.
        let crawl = Duration::from_micros(8 * traffic.size.0) * traffic.queue_pairs;
        let now = Instant::now();
        Self {
            port,
            wait: traffic.wait,
            patience: Duration::from_secs(30) + crawl,
            bells: Vec::new(),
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
    pub fn until<'port, Q: Watched<'port> + ?Sized>(
        &mut self,
        queues: &mut Q,
        control: &Control,
        manner: Manner,
        mut look: impl FnMut(&mut Q) -> Result<u64, Fault>,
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
    fn spin<Q: ?Sized>(
        &mut self,
        queues: &mut Q,
        limit: Duration,
        look: &mut impl FnMut(&mut Q) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        // A short wait never reads the clock, and a long one seldom. Without a steady TSC that is a system
        // call and a read of a device, during which the thread cannot see its message.
        let (mut clock, mut looks) = (None::<(Instant, Instant)>, 256);
        loop {
            // No pause instruction: the core is ours, and a pause would add up to 50 ns to each latency.
            for _ in 0..looks {
                if let found @ 1.. = look(queues)? {
                    return Ok(found);
                }
            }
            let now = Instant::now();
            let (began, last) = clock.get_or_insert((now, now));
            let gap = now - std::mem::replace(last, now);
            self.late += gap.saturating_sub(SLACK);
            if gap < SLACK / 16 {
                looks *= 4;
            }
            if now - *began >= limit {
                return Ok(0);
            }
        }
    }

    fn sleep<'port, Q: Watched<'port> + ?Sized>(
        &mut self,
        queues: &mut Q,
        look: &mut impl FnMut(&mut Q) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        let mut found = look(queues)?;
        if found == 0 && queues.each().try_fold(false, |any, queue| queue.arm().map(|news| any | news))? {
            // One may have come just before the queue was armed.
            found = look(queues)?;
        }
        if found > 0 {
            return Ok(found);
        }
        let asleep = Instant::now();
        self.bells.clear();
        self.bells.extend(queues.each().map(|queue| queue.bell()));
        // SAFETY: the kernel reads and writes that many entries.
        unsafe {
            libc::poll(self.bells.as_mut_ptr(), self.bells.len() as libc::nfds_t, TICK.as_millis() as i32)
        };
        queues
            .each()
            .zip(&self.bells)
            .filter(|(_, bell)| bell.revents != 0)
            .for_each(|(queue, _)| queue.take_event());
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
        if let Some(port) = self.port
            && self.port_checked.elapsed() >= PORT_CHECK
        {
            self.port_checked = Instant::now();
            port.check_up()?;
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
