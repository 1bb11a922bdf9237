//! One benchmark runs on a node at a time. Each takes all its nodes at once, in order of arrival, so none
//! can deadlock or starve.

use std::collections::BTreeSet;

use tokio::sync::watch;

#[derive(Default)]
pub struct Turns(watch::Sender<Vec<Ticket>>);

struct Ticket {
    number: u64,
    benchmark: String,
    nodes: BTreeSet<String>,
}

/// A place in the queue, which is given up when it is dropped.
pub struct Turn<'a> {
    turns: &'a Turns,
    number: u64,
    queue: watch::Receiver<Vec<Ticket>>,
}

impl Turns {
    pub fn join(&self, benchmark: String, nodes: BTreeSet<String>) -> Turn<'_> {
        let mut number = 0;
        self.0.send_modify(|queue| {
            number = queue.last().map_or(0, |last| last.number + 1);
            queue.push(Ticket { number, benchmark, nodes });
        });
        Turn { turns: self, number, queue: self.0.subscribe() }
    }
}

impl Turn<'_> {
    /// An earlier benchmark that wants one of the same nodes.
    pub fn blocker(&mut self) -> Option<String> {
        let queue = self.queue.borrow_and_update();
        let place = queue.iter().position(|ticket| ticket.number == self.number)?;
        let earlier = queue[..place].iter().find(|earlier| !earlier.nodes.is_disjoint(&queue[place].nodes));
        earlier.map(|ticket| ticket.benchmark.clone())
    }

    pub async fn changed(&mut self) {
        // The sender is borrowed for as long as this lives.
        let _ = self.queue.changed().await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.0.send_modify(|queue| queue.retain(|ticket| ticket.number != self.number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_benchmark_waits_only_for_earlier_ones_that_share_a_node() {
        let turns = Turns::default();
        let join = |name: &str, nodes: &[&str]| {
            turns.join(name.into(), nodes.iter().map(|node| (*node).into()).collect())
        };
        let (first, mut wide, mut small, mut apart) =
            (join("first", &["a"]), join("wide", &["a", "b"]), join("small", &["b"]), join("apart", &["c"]));
        assert_eq!(
            [wide.blocker(), small.blocker(), apart.blocker()],
            [Some("first".into()), Some("wide".into()), None]
        );
        drop(first);
        assert_eq!(wide.blocker(), None);
    }
}
