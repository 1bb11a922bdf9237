//! Finds the rails of a node that contend though the topology shows no shared link.
//!
//! With all of them sending, it leaves out one slowed rail at a time: those that speed up are its group. That is
//! one step for each group, however many rails the hidden link can carry. Two more steps say where the link is.

use super::Inquiry;
use crate::{
    benchmark::{
        Cause, Finding, Flow, Grouping, Length, Measurement, Pair, Purpose, Severity, Site, Step,
        judge::{Judge, PASS, Sign},
    },
    rate::Gbps,
};

/// The least rise in rate that is not noise.
const RELIEF: f64 = 1.05;

/// One node's search.
#[derive(Debug)]
pub struct Search {
    /// One rail from each domain, to one partner.
    step: Step,
    /// What each of its pairs reached alone.
    alone: Vec<f64>,
    /// Whether the partner's own domains could explain it all.
    is_masked: bool,
    /// A second partner's rail for each pair.
    others: Option<Vec<Site>>,
}

/// Where the rails of a group meet.
#[derive(Debug, PartialEq)]
enum Place {
    Here,
    Elsewhere,
    Unknown,
}

struct Group {
    /// Positions in the search's step.
    members: Vec<usize>,
    together: f64,
    place: Place,
}

impl Search {
    /// The search that a planned step calls for.
    pub fn seeded(
        judge: &Judge,
        Measurement { step, flows, .. }: &Measurement,
        signs: &[Sign],
    ) -> Option<Self> {
        let is_quick = judge.test.traffic(step.size).length == Length::UntilPrecise;
        let first = step.pairs.first().filter(|_| step.grouping == Grouping::AcrossDomains && is_quick)?;
        // Both ways, or between a node's own rails, each rail is at both ends and leaving one out proves nothing.
        if step.pairs.iter().any(|pair| pair.to.node == first.from.node) {
            return None;
        }
        let alone =
            flows.iter().map(|flow| Some(judge.alone(step, &[flow])?.0)).collect::<Option<Vec<f64>>>()?;
        let is_masked = signs.iter().all(|sign| sign.finding.cause != Cause::HiddenContention);
        let is_hidden_by_partner = |flow: &Flow| {
            let domain = judge.fleet.domain(&flow.pair.to);
            flows.iter().filter(|other| judge.fleet.domain(&other.pair.to) == domain).count() > 1
        };
        let mut slowed = flows.iter().zip(&alone).filter(|(flow, alone)| flow.gbps.0 < *alone * PASS);
        (!is_masked || slowed.any(|(flow, _)| is_hidden_by_partner(flow))).then(|| Self {
            step: Step { purpose: Purpose::Search, ..step.clone() },
            alone,
            is_masked,
            others: None,
        })
    }

    pub fn node(&self) -> &str {
        &self.step.pairs[0].from.node
    }

    /// The best of one node's seeds, with a second partner if there is one.
    pub fn choose(seeds: Vec<Self>, inquiry: &Inquiry) -> Option<Self> {
        let crosses = |pair: &Pair| inquiry.fleet.crossing(pair).is_some();
        let mut search =
            seeds.into_iter().min_by_key(|seed| (seed.step.pairs.iter().any(crosses), seed.is_masked))?;
        let is_sound =
            |site: &Site| !inquiry.suspects.failed_alone(site) && !inquiry.suspects.is_broken(site);
        let pairs = std::mem::take(&mut search.step.pairs).into_iter().zip(search.alone);
        (search.step.pairs, search.alone) =
            pairs.filter(|(pair, _)| pair.ends().into_iter().all(is_sound)).unzip();

        let pairs = &search.step.pairs;
        let first = pairs.first().filter(|_| pairs.len() > 1)?;
        let seconds = inquiry
            .neighbours(&first.from.node)
            .filter(|node| node.name != first.to.node)
            .filter_map(|node| {
                let beside = |pair: &Pair| {
                    Some(node.site(node.in_plane(inquiry.fleet.rail(&pair.from)?.plane)?)).filter(is_sound)
                };
                pairs.iter().map(beside).collect::<Option<Vec<Site>>>()
            });
        search.others =
            seconds.min_by_key(|sites| crosses(&Pair { from: first.from.clone(), to: sites[0].clone() }));
        (search.others.is_some() || !search.is_masked).then_some(search)
    }

    /// The rates of these pairs together, or the step that would give them.
    fn rates(&self, inquiry: &Inquiry, pairs: Vec<Pair>) -> Result<Vec<f64>, Box<Step>> {
        let step = Step { pairs, ..self.step.clone() };
        let taken = inquiry
            .taken(&step)
            .filter(|it| it.trouble.is_none() && it.flows.iter().all(|flow| flow.swing.is_none()));
        Ok(taken.ok_or(step)?.flows.iter().map(|flow| flow.gbps.0).collect())
    }

