//! Results as one page, which has no script and loads nothing.

mod chart;
mod curves;
mod heat;
mod trees;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{Finding, Severity, Verdict},
    rate::Gbps,
};

use super::{
    Run,
    evidence::{self, Case},
    grids::{self, Grid, Unit},
    patterns, perftest,
    standing::{self, NodeStanding, Standing},
};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// Of one cause. The rest are a click away.
const MOST_SHOWN: usize = 3;
const MOST_LISTED: usize = 500;
const MOST_CASES: usize = 200;
const MOST_OPEN_CASES: usize = 4;

pub fn render(run: &Run, results: &Results) -> String {
    let (nodes, all_cases) = (standing::nodes(results), evidence::cases(results));
    let cases = &all_cases[..all_cases.len().min(MOST_CASES)];
    let (decisive, remarks): (Vec<&Finding>, _) =
        results.findings.iter().partition(|it| it.severity > Severity::Warning);
    let tables = grids::of_tests(results, Unit::Bits);
    let sections = [
        ("fix", "What to fix", findings(&decisive, cases)),
        ("remarks", "Worth knowing", findings(&remarks, cases)),
        (
            "patterns",
            "Traffic patterns",
            html! {
                @for (title, grid) in &patterns::sections(results, Unit::Bits) { div.card { h3 { (title) } (table(grid)) } }
            },
        ),
        ("nodes", "Nodes", trees::render(&nodes)),
        (
            "fabric",
            "Pairs",
            html! {
                @if let Some(map) = heat::render(results) {
                    div.beside {
                        (map)
                        @if let Some(hops) = grids::hops(results, Unit::Bits) {
                            div { h3 { "By the switches between them" } (table(&hops)) }
                        }
                    }
                }
            },
        ),
        ("curves", "Curves", curves::render(results)),
        (
            "evidence",
            "Evidence for a vendor",
            html! {
                @for (index, it) in cases.iter().enumerate() { (case(results, index, it, cases.len() <= MOST_OPEN_CASES)) }
                @if all_cases.len() > cases.len() {
                    p.note { "For the other " (all_cases.len() - cases.len()) ", use " code { "railkeeper report --node" } "." }
                }
            },
        ),
        (
            "steps",
            "Steps",
            html! {
                @for (title, grid) in &tables { details.card { summary { (title) } (table(grid)) } }
            },
        ),
    ];
    let sections: Vec<_> = sections.into_iter().filter(|(_, _, body)| !body.0.is_empty()).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (results.verdict) ": " (run.name) }
                style { (PreEscaped(include_str!("html/page.css"))) }
            }
            body {
                (verdict(run, results, &nodes))
                nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                @for (id, title, body) in &sections { section id=(id) { h2 { (title) } (body) } }
                footer { "railkeeper " (env!("CARGO_PKG_VERSION")) ". Rates are of payload, in decimal bits, from host memory." }
            }
        }
    };
    page.0
}

fn verdict(run: &Run, results: &Results, nodes: &[NodeStanding]) -> Markup {
    let rails = || nodes.iter().flat_map(|node| &node.rails);
    let count = |standing| rails().filter(|rail| rail.standing == standing).count();
    let solo = median(rails().filter_map(|rail| Some(rail.summary.solo_gbps?.0)).collect());
    let failed = nodes.iter().filter(|node| node.standing() >= Standing::Suspect).count();
    let several = results.findings.iter().filter(|it| it.severity == Severity::Failure).nth(1).is_some();
    let headline = match (results.verdict, failed) {
        (Verdict::Failed, 1..) if several => {
            format!("There is something to fix on {failed} of {} nodes", nodes.len())
        }
        _ => results.headline(),
    };
    let time = run.seconds().map(|seconds| chart::span(seconds as f64));
    html! {
        header.(results.verdict) {
            p.note {
                "RailBenchmark " b { (run.name) }
                @if let Some(started) = run.started { ", started " (started.strftime("%Y-%m-%d %H:%M UTC")) }
                @if let Some(time) = time { ", took " (time) }
            }
            h1 { (results.verdict) }
            p.headline { (headline) "." }
            div.tiles {
                div { b { (nodes.len()) } "nodes" }
                div { b { (count(Standing::Passed)) " of " (rails().count()) } "rails passed" }
                @for standing in [Standing::Failed, Standing::Suspect, Standing::Inconclusive, Standing::Untested] {
                    @if count(standing) > 0 {
                        div.marked.(standing.word()) { b { (count(standing)) } (standing.word().to_lowercase()) }
                    }
                }
                @if let Some(solo) = solo { div { b { (Gbps(solo)) } "median rail, alone" } }
            }
        }
    }
}

fn findings(findings: &[&Finding], cases: &[Case]) -> Markup {
    let item = |finding: &Finding| {
        let case = cases.iter().position(|case| case.findings.iter().any(|it| std::ptr::eq(*it, finding)));
        html! { li { (finding.message) "." @if let Some(index) = case { " " a href={ "#case-" (index) } { "Evidence" } } } }
    };
    html! {
        @for alike in standing::by_cause(findings.iter().copied()) {
            @let Finding { severity, cause, .. } = alike[0];
            @let most = if *severity == Severity::Info { 1 } else { MOST_SHOWN };
            @let (first, rest) = alike.split_at(alike.len().min(most));
            div.card.finding.(format!("{severity:?}")) {
                h3 { (words(&format!("{cause:?}"))) span.badge { (format!("{severity:?}")) @if alike.len() > 1 { " × " (alike.len()) } } }
                ul { @for it in first { (item(it)) } }
                @if !rest.is_empty() {
                    details { summary { (rest.len()) " more" } ul {
                        @for it in rest.iter().take(MOST_LISTED) { (item(it)) }
                        @if rest.len() > MOST_LISTED { li { "The JSON has the rest." } }
                    } }
                }
            }
        }
    }
}

/// `PcieDowngraded` as "PCIe downgraded".
fn words(name: &str) -> String {
    let spaced = name.char_indices().flat_map(|(at, letter)| match at > 0 && letter.is_uppercase() {
        true => vec![' ', letter.to_ascii_lowercase()],
        false => vec![letter],
    });
    let names = [("Pcie", "PCIe"), ("Mtu", "MTU"), ("mtu", "MTU"), ("numa", "NUMA")];
    names.into_iter().fold(spaced.collect::<String>(), |text, (from, to)| text.replace(from, to))
}

fn case(results: &Results, index: usize, case: &Case, open: bool) -> Markup {
    let (commands, looks) = (case.commands(results), grids::looks(results, case));
    html! {
        details.card.case.(case.standing.word()) open[open] {
            summary {
                b { (case.site) } span.badge { (case.standing.word()) }
                span.note { (words(&format!("{:?}", case.findings[0].cause))) }
            }
            // A link to something inside is what makes a browser open it.
            ul id={ "case-" (index) } { @for it in &case.findings { li { (it.message) "." } } }
            div.beside {
                div { h4 { "Hardware" } dl { @for (heading, value) in case.identity() { dt { (heading) } dd { (value) } } } }
                @if let Some(counters) = case.counters() { div { h4 { "Counters" } (table(&counters)) } }
                @if !looks.rows.is_empty() { div { h4 { "Measurements" } (table(&looks)) } }
                @if let Some(chart) = curves::of_case(results, case) { (chart) }
            }
            @if !commands.is_empty() { h4 { "To see it with perftest" } pre { (perftest::script(&commands)) } }
        }
    }
}

fn table(Grid { header, rows }: &Grid) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for heading in header { th { (heading) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        } }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
