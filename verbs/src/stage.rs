//! Runs one thread of a step, whatever its part.

use std::time::Instant;

use railkeeper_core::benchmark::{
    Address, Fault, Outcome, Role, Traffic,
    pace::Phase,
    patterns::{Part, Tally, lap::Lap},
};

use crate::{
    control::Control, endpoint::Endpoint, link::Link, many_to_one, multi_rail, port::Port, stream::Announce,
};

/// What a thread is to do, and how it talks to its worker.
pub struct Stage<'a> {
    /// One for each link.
    pub ports: &'a [&'a Port],
    /// Those that talk to each other must have the same traffic and seed.
    pub traffic: &'a Traffic,
    pub role: Role,
    pub seed: u64,
    pub control: &'a Control,
    /// Gives the address of each link, and gets that of its peer, or nothing if the step is off.
    pub meet: &'a mut dyn FnMut(Vec<Address>) -> Option<Vec<Address>>,
    pub announce: Announce<'a>,
}

/// A fault, and the link on which it showed.
#[derive(Debug, Clone)]
pub struct Broken(pub usize, pub Fault);

impl From<Fault> for Broken {
    fn from(fault: Fault) -> Self {
        Self(0, fault)
    }
}

impl Stage<'_> {
    /// Plays a part, or with none one end of a flow, until the control says to end. The traffic and the
    /// part must have passed their checks.
    ///
    /// It announces [`Phase::Connected`], and an initiator then waits to be allowed further. The outcome
    /// does not know the thread's CPU, and is empty after an abort.
    pub fn play(mut self, part: Option<&Part>) -> Result<Outcome, Broken> {
        let tally = match part {
            Some(Part::Origins(mix)) => many_to_one::originate(&mut self, mix)?.map(Tally::Origins),
            Some(Part::Host(origins)) => many_to_one::host(&mut self, origins)?.map(Tally::Host),
            Some(Part::Stream(stream)) => multi_rail::run(&mut self, stream)?.map(Tally::Stream),
            None => {
                let endpoint = Endpoint::open(self.ports[0], self.traffic.clone(), self.role, self.seed)?;
                return match (self.meet)(vec![endpoint.address().clone()]).as_deref() {
                    Some([peer]) => Ok(endpoint.run(peer, self.control, self.announce)?),
                    _ => Ok(Outcome::default()),
                };
            }
        };
        Ok(Outcome { tally: tally.map(Box::new), ..Outcome::default() })
    }

    /// Connects each link to its peer, and gives their addresses unless the step is off.
    pub(crate) fn connect(&mut self, links: &[Link]) -> Result<Option<Vec<Address>>, Broken> {
        let peers = (self.meet)(links.iter().map(|link| link.address.clone()).collect());
        let Some(peers) = peers.filter(|peers| peers.len() == links.len()) else { return Ok(None) };
        for (index, (link, peer)) in links.iter().zip(&peers).enumerate() {
            link.connect(self.traffic, peer).map_err(|fault| Broken(index, fault))?;
        }
        (self.announce)(Phase::Connected, 0);
        Ok(Some(peers))
    }
}

/// A part's time and its [`Lap`], which both begin when it is allowed to send.
pub(crate) struct Clock {
    began: Option<Instant>,
    pub lap: Lap,
    until: Phase,
}

impl Clock {
    pub fn new(traffic: &Traffic) -> Self {
        Self { began: None, lap: Lap::new(traffic.length), until: Phase::Connected }
    }

    /// The seconds since it began, if it has.
    pub fn read(&mut self, control: &Control) -> Option<f64> {
        self.until = control.permit().until;
        (self.until > Phase::Connected)
            .then(|| self.began.get_or_insert_with(Instant::now).elapsed().as_secs_f64())
    }

    pub fn advance(&mut self, now: f64, is_drained: bool, announce: Announce) {
        if let Some(phase) = self.lap.advance(now, self.until, is_drained) {
            announce(phase, 0);
        }
    }

    pub fn is_over(&self) -> bool {
        self.lap.is_over(self.until)
    }
}
