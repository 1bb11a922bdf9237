//! The real planner and judge, on a large fleet with noisy figures.

use std::{cell::RefCell, collections::BTreeSet};

use super::{testing::*, *};

/// What some seeds came to.
#[derive(Debug, Default)]
struct Score {
    planted: usize,
    found: usize,
    healthy: usize,
    wrongly_blamed: usize,
    most_rounds: usize,
}

/// Each figure has a standard deviation of 2%, and one in a hundred dips by 20%.
fn noise(random: &mut fastrand::Rng) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    (1.0 + 0.02 * normal) * if random.f64() < 0.01 { 0.8 } else { 1.0 }
}

/// Nodes of 8 rails, of which `share` are exactly 10% slow.
fn simulate(count: usize, seeds: std::ops::Range<u64>, share: f64) -> Score {
    let nodes: Vec<Node> = (0..count).map(|number| node(&format!("n{number:04}"), 8)).collect();
    let sites: Vec<Site> =
        nodes.iter().flat_map(|node| node.rails.iter().map(|rail| node.site(rail))).collect();
    let mut score = Score::default();
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let slow = BTreeSet::from_iter(
            random.choose_multiple(&sites, (sites.len() as f64 * share).round() as usize),
        );
        let random = RefCell::new(random);
        let run = qualify(&Test::default(), &nodes, |_, step, pair| {
            let own = if pair.ends().iter().any(|site| slow.contains(site)) { 360.0 } else { 400.0 };
            let uplink = if step.grouping == Grouping::SameDomain { 200.0 } else { 400.0 };
            Ok(f64::min(own, uplink) * noise(&mut random.borrow_mut()))
        });
        let blamed = run.blamed();
        let found = blamed.iter().filter(|(site, _)| slow.contains(site)).count();
        score.planted += slow.len();
        score.found += found;
        score.healthy += sites.len() - slow.len();
        score.wrongly_blamed += blamed.len() - found;
        score.most_rounds = score.most_rounds.max(run.rounds);
    }
    score
}

fn assert_accurate(score: &Score) {
    println!("{score:?}");
    assert!(
        100 * score.found >= 99 * score.planted && 10_000 * score.wrongly_blamed <= score.healthy,
        "{score:?}"
    );
}

#[test]
fn rails_that_are_a_tenth_slow_are_found_and_no_others_are_blamed() {
    assert_accurate(&simulate(128, 0..3, 0.01));
}

#[test]
fn noise_alone_costs_a_healthy_fleet_no_further_round() {
    let score = simulate(256, 0..1, 0.0);
    assert_eq!((score.most_rounds, score.wrongly_blamed), (1, 0));
}

#[test]
#[ignore = "it takes minutes"]
fn the_same_holds_for_1024_nodes_and_50_seeds() {
    assert_accurate(&simulate(1024, 0..50, 0.01));
}