    /// The groups, or the next step on the way to them.
    fn follow(&self, inquiry: &Inquiry) -> Result<Vec<Group>, Box<Step>> {
        let pairs = &self.step.pairs;
        let all = self.rates(inquiry, pairs.clone())?;
        let is_slowed = |rail: &usize| all[*rail] < self.alone[*rail] * PASS;
        let mut ungrouped: Vec<usize> = (0..pairs.len()).collect();
        // A bridge may favour one rail so much that only leaving that one out shows anything. Those come last.
        ungrouped.sort_by_key(|rail| !is_slowed(rail));
        let (mut groups, mut pivots) = (Vec::new(), ungrouped.clone().into_iter());
        while ungrouped.iter().any(is_slowed)
            && let Some(pivot) = pivots.find(|pivot| ungrouped.contains(pivot))
        {
            let rest: Vec<usize> = (0..pairs.len()).filter(|rail| *rail != pivot).collect();
            let rates = match rest[..] {
                [only] => vec![self.alone[only]],
                _ => self.rates(inquiry, rest.iter().map(|rail| pairs[*rail].clone()).collect())?,
            };
            let rises = rest.into_iter().zip(rates).map(|(rail, rate)| (rail, rate / all[rail]));
            let rises: Vec<_> =
                rises.filter(|(rail, _)| ungrouped.contains(rail) && is_slowed(rail)).collect();
            let least = rises.iter().map(|(_, rise)| 1.0 + (rise - 1.0) / 3.0).fold(RELIEF, f64::max);
            let mut members: Vec<usize> =
                rises.into_iter().filter(|(_, rise)| *rise > least).map(|(rail, _)| rail).collect();
            if !members.is_empty() {
                members.push(pivot);
                members.sort_unstable();
                ungrouped.retain(|rail| !members.contains(rail));
                let together = members.iter().map(|rail| all[*rail]).sum();
                groups.push(Group { place: self.locate(inquiry, &members)?, members, together });
            }
        }
        Ok(groups)
    }

    /// If a group still contends when half of it sends to another partner, the link is not at the first. If that
    /// stops when another node sends that half, it is not one that those planes share in the fabric either.
    fn locate(&self, inquiry: &Inquiry, members: &[usize]) -> Result<Place, Box<Step>> {
        let Some(others) = &self.others else { return Ok(Place::Unknown) };
        let (pairs, (kept, moved)) = (&self.step.pairs, members.split_at(members.len() / 2));
        let with = |sender: fn(&Pair) -> &Site| -> Vec<Pair> {
            let moved = moved
                .iter()
                .map(|rail| Pair { from: sender(&pairs[*rail]).clone(), to: others[*rail].clone() });
            kept.iter().map(|rail| pairs[*rail].clone()).chain(moved).collect()
        };
        let (fanned_out, alone) = (with(|pair| &pair.from), self.total_alone(members));
        let leaves: Vec<_> = fanned_out.iter().map(|pair| inquiry.fleet.leaves(pair)).collect();
        let split: f64 = self.rates(inquiry, fanned_out)?.iter().sum();
        if split >= alone * PASS
            || self.rates(inquiry, with(|pair| &pair.to))?.iter().sum::<f64>() < split * RELIEF
        {
            return Ok(Place::Elsewhere);
        }
        // The uplink of the node's own switch would look the same, and would take in all of its rails.
        let rails = inquiry.fleet.node(self.node()).map_or(0, |node| node.available().count());
        Ok(match leaves.into_iter().collect::<Option<Vec<_>>>() {
            _ if members.len() < pairs.len() => Place::Here,
            Some(leaves) if leaves.iter().all(|[from, to]| from != to) => Place::Elsewhere,
            None if rails > 2 => Place::Unknown,
            _ => Place::Here,
        })
    }

    fn total_alone(&self, members: &[usize]) -> f64 {
        members.iter().map(|rail| self.alone[*rail]).sum()
    }

    fn finding(&self, inquiry: &Inquiry, Group { members, together, place }: Group) -> Option<Finding> {
        let sites = || members.iter().map(|rail| &self.step.pairs[*rail].from);
        let (advice, peer) = match place {
            Place::Elsewhere => return None,
            Place::Unknown if self.is_masked => return None,
            Place::Unknown => (
                "at either end or in the fabric. Test with a third node, and give spec.fabric, to find where",
                Some(self.step.pairs[0].to.node.clone()),
            ),
            Place::Here => (
                "on this node, since other partners make no difference. Set contention.learn in its RailPolicy, or \
                 list them in contention.domains",
                None,
            ),
        };
        let rails: Vec<&str> = sites().map(|site| site.rail.as_str()).collect();
        let message = format!(
            "{} {} add up to {} alone, and reach {} together. They share a link that the topology does not show, {advice}",
            self.node(),
            rails.join(" and "),
            Gbps(self.total_alone(&members)),
            Gbps(together)
        );
        let is_rated =
            sites().all(|site| inquiry.fleet.rail(site).is_some_and(|rail| rail.expected.is_some()));
        let severity = if is_rated { Severity::Failure } else { Severity::Warning };
        Some(Finding { peer, ..Finding::new(severity, Cause::HiddenContention, message).at(sites()) })
    }
}

pub fn wanted(inquiry: &Inquiry) -> Vec<Step> {
    inquiry.searches.iter().filter_map(|search| Some(*search.follow(inquiry).err()?)).collect()
}

pub fn findings(inquiry: &Inquiry) -> Vec<Finding> {
    let groups = |search: &Search| -> Vec<Finding> {
        search
            .follow(inquiry)
            .into_iter()
            .flatten()
            .filter_map(|group| search.finding(inquiry, group))
            .collect()
    };
    inquiry.searches.iter().flat_map(groups).collect()
}
