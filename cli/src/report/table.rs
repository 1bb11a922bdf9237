//! Lays out results for a terminal, ending with the verdict. However large the run, it stays a few screens long.

use railkeeper_bench::Results;
use railkeeper_core::benchmark::Severity;

use super::{
    evidence::{self, Case},
    grids::{self, Grid, Unit},
    patterns, perftest,
    standing::{self, RailStanding, Standing},
};
use crate::output::or_dash;

/// Beyond this, only the rails that did not pass are listed.
const MOST_RAILS: usize = 64;
const MOST_TROUBLED: usize = 24;
const MOST_CASES: usize = 3;
/// Beyond this, each cause has only its first few.
const MOST_FINDINGS: usize = 24;
const MOST_OF_A_CAUSE: usize = 3;

pub fn render(results: &Results, unit: Unit) -> String {
    let tests = patterns::sections(results, unit).into_iter().chain(grids::of_tests(results, unit));
    let mut sections: Vec<String> = tests.map(|(title, grid)| format!("{title}\n{}", grid.text())).collect();
    sections.extend(
        grids::hops(results, unit)
            .map(|grid| format!("Pairs, by the switches between them\n{}", grid.text())),
    );
    sections.extend(rails(results, unit));
    let cases = evidence::cases(results);
    sections.extend(cases.iter().take(MOST_CASES).map(|it| case(results, it)));
    if cases.len() > MOST_CASES {
        let more = cases.len() - MOST_CASES;
        sections
            .push(format!("For the evidence on {more} more, use `railkeeper report` with --node or --html."));
    }
    sections.push(findings(results));
    sections.push(format!("{}: {}.", results.verdict, results.headline()));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

fn rails(results: &Results, unit: Unit) -> Option<String> {
    let nodes = standing::nodes(results);
    let mut rails: Vec<&RailStanding> = nodes.iter().flat_map(|node| &node.rails).collect();
    let all = rails.len();
    if all < 2 || rails.iter().all(|rail| rail.summary.core.is_none()) {
        return None;
    }
    let mut note = None;
    if all > MOST_RAILS {
        rails.retain(|rail| rail.standing > Standing::Passed);
        rails.sort_by_key(|rail| std::cmp::Reverse(rail.standing));
        let counts = rails.chunk_by(|a, b| a.standing == b.standing);
        let counts =
            counts.map(|alike| format!(", {} {}", alike.len(), alike[0].standing.word().to_lowercase()));
        let counts: String = counts.collect();
        note = Some(format!("{all} rails: {} passed{counts}. `-o csv` lists them all.", all - rails.len()));
        rails.truncate(MOST_TROUBLED);
    }
    let rows = rails.iter().map(|it| {
        let rail = &it.summary;
        let mut row = vec![rail.node.clone(), rail.rail.clone()];
        let rates = [rail.solo_gbps, rail.together_gbps, rail.across_domains_gbps, rail.expected_gbps];
        row.extend(rates.map(|rate| or_dash(rate.map(|rate| unit.show(rate)))));
        row.extend([or_dash(rail.core), or_dash(rail.numa), it.standing.word(), it.causes()]);
        row
    });
    let header =
        ["NODE", "RAIL", "SOLO", "TOGETHER", "ACROSS DOMAINS", "EXPECTED", "CORE", "NUMA", "RESULT", ""];
    let table = (!rails.is_empty()).then(|| Grid::new(&header, rows).text());
    table.into_iter().chain(note).reduce(|table, note| format!("{table}\n{note}"))
}

fn case(results: &Results, case: &Case) -> String {
    let mut parts: Vec<String> =
        case.identity().iter().map(|(heading, value)| format!("{heading:<15}{value}")).collect();
    parts.extend(case.counters().map(|grid| grid.text()));
    parts.push(perftest::script(&case.commands(results)));
    let body: String = parts.iter().flat_map(|part| part.lines()).map(|line| format!("\n  {line}")).collect();
    format!("Evidence for {} ({}){body}", case.site, case.standing.word().to_lowercase())
}

fn findings(results: &Results) -> String {
    // The last line gives the worst finding, if that decided the verdict.
    let decisive = results.findings.first().is_some_and(|worst| worst.severity > Severity::Warning);
    let most = if results.findings.len() > MOST_FINDINGS { MOST_OF_A_CAUSE } else { usize::MAX };
    let mut lines = Vec::new();
    for alike in standing::by_cause(results.findings.iter().skip(decisive.into())) {
        lines.extend(alike.iter().take(most).map(|it| format!("{:?}: {}.", it.severity, it.message)));
        if alike.len() > most {
            lines.push(format!("  and {} more {:?}", alike.len() - most, alike[0].cause));
        }
    }
    lines.join("\n")
}
