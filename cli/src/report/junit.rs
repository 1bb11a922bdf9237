//! Results as JUnit XML: a suite for each node with a case for each rail, after one suite for the verdict.

use maud::{Markup, html};
use railkeeper_bench::Results;
use railkeeper_core::benchmark::{Finding, Verdict};

use super::{
    Run,
    standing::{self, NodeStanding, RailStanding, Standing},
};

struct Case<'a> {
    name: &'a str,
    standing: Standing,
    /// Worst first.
    reasons: Vec<&'a Finding>,
    remark: String,
}

impl<'a> Case<'a> {
    fn of_rail(rail: &'a RailStanding) -> Self {
        let it = &rail.summary;
        let rates = [("solo", it.solo_gbps), ("together", it.together_gbps), ("expected", it.expected_gbps)];
        let rates: Vec<String> =
            rates.iter().filter_map(|(name, rate)| Some(format!("{name} {}", (*rate)?))).collect();
        Self {
            name: &it.rail,
            standing: rail.standing,
            reasons: rail.reasons().collect(),
            remark: rates.join(", "),
        }
    }

    /// For what is wrong with a node as a whole, such as a rail that it lacks.
    fn of_node(node: &'a NodeStanding) -> Option<Self> {
        let reasons: Vec<&Finding> =
            node.findings.iter().copied().filter(|it| Standing::by(it) > Standing::Passed).collect();
        Some(Self { name: "node", standing: Standing::by(reasons.first()?), reasons, remark: String::new() })
    }
}

pub fn render(run: &Run, results: &Results) -> String {
    let standing = match results.verdict {
        Verdict::Passed => Standing::Passed,
        Verdict::Failed => Standing::Failed,
        Verdict::Inconclusive => Standing::Inconclusive,
    };
    // The worst finding, and those that no node's suite has.
    let is_general = |it: &&Finding| it.node.is_none();
    let decisive =
        results.findings.iter().filter(|it| Verdict::of(std::slice::from_ref(it)) != Verdict::Passed);
    let reasons = decisive.clone().take(1).chain(decisive.skip(1).filter(is_general)).collect();
    let verdict = Case { name: "verdict", standing, reasons, remark: results.headline() };

    let nodes = standing::nodes(results);
    let mut suites = vec![("railkeeper", vec![verdict])];
    suites.extend(nodes.iter().map(|node| {
        let cases = Case::of_node(node).into_iter().chain(node.rails.iter().map(Case::of_rail));
        (node.node.name.as_str(), cases.collect())
    }));
    let [tests, failures, errors, _] = counts(suites.iter().flat_map(|(_, cases)| cases));
    let document = html! {
        testsuites name=(run.name) tests=(tests) failures=(failures) errors=(errors) time=[run.seconds()] {
            @for (name, cases) in &suites {
                @let [tests, failures, errors, skipped] = counts(cases.iter());
                "\n" testsuite name=(name) tests=(tests) failures=(failures) errors=(errors) skipped=(skipped) {
                    @for it in cases { "\n  " (case(name, it)) }
                    "\n"
                }
            }
            "\n"
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}", document.0)
}

/// Tests, failures, errors and skipped.
fn counts<'a>(cases: impl Iterator<Item = &'a Case<'a>>) -> [usize; 4] {
    cases.fold([0; 4], |mut counts, case| {
        counts[0] += 1;
        match case.standing {
            Standing::Failed | Standing::Suspect => counts[1] += 1,
            Standing::Inconclusive => counts[2] += 1,
            Standing::Untested => counts[3] += 1,
            Standing::Passed => {}
        }
        counts
    })
}

fn case(suite: &str, Case { name, standing, reasons, remark }: &Case) -> Markup {
    let message = reasons.first().map(|worst| &worst.message);
    let cause = reasons.first().map(|worst| format!("{:?}", worst.cause));
    let all = reasons.iter().map(|it| it.message.as_str()).collect::<Vec<_>>().join("\n");
    html! {
        testcase classname=(suite) name=(name) {
            @match standing {
                Standing::Failed | Standing::Suspect => failure message=[message] type=[cause] { (all) },
                Standing::Inconclusive => error message=[message] type=[cause] { (all) },
                Standing::Untested => skipped message=[message] {},
                Standing::Passed => {},
            }
            @if !remark.is_empty() { system-out { (remark) } }
        }
    }
}
