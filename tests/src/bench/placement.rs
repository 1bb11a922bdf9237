//! Bandwidth per heavy job: railkeeper's placement against every topology-blind one.

use railkeeper_tests::{cluster, placement};

use crate::{Row, mean, quantile};

pub fn run() -> Vec<Row> {
    let jobs = placement::on_nics([0, 1, 2, 3]);
    let pairs = (0..jobs.len()).flat_map(|a| (a + 1..jobs.len()).map(move |b| [a, b]));
    let blind: Vec<f64> = pairs.map(|pair| measure("blind", pair.map(|index| &jobs[index]))).collect();

    let jobs = placement::by_railkeeper();
    let ours: Vec<f64> = (0..3).map(|_| measure("railkeeper", jobs.each_ref())).collect();
    cluster::reset();

    let row = |case: &str, ours: f64, baseline: f64, goal: f64| Row {
        case: case.to_owned(),
        unit: "Mb/s a job",
        ours,
        baseline: Some(baseline),
        goal: format!("{goal}x"),
        met: Some(ours >= goal * baseline),
    };
    vec![
        row("two heavy jobs, worst case", quantile(&ours, 0.0), quantile(&blind, 0.0), 1.9),
        // Only two of the six blind placements share a switch, so 1.2x is all that there is to gain here.
        row("two heavy jobs, mean over every placement", mean(&ours), mean(&blind), 2.0),
    ]
}

fn measure(placed_by: &str, jobs: [&placement::Job; 2]) -> f64 {
    let rates = placement::rates(jobs);
    println!("{placed_by}: {} and {}: {rates:.2?} Mb/s", jobs[0].device, jobs[1].device);
    mean(&rates)
}
