//! Deciding which nodes are due for a benchmark, and what each verdict changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, core::DeserializeGuard};
use railkeeper_core::{
    allocation::{NodeReport, RailState},
    benchmark::{Cause, Rails, Span, Test, Verdict},
    inventory::LearntDomain,
};
use railkeeper_crds::{
    RailBenchmark, RailBenchmarkSpec, RailNode, RailPolicy,
    conditions::{self, READY, State, some_of},
    qualification::{OnFailure, QUALIFY_ANNOTATION, Qualification, Standing},
};

use super::record::{Outcome, Record};

/// Marks the benchmarks that policies start. It proves nothing: anyone could set it.
pub const STARTED_BY: &str = "railkeeper.dev/started-by-policy";
/// For each policy.
const RUNS_AT_ONCE: usize = 4;
const NODES_IN_A_RUN: usize = 250;
/// For all policies together. Each node has a worker for each domain, and the operator a connection to each.
const NODES_AT_ONCE: usize = 1000;
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);
/// A verdict is acted on once the workers have gone, and only if its benchmark is still there.
const KEPT_AT_LEAST: Duration = Duration::from_secs(300);
const FIRST_WAIT: Duration = Duration::from_secs(30);
const WAIT_TO_LEARN: Duration = Duration::from_secs(5);
/// While hardware is kept out of service, and otherwise.
const LONGEST_WAITS: [Duration; 2] = [Duration::from_secs(3600), Duration::from_secs(86_400)];
/// A rail that was unstable must hold still for this long.
const STEADY_FOR: Duration = Duration::from_secs(10);

/// A benchmark that this operator started, whose verdict has yet to come.
#[derive(Debug, Clone)]
pub struct Run {
    pub policy: String,
    /// When the first of its nodes became due.
    pub due_since: Timestamp,
    /// By node: its inventory and its request when the run was asked for.
    pub nodes: BTreeMap<String, (String, Option<String>)>,
}

pub struct Seen<'a, 'b> {
    pub policies: Vec<Arc<DeserializeGuard<RailPolicy>>>,
    pub nodes: Vec<&'a RailNode>,
    pub runs: Vec<&'b Run>,
    /// By node: verdicts that are not in its RailNode yet.
    pub outcomes: &'b BTreeMap<String, Outcome>,
}

#[derive(Default)]
pub struct Next<'a> {
    pub records: Vec<(&'a RailNode, Record)>,
    pub benchmarks: Vec<(RailBenchmark, Run)>,
    /// The policies that held back from acting on a fault.
    pub held_back: Vec<RailPolicy>,
    pub wake_at: Option<Timestamp>,
}

pub fn advance<'a>(seen: &Seen<'a, '_>, now: Timestamp) -> Next<'a> {
    let mut governed = BTreeMap::<Option<&str>, Vec<&RailNode>>::new();
    for node in &seen.nodes {
        governed.entry(node.spec.policy.as_deref()).or_default().push(node);
    }
    let mut next = Next::default();
    for (name, nodes) in governed {
        let found = seen.policies.iter().find(|policy| policy.meta().name.as_deref() == name);
        let policy = match found.map(|policy| policy.0.as_ref()) {
            Some(Ok(policy)) if policy.spec.check().is_ok() => Some(policy),
            None if name.is_none() => None,
            // A mistake in a policy must not let its nodes go, nor a watch that has yet to show it.
            _ => continue,
        };
        match policy.and_then(|policy| Some((policy, policy.spec.qualification()?))) {
            Some((policy, rules)) => {
                next.record(policy, &rules, &nodes, seen.outcomes, now);
                next.start(policy, &rules, &nodes, seen, now);
            }
            // Only an administrator or a pass lifts a quarantine, so those stay.
            None => next.change(
                nodes.iter().map(|node| (*node, Record { qualification: None, ..Record::of(&node.spec) })),
            ),
        }
    }
    next.benchmarks.sort_by_key(|(_, run)| run.due_since);
    let mut under_test: usize = seen.runs.iter().map(|run| run.nodes.len()).sum();
    next.benchmarks.retain(|(_, run)| {
        under_test += run.nodes.len();
        under_test <= NODES_AT_ONCE
    });
    next
}

fn standing(node: &RailNode) -> Option<&Standing> {
    node.spec.qualification.as_ref()
}

