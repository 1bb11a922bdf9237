//! Finds what is likely to be holding each rail back. The chart's alert rules use the same thresholds.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Activity, Cause, Kind,
    activity::{WAYS, use_of},
};
use crate::{
    allocation::{PodName, RailState},
    rate::Gbps,
};

/// A rail that has this share of its expected rate is not being held back.
const FULL_RATE: f64 = 0.9;
/// A link that is this full is a bottleneck. Jobs send in bursts, so its average stays under its rate.
const FULL_LINK: f64 = 0.85;
/// Below this share of a link, a rail is not trying to use it.
const IN_USE: f64 = 0.05;
/// The share of an uplink that others must take, to be blamed.
const TAKEN: f64 = 0.1;
/// A rail stands out below this share of what its job's rails usually have.
const BEHIND: f64 = 0.7;
/// A working lossless fabric has the odd pause and mark.
const SIGNALS_A_SECOND: f64 = 100.0;
/// A tick is a few nanoseconds, so this is some percent of the time.
const WAITS_A_SECOND: f64 = 1e7;
const MOST_NAMED: usize = 5;

/// Gives the rails their causes, and puts the outliers first. Each node's rails must be in a run, as
/// [`Activity::between`] left them.
///
/// With a `job`, only its pods' rails are kept, and they are compared with each other. Without one, a rail is
/// compared with its holder's other rails.
pub fn explain(rails: Vec<Activity>, job: Option<&BTreeSet<PodName>>) -> Vec<Activity> {
    let is_shown = |rail: &Activity| job.is_none_or(|job| rail.is_held_by(|pod| job.contains(pod)));
    let team = |rail: &Activity| match job {
        Some(_) => is_shown(rail).then_some(None),
        None => rail.reading.owner().cloned().map(Some),
    };
    let mut teams: BTreeMap<Option<PodName>, Vec<&Activity>> = BTreeMap::new();
    for (team, rail) in
        rails.iter().filter(|rail| is_in_use(rail)).filter_map(|rail| Some((team(rail)?, rail)))
    {
        teams.entry(team).or_default().push(rail);
    }
    let usual: BTreeMap<_, _> = teams.into_iter().map(|(team, rails)| (team, Usual::of(&rails))).collect();

    let domains = rails.chunk_by(|a, b| (&a.node, &a.domain) == (&b.node, &b.domain));
    let causes: Vec<Option<Cause>> = domains
        .flat_map(|domain| domain.iter().map(move |rail| (rail, domain)))
        .map(|(rail, domain)| cause(rail, domain, team(rail).and_then(|team| usual.get(&team))))
        .collect();
    let rails = rails.into_iter().zip(causes).map(|(rail, cause)| Activity { cause, ..rail });
    let mut rails: Vec<Activity> = rails.filter(is_shown).collect();
    rails.sort_by(|a, b| {
        let rank = |rail: &Activity| {
            let kind = rail.cause.as_ref().map(|cause| cause.kind);
            (kind.is_none(), kind, !is_in_use(rail), rail.holders.is_empty())
        };
        // The slowest first, where a rate is more than chatter.
        let pace = |rail: &Activity| rail.share().filter(|share| *share >= IN_USE).unwrap_or(0.0);
        (rank(a).cmp(&rank(b)))
            .then_with(|| pace(a).total_cmp(&pace(b)))
            .then_with(|| (&a.node, a.id).cmp(&(&b.node, b.id)))
    });
    rails
}

/// The medians of a job's rails that are in use.
struct Usual {
    rate: Option<Gbps>,
    expected: Option<Gbps>,
}

impl Usual {
    fn of(rails: &[&Activity]) -> Self {
        let median = |figure: fn(&Activity) -> Option<Gbps>| {
            let mut figures: Vec<Gbps> = rails.iter().filter_map(|rail| figure(rail)).collect();
            figures.sort_by(|a, b| a.0.total_cmp(&b.0));
            figures.get(figures.len() / 2).copied()
        };
        Self { rate: median(Activity::rate), expected: median(|rail| rail.expected) }
    }
}

fn is_in_use(rail: &Activity) -> bool {
    rail.share().is_some_and(|share| share >= IN_USE)
}

fn because(kind: Kind, message: String) -> Option<Cause> {
    Some(Cause { kind, message, neighbours: Vec::new() })
}

fn cause(rail: &Activity, domain: &[Activity], usual: Option<&Usual>) -> Option<Cause> {
    if let Some(cause) = in_the_hardware(rail) {
        return Some(cause);
    }
    if rail.share().is_some_and(|share| share >= FULL_RATE) {
        return usual.and_then(|usual| narrow_link(rail, usual)).or_else(|| shared_rail(rail));
    }
    let on_the_uplink =
        WAYS.into_iter().filter_map(|way| on_the_uplink(rail, domain, way)).min_by_key(|cause| cause.kind);
    // A full uplink makes the host send pauses, and the far end slow down, so it is asked first.
    on_the_uplink.or_else(|| in_the_fabric(rail)).or_else(|| behind(rail, usual?))
}

fn in_the_hardware(rail: &Activity) -> Option<Cause> {
    if rail.state == RailState::Failed {
        return because(Kind::Failed, rail.reading.failure.clone().unwrap_or_default());
    }
    if let Some((name, count)) =
        rail.counted.errors.iter().filter(|(_, count)| **count > 0).max_by_key(|(_, count)| **count)
    {
        return because(
            Kind::LinkErrors,
            format!("its {name} counter rose by {count}: check the cable and its modules"),
        );
    }
    let (rate, best) = rail.reading.rate.zip(rail.reading.best_rate).filter(|(rate, best)| rate < best)?;
    because(
        Kind::SlowPort,
        format!("its port has trained at {rate}, and has had {best}: check the cable and the switch's port"),
    )
}

