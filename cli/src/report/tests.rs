mod browser;
mod fleet;

use std::sync::LazyLock;

use railkeeper_core::benchmark::{Cause, Direction, Grouping, Pair, Severity, Site, Size, Test};
use serde_json::{Value, json};

use self::fleet::fleet;
use super::*;

/// Markup, a formula, a shell's words, and a terminal's escape.
const ODD: &str = "=1+1;@x,\"</title><img src=x id=odd>'$(id)&amp;\x1b[2J";

static SMALL: LazyLock<Results> = LazyLock::new(|| fleet(4, |index| format!("gpu-{}", index + 8)));
static LARGE: LazyLock<Results> = LazyLock::new(|| fleet(1000, |index| format!("gpu-{index}")));
static ODDLY_NAMED: LazyLock<Results> = LazyLock::new(|| fleet(4, |index| format!("{ODD}{index}")));

fn rendered(format: Format, results: &Results) -> String {
    let time = |second: i64| k8s_openapi::jiff::Timestamp::from_second(1_800_000_000 + second).ok();
    render(format, &Run { name: "rack-12".into(), started: time(0), ended: time(94) }, results, Unit::Bits)
        .unwrap()
}

/// The terminal's lines, with single spaces.
fn lines(results: &Results) -> Vec<String> {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    rendered(Format::Table, results).lines().map(squeezed).collect()
}