impl<'a> Next<'a> {
    fn change(&mut self, records: impl Iterator<Item = (&'a RailNode, Record)>) {
        self.records.extend(records.filter(|(node, record)| Record::of(&node.spec) != *record));
    }

    fn record(
        &mut self,
        policy: &RailPolicy,
        rules: &Qualification,
        nodes: &[&'a RailNode],
        outcomes: &BTreeMap<String, Outcome>,
        now: Timestamp,
    ) {
        let outcome = |node: &RailNode| outcomes.get(node.meta().name.as_ref()?);
        let has_failed = |node: &RailNode| match outcome(node).map(|it| it.verdict.verdict) {
            Some(Verdict::Inconclusive) | None => {
                standing(node).is_some_and(|it| it.verdict == Some(Verdict::Failed))
            }
            Some(verdict) => verdict == Verdict::Failed,
        };
        let with_rails =
            nodes.iter().filter(|node| node.status.as_ref().is_some_and(|it| it.report.summary.rails > 0));
        let most = (with_rails.count() * rules.max_failed_percent as usize / 100).max(1);
        let may_act = nodes.iter().filter(|node| has_failed(node)).count() <= most;
        let is_blamed = |node: &&RailNode| {
            outcome(node).is_some_and(|it| it.verdict.lacks_rails || !it.verdict.blamed.is_empty())
        };
        if !may_act && rules.on_failure != OnFailure::Report && nodes.iter().any(is_blamed) {
            self.held_back.push(policy.clone());
        }

        self.change(nodes.iter().map(|node| {
            let mut record = Record::of(&node.spec);
            if let Some(outcome) = outcome(node) {
                record = record.after(outcome, node, rules.on_failure, may_act, now);
            }
            if let Some(standing) = &mut record.qualification {
                standing.held &= rules.new_nodes;
                standing.tainted &= rules.on_failure == OnFailure::Taint;
            }
            (*node, record)
        }));
    }

    fn start(
        &mut self,
        policy: &RailPolicy,
        rules: &Qualification,
        nodes: &[&RailNode],
        seen: &Seen,
        now: Timestamp,
    ) {
        let runs = || seen.runs.iter().filter(|run| policy.meta().name.as_ref() == Some(&run.policy));
        let (calendar, mut due) = (rules.calendar(), Vec::new());
        for node in nodes {
            let name = node.name_any();
            let is_taken =
                seen.outcomes.contains_key(&name) || runs().any(|run| run.nodes.contains_key(&name));
            let status = node.current_status().filter(|status| {
                conditions::find(&status.conditions, READY).is_some_and(|it| it.status == "True")
            });
            let Some(inventory) =
                status.map(|status| inventory(&status.report)).filter(|it| !it.is_empty() && !is_taken)
            else {
                continue;
            };
            let request = node.annotations().get(QUALIFY_ANNOTATION).cloned();
            match due_at(node, &inventory, request.as_ref(), &calendar) {
                Some(at) if at <= now => due.push((at, *node, (inventory, request))),
                at => self.wake_at = self.wake_at.into_iter().chain(at).min(),
            }
        }
        // By name, a fleet that is due faster than it can be tested would never reach its last nodes.
        due.sort_by_key(|(at, ..)| *at);
        due.truncate(NODES_IN_A_RUN);
        if let Some(&(due_since, ..)) = due.first().filter(|_| runs().count() < RUNS_AT_ONCE) {
            let benchmark =
                benchmark(policy, rules, &due.iter().map(|(_, node, _)| *node).collect::<Vec<_>>());
            let nodes = due.into_iter().map(|(_, node, state)| (node.name_any(), state)).collect();
            self.benchmarks.push((benchmark, Run { policy: policy.name_any(), due_since, nodes }));
        }
    }
}

/// A node's ports, each with its expected rate unless it has failed.
fn inventory(report: &NodeReport) -> String {
    let rails = report.rails.iter().filter(|rail| rail.plane.is_some() && rail.state != RailState::Unused);
    let ports = rails.map(|rail| {
        let rate = rail.expected.map_or("up".to_owned(), |rate| rate.0.to_string());
        format!(
            "{}={}",
            rail.physical_port.unwrap_or(rail.id),
            if rail.failure.is_some() { "failed" } else { &rate }
        )
    });
    Vec::from_iter(BTreeSet::from_iter(ports)).join(" ")
}

fn due_at(
    node: &RailNode,
    inventory: &str,
    request: Option<&String>,
    calendar: &impl Fn(Timestamp) -> Option<Timestamp>,
) -> Option<Timestamp> {
    let Some((standing, last)) =
        standing(node).and_then(|standing| Some((standing, standing.time.as_ref()?.0)))
    else {
        return Some(Timestamp::MIN);
    };
    let is_out =
        standing.held || standing.tainted || node.spec.quarantines.iter().any(|it| it.cause.is_some());
    let is_learning = node.spec.contention.learns() && standing.setbacks == 1 && !node.spec.learnt.is_empty();
    let is_unconfirmed = is_learning && node.spec.learnt.iter().any(|it| !LearntDomain::is_confirmed(it));
    let backoff = FIRST_WAIT.saturating_mul(2u32.saturating_pow(standing.setbacks.saturating_sub(1)));
    let waits = [
        (request.is_some() && request != standing.request.as_ref()).then_some(Duration::ZERO),
        // A link that flaps must not keep the node under test.
        (inventory != standing.inventory).then_some(FIRST_WAIT),
        is_unconfirmed.then_some(WAIT_TO_LEARN),
        (standing.setbacks > 0).then_some(backoff.min(LONGEST_WAITS[usize::from(!is_out)])),
    ];
    waits.into_iter().flatten().filter_map(|wait| last.checked_add(wait).ok()).chain(calendar(last)).min()
}

fn benchmark(policy: &RailPolicy, rules: &Qualification, nodes: &[&RailNode]) -> RailBenchmark {
    let mut spec = RailBenchmarkSpec {
        node_names: nodes.iter().map(|node| node.name_any()).collect(),
        ..rules.template.0.clone()
    };
    spec.node_names.sort();
    spec.partners.get_or_insert_with(|| policy.spec.node_selector.clone());
    spec.expire_after = Some(Span(spec.expire_after.map_or(KEPT_FOR, |span| span.0.max(KEPT_AT_LEAST))));
    let mut faults = nodes.iter().filter_map(|node| standing(node)).flat_map(|standing| &standing.faults);
    if faults.any(|fault| fault.cause == Some(Cause::Unstable)) {
        let first = spec.tests.first().cloned().unwrap_or_default();
        spec.tests.resize(spec.tests.len().max(1), Test::default());
        let Test { traffic_class, service_level, gid_index, .. } = first;
        let (rails, duration) = (Some(Rails::Together), Some(Span(STEADY_FOR)));
        spec.tests.push(Test { rails, duration, traffic_class, service_level, gid_index, ..Test::default() });
    }
    let mut benchmark = RailBenchmark::new("", spec);
    let metadata = benchmark.meta_mut();
    (metadata.name, metadata.generate_name) =
        (None, Some(format!("{:.50}", policy.name_any()).trim_end_matches('.').to_owned() + "-"));
    metadata.labels = Some([(STARTED_BY.to_owned(), policy.uid().unwrap_or_default())].into());
    metadata.owner_references = Some(policy.owner_ref(&()).into_iter().collect());
    benchmark
}

/// The conditions of a policy that qualifies its nodes.
pub fn states<'a>(rules: &Qualification, nodes: impl Iterator<Item = &'a RailNode> + Clone) -> [State; 2] {
    let with_rails = nodes.filter(|node| node.status.as_ref().is_none_or(|it| it.report.summary.rails > 0));
    let named = |is: &dyn Fn(&Standing) -> bool| {
        let nodes = with_rails.clone().filter(|node| is(standing(node).unwrap_or(&Standing::default())));
        Some(some_of(nodes.map(ResourceExt::name_any))).filter(|names| !names.is_empty())
    };
    let qualified = match (
        named(&|it| it.verdict == Some(Verdict::Failed)),
        named(&|it| it.verdict != Some(Verdict::Passed)),
    ) {
        (Some(failed), _) => {
            State::new(conditions::QUALIFIED, false, "NodesFailed", format!("{failed} failed"))
        }
        (None, Some(open)) => {
            State::new(conditions::QUALIFIED, None, "NodesPending", format!("{open} have yet to pass"))
        }
        (None, None) => State::new(conditions::QUALIFIED, true, "AllPassed", "every node has passed"),
    };
    let is_spared = |it: &Standing| !it.faults.is_empty() && !it.tainted && it.action == OnFailure::Report;
    let acting = match named(&is_spared).filter(|_| rules.on_failure != OnFailure::Report) {
        Some(spared) => State::new(conditions::ACTING, false, "TooManyFailures", held_back(rules, &spared)),
        None => {
            State::new(conditions::ACTING, true, "Acting", format!("onFailure is {:?}", rules.on_failure))
        }
    };
    [qualified, acting]
}

pub fn held_back(rules: &Qualification, nodes: &str) -> String {
    format!(
        "{nodes} failed, and nothing was done about it: when over {}% of the nodes fail, the fabric or the test is the \
         likelier cause. If they are really at fault, raise qualification.maxFailedPercent",
        rules.max_failed_percent
    )
}

#[cfg(test)]
mod tests;