fn on_the_uplink(rail: &Activity, domain: &[Activity], way: fn(&Activity) -> Option<Gbps>) -> Option<Cause> {
    let taken_by = |rails: &[&Activity]| use_of(rails.iter().copied(), way).unwrap_or(0.0);
    if use_of(domain, way)? < FULL_LINK || taken_by(&[rail]) < IN_USE {
        return None;
    }
    // Chatter does not make a neighbour.
    let others = domain.iter().filter(|other| other.id != rail.id && taken_by(&[other]) >= IN_USE / 5.0);
    let (own, mut foreign): (Vec<_>, Vec<_>) = others.partition(|other| senders(other) == senders(rail));
    let uplink = format!("the {} uplink of {}", rail.uplink?, rail.domain);
    if taken_by(&foreign) >= TAKEN {
        foreign.sort_by(|a, b| taken_by(&[b]).total_cmp(&taken_by(&[a])));
        let named = foreign.iter().map(|other| format!("{} on {}", in_words(&senders(other)), other.rail));
        let neighbours: BTreeSet<&PodName> = foreign.iter().flat_map(|other| senders(other)).collect();
        return Some(Cause {
            kind: Kind::Neighbour,
            message: format!(
                "{:.0}% of {uplink} goes to {}",
                taken_by(&foreign) * 100.0,
                listed(named, ", ")
            ),
            neighbours: neighbours.into_iter().cloned().collect(),
        });
    }
    let names = listed(own.iter().map(|other| other.rail.clone()), ", ");
    because(Kind::OwnRails, format!("it fills {uplink} together with {names}, which has the same holder"))
        .filter(|_| taken_by(&own) >= TAKEN)
}

fn in_the_fabric(rail: &Activity) -> Option<Cause> {
    let counted = &rail.counted;
    let often = |count: Option<u64>, limit| Some(count? as f64 / rail.seconds).filter(|rate| *rate >= limit);
    if let Some(rate) = often(counted.pauses_sent, SIGNALS_A_SECOND) {
        let advice = "the host takes data in too slowly. Run `railkeeper doctor` on the node";
        return because(Kind::SlowHost, format!("it sends {rate:.0} pause frames a second: {advice}"));
    }
    if let Some(count) = counted.retransmissions.filter(|count| *count > 0) {
        let advice = "packets are lost on the path. Check flow control, and the errors at the far end";
        return because(
            Kind::Loss,
            format!("it had to send again, {count} in {:.1} s: {advice}", rail.seconds),
        );
    }
    let signals = [
        (counted.pauses_received, SIGNALS_A_SECOND, "pause frames from the switch"),
        (counted.congestion_notices, SIGNALS_A_SECOND, "congestion notices"),
        (counted.congestion_marks, SIGNALS_A_SECOND, "ECN marks"),
        (counted.send_waits, WAITS_A_SECOND, "ticks of waiting for credit"),
    ];
    let (rate, what) =
        signals.into_iter().find_map(|(count, limit, what)| Some((often(count, limit)?, what)))?;
    because(Kind::Congestion, format!("{rate:.0} {what} a second: the fabric or the far end is congested"))
}

fn narrow_link(rail: &Activity, usual: &Usual) -> Option<Cause> {
    let (own, usual) = rail.expected.zip(usual.expected).filter(|(own, usual)| own.0 < usual.0 * BEHIND)?;
    let advice = "run `railkeeper doctor` on the node";
    because(
        Kind::NarrowLink,
        format!("its port or PCIe link is full at {own}, where the job's others have {usual}: {advice}"),
    )
}

fn shared_rail(rail: &Activity) -> Option<Cause> {
    let pods: BTreeSet<&PodName> = rail.holders.iter().map(|holder| &holder.pod).collect();
    let names = listed(pods.iter().map(ToString::to_string), ", ");
    because(Kind::SharedRail, format!("it is full, and its counters cannot tell its holders apart: {names}"))
        .filter(|_| pods.len() > 1)
}

fn behind(rail: &Activity, usual: &Usual) -> Option<Cause> {
    let (rate, usual) = rail.rate().zip(usual.rate).filter(|(rate, usual)| rate.0 < usual.0 * BEHIND)?;
    if rail.state != RailState::Active {
        return None;
    }
    if rate.0 < usual.0 * IN_USE {
        return because(Kind::Idle, "the job sends on other rails, and not on this one".to_owned());
    }
    let advice = "nothing on this port explains it. Look at its far end, and at the cores that drive it";
    because(Kind::Behind, format!("the job's rails usually carry {usual}: {advice}"))
}

/// The pods that a rail's traffic may be from.
fn senders(rail: &Activity) -> BTreeSet<&PodName> {
    match rail.reading.owner() {
        Some(owner) => [owner].into(),
        None => rail.holders.iter().map(|holder| &holder.pod).collect(),
    }
}

fn in_words(pods: &BTreeSet<&PodName>) -> String {
    match pods.len() {
        0 => "a process that is no known holder".to_owned(),
        _ => format!("pod {}", listed(pods.iter().map(ToString::to_string), " or ")),
    }
}

fn listed(mut names: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let named = names.by_ref().take(MOST_NAMED).collect::<Vec<_>>().join(separator);
    match names.len() {
        0 => named,
        more => format!("{named}{separator}{more} more"),
    }
}