fn records(format: Format, results: &Results) -> Vec<std::collections::BTreeMap<String, String>> {
    ::csv::Reader::from_reader(rendered(format, results).as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn the_terminal_keeps_retests_apart_and_gives_hops_and_a_vendors_evidence() {
    let lines = lines(&SMALL);
    let retests = lines.iter().position(|line| line == "Write bandwidth: retests of suspects").unwrap();
    assert!(lines[retests + 2].starts_with("gpu-9 mlx5_3:1 gpu-10 mlx5_3:1 alone 64 KiB 211 Gb/s"));
    assert!(lines[..retests].iter().all(|line| !line.contains("211 Gb/s")));
    for wanted in [
        "1 16 212 Gb/s 371 Gb/s 396 Gb/s 1.60 µs 1.60 µs 1.60 µs",
        "Evidence for gpu-9 mlx5_3:1 (failed)",
        "Evidence for gpu-9 mlx5_0:1 (suspect)",
        "Serial number SN-gpu-9-3",
        "Firmware 28.39.1002",
        "symbol_error 12 4107 +4095",
    ] {
        assert!(lines.iter().any(|line| line == wanted), "no {wanted:?} in\n{}", lines.join("\n"));
    }
    assert!(lines.last().unwrap().starts_with("Failed: gpu-9 mlx5_3:1 reached"));
}

#[test]
fn a_thousand_nodes_take_a_few_screens_and_show_what_failed() {
    let lines = lines(&LARGE);
    assert!(lines.len() < 200, "{}", lines.join("\n"));
    assert!(
        lines
            .iter()
            .any(|line| line.starts_with("gpu-971 mlx5_3:1 212 Gb/s") && line.ends_with("Failed LinkErrors"))
    );
    assert!(
        lines.iter().any(|line| line.starts_with("8000 rails: ") && line.contains("11 failed, 2 suspect"))
    );
}

#[test]
fn an_uncertainty_that_is_unknown_is_not_given_as_a_figure() {
    let mut results = SMALL.clone();
    results.measurements[0].flows[0].uncertainty = 1.0;
    assert!(lines(&results)[2].contains("392 Gb/s unknown"));
    assert_eq!(records(Format::StepsCsv, &results)[0]["uncertainty"], "");
}

#[test]
fn one_node_has_its_own_verdict() {
    let verdict = |node| {
        let mut results = SMALL.clone();
        keep_to(&mut results, node).ok().map(|()| (results.verdict, results.summary().len()))
    };
    assert_eq!(
        ["gpu-9", "gpu-10", "gpu-99"].map(verdict),
        [Some((Verdict::Failed, 8)), Some((Verdict::Passed, 8)), None]
    );
    let mut skipped = SMALL.clone();
    skipped.measurements.retain(|it| it.step.pairs[0].from.node != "gpu-10");
    keep_to(&mut skipped, "gpu-10").unwrap();
    assert_eq!(skipped.verdict, Verdict::Inconclusive);
}

#[test]
fn csv_has_a_row_for_each_rail_and_blames_only_what_the_findings_blame() {
    let rows = records(Format::Csv, &SMALL);
    let troubled = rows.iter().filter(|row| row["result"] != "Passed");
    let troubled =
        troubled.map(|row| ["node", "rail", "result", "causes", "solo_gbps"].map(|it| &*row[it]).join(" "));
    assert_eq!(
        troubled.collect::<Vec<_>>(),
        [
            "gpu-8 mlx5_0:1 Suspect Unstable 392",
            "gpu-9 mlx5_0:1 Suspect Unstable 394",
            "gpu-9 mlx5_3:1 Failed LinkErrors 212",
            "gpu-11 mlx5_7:1 Untested Skipped ",
        ]
    );
    assert_eq!(rows.len(), 32);
}

/// The root's counts, and the cases that have this element.
fn junit_cases(results: &Results, kind: &str) -> (String, Vec<String>) {
    let text = rendered(Format::Junit, results);
    let document = roxmltree::Document::parse(&text).unwrap();
    let attributes = |node: roxmltree::Node, names: &[&str]| {
        names.iter().map(|name| node.attribute(*name).unwrap()).collect::<Vec<_>>().join(" ")
    };
    let cases = document.descendants().filter(|node| node.has_tag_name(kind));
    let cases = cases.map(|node| attributes(node.parent().unwrap(), &["classname", "name"]));
    (attributes(document.root_element(), &["tests", "failures", "errors"]), cases.collect())
}

#[test]
fn junit_fails_the_rails_that_failed_and_never_passes_a_run_that_did_not() {
    let (counts, failures) = junit_cases(&SMALL, "failure");
    assert_eq!(counts, "33 4 0");
    assert_eq!(failures, ["railkeeper verdict", "gpu-8 mlx5_0:1", "gpu-9 mlx5_0:1", "gpu-9 mlx5_3:1"]);
    assert_eq!(junit_cases(&SMALL, "skipped").1, ["gpu-11 mlx5_7:1"]);
    let nothing = Results::nothing(Cause::NothingMeasured, "no node");
    assert_eq!(junit_cases(&nothing, "error"), ("1 0 1".into(), vec!["railkeeper verdict".into()]));

    let mut results = SMALL.clone();
    results.findings.clear();
    let lacking = Finding {
        node: Some("gpu-10".into()),
        ..Finding::new(Severity::Failure, Cause::MissingRail, "7 rails")
    };
    let thin = Finding::new(Severity::Failure, Cause::ThinUplink, "thin");
    results.add([lacking, thin]);
    assert_eq!(junit_cases(&results, "failure").1, ["railkeeper verdict", "gpu-10 node"]);
}

#[test]
fn perftest_sends_what_the_telling_step_sent() {
    let json: Value = rendered(Format::Json, &SMALL).parse().unwrap();
    let command =
        "taskset -c 3 ib_write_bw -d mlx5_3 -i 1 -s 65536 -q 2 -t 128 --report_gbits -F -D 10 -p 18515";
    let commands = json!([{"node": "gpu-10", "command": command}, {"node": "gpu-9", "command": format!("{command} gpu-10")}]);
    assert_eq!(json["reproductions"][0], json!({"node": "gpu-9", "rail": "mlx5_3:1", "commands": commands}));
    assert!(
        json["reproductions"][1]["commands"][1]["command"].as_str().unwrap().contains("--run_infinitely")
    );

    let pairs = ["x:1", "y:2"].map(|rail| Pair { from: Site::new("a", rail), to: Site::new("b", rail) });
    let flows = pairs.iter().flat_map(|pair| [(pair.clone(), 0.02), (pair.reversed(), 0.02)]);
    let slow = fleet::step(0, Grouping::All, Size(65536), flows.collect());
    let test = Test { direction: Direction::BothWays, traffic_class: Some(160), ..Test::default() };
    let flags = "-s 65536 -q 2 -t 3 --report_gbits -u 18 -b --tclass=160 -F -D 10";
    let [x, y] = [("x -i 1", 18515), ("y -i 2", 18516)]
        .map(|(rail, port)| format!("taskset -c 3 ib_write_bw -d {rail} {flags} -p {port}"));
    assert_eq!(
        perftest::script(&perftest::commands(&test, slow.step.size, &slow.step.pairs, &slow.flows)),
        format!("# on b\n{x} &\n{y} &\n# on a\n{x} b &\n{y} b &")
    );
}

#[test]
fn names_stay_text_in_a_terminal_a_spreadsheet_xml_and_a_shell() {
    let name = |index| printable(&format!("{ODD}{index}"));
    assert!(!rendered(Format::Table, &ODDLY_NAMED).contains('\x1b'));
    assert_eq!(junit_cases(&ODDLY_NAMED, "skipped").1, [format!("{} mlx5_7:1", name(3))]);

    assert_eq!(records(Format::Csv, &ODDLY_NAMED)[0]["node"], format!("'{}", name(0).replacen(';', ";'", 1)));
    for row in [Format::Csv, Format::StepsCsv].into_iter().flat_map(|format| records(format, &ODDLY_NAMED)) {
        assert!(
            row.values().flat_map(|cell| cell.split(';')).all(|it| !it.starts_with(['=', '@'])),
            "{row:?}"
        );
    }

    let client = evidence::cases(&ODDLY_NAMED)[0].commands(&ODDLY_NAMED).pop().unwrap();
    assert_eq!(shlex::split(&client.command).unwrap().pop(), Some(format!("{ODD}2")));
}

#[test]
fn every_format_takes_stored_results_and_a_run_that_measured_nothing() {
    let stored = Results::from_bytes(include_bytes!("../../../bench/samples/results-v1.bin")).unwrap();
    for (results, says) in [(stored, "Passed"), (Results::nothing(Cause::Refused, "no"), "Inconclusive")] {
        for format in [Format::Table, Format::Json, Format::Html] {
            assert!(rendered(format, &results).contains(says));
        }
        assert_eq!(records(Format::Csv, &results).len(), results.summary().len());
    }
}

#[test]
fn the_page_has_the_tables_of_patterns_and_a_curve_for_windows() {
    let flow = &SMALL.measurements[0].flows[0];
    let trial =
        |test: usize, kind: &str, figures: Value| json!({"test": test, "pairs": [flow.pair], kind: figures});
    let window = |size: u64| {
        let figures = json!({
            "size": size, "regions": 1, "regionSize": size, "allocateSeconds": 0.1, "registerSeconds": 0.2, "flow": flow,
        });
        trial(0, "window", figures)
    };
    let ring = json!({"nodes": 2, "rings": 1, "busGbps": 392.0, "algorithmGbps": 392.0, "links": [flow]});
    let mut results = Results::nothing(Cause::Refused, "");
    results.tests = vec![Test::default(); 2];
    results.trials =
        serde_json::from_value(json!([window(1 << 20), window(1 << 30), trial(1, "ring", ring)])).unwrap();
    let page = rendered(Format::Html, &results);
    for wanted in ["<td>1 GiB</td><td>392 Gb/s</td>", "by the size of the window", "bus bandwidth 392 Gb/s"] {
        assert!(page.contains(wanted), "{wanted}");
    }
}
