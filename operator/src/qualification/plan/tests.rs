//! A policy and its nodes, from one verdict to the next.

use railkeeper_core::{
    allocation::{Allocator, Layout},
    benchmark::{Finding, NodeVerdict, Severity},
    ids::RailId,
    machine::builder::{inventory, lab, rail},
    planes::planes,
};
use serde_json::{Value, from_value, json};

use super::*;

const RAILS: [&str; 4] = ["43:00.0", "44:00.0", "83:00.0", "84:00.0"];

struct Cluster {
    policy: RailPolicy,
    nodes: Vec<RailNode>,
    now: Timestamp,
}

impl Cluster {
    fn new(spec: Value, count: usize) -> Self {
        let policy: RailPolicy =
            from_value(json!({"metadata": {"name": "p", "uid": "u"}, "spec": spec})).unwrap();
        let layout = Layout::new(inventory(&lab()), &policy.spec.pools);
        let planes = planes(&layout.selected, &layout.inventory, &Default::default());
        let mut status = json!(NodeReport::of(&Allocator { layout, ..Allocator::default() }, &planes));
        status["conditions"] = json!(conditions::stamp(
            [State::new(READY, true, "Serving", "")],
            &[],
            None,
            Timestamp::UNIX_EPOCH
        ));
        let node = |number| {
            from_value(
                json!({"metadata": {"name": format!("n{number}")}, "spec": policy.node_spec(), "status": status}),
            )
        };
        Self {
            nodes: (0..count).map(|number| node(number).unwrap()).collect(),
            policy,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Carries out one pass, and gives the benchmark that it starts.
    fn pass(&mut self, outcomes: &BTreeMap<String, Outcome>) -> Option<(RailBenchmark, Run)> {
        let policies = vec![Arc::new(DeserializeGuard(Ok(self.policy.clone())))];
        let mut next =
            advance(&Seen { policies, nodes: self.nodes.iter().collect(), runs: vec![], outcomes }, self.now);
        let started = next.benchmarks.pop();
        let mut records: BTreeMap<_, _> =
            next.records.into_iter().map(|(node, record)| (node.name_any(), record)).collect();
        for node in &mut self.nodes {
            records.remove(&node.name_any()).into_iter().for_each(|record| record.put_into(&mut node.spec));
        }
        started
    }

    fn due_after(&mut self, seconds: u64) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.pass(&BTreeMap::new()).map_or(Vec::new(), |(benchmark, _)| benchmark.spec.node_names)
    }

    /// Waits for the next run, in which the first nodes get these verdicts and the rest pass.
    fn run(&mut self, verdicts: &[NodeVerdict]) {
        self.now += Duration::from_secs(86_400);
        let (_, run) = self.pass(&BTreeMap::new()).expect("no node is due");
        let mut verdicts = verdicts.iter().cloned();
        let outcome = |(node, (inventory, request))| {
            (
                node,
                Outcome {
                    benchmark: "b".into(),
                    rates: BTreeMap::new(),
                    verdict: verdicts.next().unwrap_or_else(|| passed(&RAILS)),
                    inventory,
                    request,
                },
            )
        };
        self.pass(&run.nodes.into_iter().map(outcome).collect());
    }

    fn standing(&mut self) -> &mut Standing {
        self.nodes[0].spec.qualification.get_or_insert_default()
    }

    fn quarantined(&self) -> Vec<RailId> {
        self.nodes.iter().flat_map(|node| &node.spec.quarantines).map(|it| it.rail).collect()
    }
}

fn passed(rails: &[&str]) -> NodeVerdict {
    let passed = rails.iter().map(|pci| rail(pci)).collect();
    NodeVerdict {
        verdict: Verdict::Passed,
        passed,
        is_whole: rails.len() == 4,
        ..NodeVerdict::inconclusive("fine".into())
    }
}

fn failed(cause: Cause) -> NodeVerdict {
    let blamed = [(rail(RAILS[0]), Finding::new(Severity::Failure, cause, "slow"))].into();
    NodeVerdict { verdict: Verdict::Failed, blamed, failed: [rail(RAILS[0])].into(), ..passed(&RAILS[1..]) }
}

#[test]
fn a_node_that_has_passed_is_left_alone_until_its_rails_change_or_it_is_asked_for_or_scheduled() {
    let mut cluster = Cluster::new(json!({"qualification": {"schedule": "0 3 * * 0"}}), 3);
    cluster.run(&[]);
    assert_eq!(cluster.due_after(3600), [""; 0]);
    cluster.nodes[1].status.as_mut().unwrap().report.rails.pop();
    cluster.nodes[2].annotations_mut().insert(QUALIFY_ANNOTATION.into(), "again".into());
    assert_eq!(cluster.due_after(0), ["n1", "n2"]);
    // The run was on a Friday at midnight.
    assert_eq!([cluster.due_after(50 * 3600 - 1).len(), cluster.due_after(1).len()], [2, 3]);
    assert_eq!(Cluster::new(json!({}), 3).due_after(0), [""; 0]);
}

#[test]
fn the_nodes_that_have_waited_longest_go_first() {
    let mut cluster = Cluster::new(json!({"qualification": {"schedule": "* * * * *"}}), 2 * NODES_IN_A_RUN);
    cluster.run(&[]);
    cluster.run(&[]);
    assert!(cluster.nodes.iter().all(|node| standing(node).is_some()));
}

#[test]
fn all_policies_together_test_only_so_many_nodes() {
    let cluster = Cluster::new(json!({"qualification": {}}), 2);
    let starts_beside = |count: usize| {
        let nodes = (0..count).map(|number| (format!("other-{number}"), Default::default())).collect();
        let other = Run { policy: "other".into(), due_since: cluster.now, nodes };
        let policies = vec![Arc::new(DeserializeGuard(Ok(cluster.policy.clone())))];
        let (nodes, outcomes) = (cluster.nodes.iter().collect(), &BTreeMap::new());
        advance(&Seen { policies, nodes, runs: vec![&other], outcomes }, cluster.now).benchmarks.len()
    };
    assert_eq!([starts_beside(NODES_AT_ONCE - 2), starts_beside(NODES_AT_ONCE - 1)], [1, 0]);
}

#[test]
fn a_run_does_not_expire_before_its_verdict_is_acted_on() {
    let mut cluster = Cluster::new(json!({"qualification": {"template": {"expireAfter": "30s"}}}), 1);
    assert_eq!(cluster.pass(&BTreeMap::new()).unwrap().0.spec.expire_after, Some(Span(KEPT_AT_LEAST)));
}

#[test]
fn a_template_that_chooses_nodes_is_refused() {
    for template in [json!({"nodeNames": ["n0"]}), json!({"nodeSelector": {"matchLabels": {"rack": "1"}}})] {
        let cluster = Cluster::new(json!({"qualification": {"template": template}}), 1);
        assert!(cluster.policy.spec.check().unwrap_err().contains("the policy's own nodeSelector"));
    }
}

#[test]
fn a_node_that_is_busy_at_its_scheduled_time_waits_for_the_next() {
    let mut cluster = Cluster::new(json!({"qualification": {"schedule": "0 3 * * *"}}), 1);
    cluster.run(&[]);
    cluster.run(&[NodeVerdict::inconclusive("busy".into())]);
    assert_eq!((cluster.standing().verdict, cluster.due_after(3600).len()), (Some(Verdict::Passed), 0));
}

#[test]
fn a_new_node_is_held_until_all_its_rails_pass_and_is_tried_less_and_less_often() {
    let mut cluster = Cluster::new(json!({"qualification": {"newNodes": true}}), 1);
    cluster.standing().held = true;
    for (verdict, wait) in [
        (failed(Cause::Slow), 30),
        (NodeVerdict::inconclusive(String::new()), 60),
        (passed(&RAILS[..2]), 120),
    ] {
        cluster.run(&[verdict]);
        assert!(cluster.standing().held);
        assert_eq!([cluster.due_after(wait - 1).len(), cluster.due_after(1).len()], [0, 1]);
    }
    cluster.run(&[]);
    assert_eq!((cluster.standing().held, cluster.due_after(1_000_000).len()), (false, 0));
}

#[test]
fn only_a_pass_of_that_rail_lifts_a_quarantine_and_never_an_administrators() {
    let mut cluster = Cluster::new(json!({"qualification": {"onFailure": "Quarantine"}}), 1);
    cluster.nodes[0].spec.quarantines = from_value(json!([{"rail": "84:00.0/1", "reason": "mine"}])).unwrap();
    let looped = NodeVerdict { looped: RAILS.map(rail).into(), ..passed(&RAILS) };
    for verdict in
        [failed(Cause::Slow), looped, passed(&RAILS[2..]), NodeVerdict::inconclusive(String::new())]
    {
        cluster.run(&[verdict]);
        assert_eq!(cluster.quarantined(), [rail(RAILS[3]), rail(RAILS[0])]);
        assert_eq!(cluster.standing().verdict, Some(Verdict::Failed));
    }
    cluster.run(&[passed(&RAILS[..2])]);
    assert_eq!(
        (cluster.quarantined(), cluster.standing().verdict),
        (vec![rail(RAILS[3])], Some(Verdict::Passed))
    );
}

#[test]
fn what_an_administrator_lifts_stays_lifted() {
    for action in ["Quarantine", "Taint"] {
        let mut cluster = Cluster::new(json!({"qualification": {"onFailure": action}}), 1);
        cluster.run(&[failed(Cause::Slow)]);
        assert_eq!(
            [cluster.quarantined().len() == 1, cluster.standing().tainted],
            [action == "Quarantine", action == "Taint"]
        );
        (cluster.standing().tainted, cluster.nodes[0].spec.quarantines) = (false, Vec::new());
        cluster.run(&[failed(Cause::Slow)]);
        assert_eq!((cluster.quarantined().len(), cluster.standing().tainted), (0, false));
    }
}

#[test]
fn an_unstable_rail_must_hold_still_to_be_let_back() {
    let mut cluster = Cluster::new(json!({"qualification": {"onFailure": "Quarantine"}}), 1);
    cluster.run(&[failed(Cause::Unstable)]);
    cluster.now += FIRST_WAIT;
    let tests = cluster.pass(&BTreeMap::new()).unwrap().0.spec.tests;
    assert_eq!(tests.iter().map(|test| test.duration).collect::<Vec<_>>(), [None, Some(Span(STEADY_FOR))]);
}

#[test]
fn when_too_many_nodes_fail_it_stops_acting_and_says_so() {
    let mut cluster = Cluster::new(json!({"qualification": {"onFailure": "Quarantine"}}), 8);
    let acting = |cluster: &Cluster| {
        states(&cluster.policy.spec.qualification().unwrap(), cluster.nodes.iter())[1].reason
    };
    cluster.run(&vec![failed(Cause::Slow); 3]);
    assert_eq!((cluster.quarantined().len(), acting(&cluster)), (0, "TooManyFailures"));
    cluster.run(&vec![failed(Cause::Slow); 2]);
    assert_eq!((cluster.quarantined().len(), acting(&cluster)), (2, "Acting"));
}

#[test]
fn a_domain_is_learnt_when_two_runs_agree_and_never_for_gpu_traffic() {
    let group = vec![rail(RAILS[0]), rail(RAILS[2])];
    let hidden = NodeVerdict { verdict: Verdict::Failed, hidden_domains: vec![group], ..passed(&[]) };
    let confirmed = |traffic: &str, verdicts: &[&NodeVerdict]| {
        let mut cluster =
            Cluster::new(json!({"contention": {"learn": true, "traffic": traffic}, "qualification": {}}), 1);
        verdicts.iter().for_each(|verdict| cluster.run(&[(*verdict).clone()]));
        cluster.nodes[0].spec.learnt.iter().filter(|domain| domain.is_confirmed()).count()
    };
    let fine = passed(&RAILS);
    assert_eq!([confirmed("Host", &[&hidden]), confirmed("Host", &[&hidden, &fine, &hidden])], [0, 0]);
    assert_eq!(
        [confirmed("Host", &[&hidden, &hidden, &fine]), confirmed("GPU", &[&hidden, &hidden])],
        [1, 0]
    );
}

#[test]
fn a_policy_that_stops_qualifying_lets_its_nodes_go_but_keeps_their_quarantines() {
    let mut cluster =
        Cluster::new(json!({"qualification": {"newNodes": true, "onFailure": "Quarantine"}}), 1);
    cluster.standing().held = true;
    cluster.run(&[failed(Cause::Slow)]);
    cluster.policy.spec.qualification = None;
    cluster.due_after(0);
    assert_eq!((&cluster.nodes[0].spec.qualification, cluster.quarantined().len()), (&None, 1));
}
