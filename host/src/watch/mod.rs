//! Says when a machine is worth reading again. A hint carries no facts: the rescan is the truth.

mod netlink;
mod survey;

use std::{collections::VecDeque, io, path::PathBuf, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use self::{netlink::Listener, survey::Survey};
use crate::{Error, sysfs::status};

/// A port's state can lag its netdev's event, so each event is repeated after these delays.
const ECHOES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// A driver that loads sends a burst of uevents, and one hint follows when they pause for this long.
const QUIET: Duration = Duration::from_millis(100);

/// Creating many VFs gives no such pause for minutes.
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// For ports that give no link event. Only an open verbs device would hear of their changes, and
/// each read of a state is a firmware command.
const POLL_STATES: Duration = Duration::from_secs(1);

const POLL_COUNTERS: Duration = Duration::from_secs(15);

/// What may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// A port's state, rate or counters: [`refresh`](crate::refresh) is enough.
    Ports,
    /// Which devices there are: [`scan`](crate::scan) again.
    Devices,
}

/// Watches this machine. Call it inside a tokio runtime, in the host's network namespace, and
/// before the first scan, so that nothing falls between the two.
///
/// The stream ends only if one of the kernel's sockets fails.
pub fn watch() -> Result<impl Stream<Item = Hint> + Send + Unpin, Error> {
    let hints = stream::unfold(Watcher::new("/".into())?, async |mut watcher| {
        Some((watcher.next().await.ok()?, watcher))
    });
    Ok(hints.fuse().boxed())
}

struct Watcher {
    root: PathBuf,
    links: Listener,
    uevents: Listener,
    survey: Survey,
    echoes: VecDeque<Instant>,
    /// When the present burst of uevents began, and when its last one came.
    burst: Option<(Instant, Instant)>,
    states_due: Instant,
    counters_due: Instant,
}

impl Watcher {
    fn new(root: PathBuf) -> Result<Self, Error> {
        let now = Instant::now();
        Ok(Self {
            links: Listener::links()?,
            uevents: Listener::uevents()?,
            survey: Survey::of(&root),
            root,
            echoes: VecDeque::new(),
            burst: None,
            states_due: now + POLL_STATES,
            counters_due: now + POLL_COUNTERS,
        })
    }

    /// Reads of sysfs go to another thread, because they block for as long as firmware hangs.
    async fn next(&mut self) -> io::Result<Hint> {
        loop {
            let burst_ends = self.burst.map(|(first, last)| (last + QUIET).min(first + LONGEST_BURST));
            tokio::select! {
                heard = self.links.wait(|message| netlink::is_about(&self.survey.interfaces, message)) => {
                    heard?;
                    self.echoes = ECHOES.map(|delay| Instant::now() + delay).into();
                    return Ok(Hint::Ports);
                }
                heard = self.uevents.wait(netlink::changes_devices) => {
                    heard?;
                    let now = Instant::now();
                    self.burst = Some((self.burst.map_or(now, |(first, _)| first), now));
                }
                () = until(burst_ends) => {
                    self.burst = None;
                    let root = self.root.clone();
                    self.survey = spawn_blocking(move || Survey::of(&root)).await?;
                    return Ok(Hint::Devices);
                }
                () = until(self.echoes.front().copied()) => {
                    self.echoes.pop_front();
                    return Ok(Hint::Ports);
                }
                () = sleep_until(self.states_due), if !self.survey.polled.is_empty() => {
                    let ports = self.survey.polled.clone();
                    let states: Vec<_> = spawn_blocking(move || ports.iter().map(status::state).collect()).await?;
                    self.states_due = Instant::now() + POLL_STATES;
                    if states != self.survey.states {
                        self.survey.states = states;
                        return Ok(Hint::Ports);
                    }
                }
                () = sleep_until(self.counters_due), if self.survey.has_counters => {
                    self.counters_due = Instant::now() + POLL_COUNTERS;
                    return Ok(Hint::Ports);
                }
            }
        }
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[tokio::test]
    async fn an_infiniband_port_without_a_netdev_is_polled() {
        let root = tempfile::tempdir().unwrap();
        let device = root.path().join("sys/devices/pci0000:40/0000:43:00.0/infiniband/mlx5_0");
        fs::create_dir_all(device.join("ports/1")).unwrap();
        fs::create_dir_all(root.path().join("sys/class/infiniband")).unwrap();
        symlink(&device, root.path().join("sys/class/infiniband/mlx5_0")).unwrap();
        fs::write(device.join("ports/1/state"), "4: ACTIVE\n").unwrap();
        let mut watcher = Watcher::new(root.path().to_owned()).unwrap();

        fs::write(device.join("ports/1/state"), "1: DOWN\n").unwrap();
        let hint = tokio::time::timeout(POLL_STATES * 10, watcher.next()).await;
        assert_eq!(hint.unwrap().unwrap(), Hint::Ports);
    }
}
