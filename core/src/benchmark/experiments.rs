//! Compares steps that differ in one thing: the message size, the placement, or the number of threads.

use std::collections::BTreeMap;

use super::{Cause, Finding, Flow, Grouping, Measure, Measurement, Placement, Severity, Size, Step, Test};

/// Two figures that are closer than this are not told apart, however precise they are.
const SMALLEST_DIFFERENCE: f64 = 0.1;

/// A rate in the unit of its test.
pub(super) fn rate(test: &Test, size: Size, messages_per_second: f64) -> String {
    match test.measure {
        Measure::Bandwidth => size.at(messages_per_second).to_string(),
        _ => format!("{messages_per_second:.0} messages/s"),
    }
}

/// What some flows of one step achieved, as a figure for which more is better.
struct Figure {
    speed: f64,
    uncertainty: f64,
    text: String,
}

impl Figure {
    fn of(test: &Test, size: Size, flows: &[Flow]) -> Self {
        let latencies = flows.iter().filter_map(|flow| flow.latency.as_ref());
        if let Some(latency) = latencies.max_by(|a, b| a.median.total_cmp(&b.median)) {
            let text = format!("{:.2} µs", latency.median);
            return Self { speed: latency.median.recip(), uncertainty: latency.uncertainty, text };
        }
        let messages: f64 = flows.iter().map(|flow| flow.messages_per_second).sum();
        Self {
            speed: messages * size.0.max(1) as f64,
            uncertainty: flows.iter().map(|flow| flow.uncertainty).fold(0.0, f64::max),
            text: rate(test, size, messages),
        }
    }

    /// By how much it falls short of `other`, if that is more than the noise.
    fn behind(&self, other: &Self) -> Option<f64> {
        let loss = 1.0 - self.speed / other.speed;
        (loss > SMALLEST_DIFFERENCE + 3.0 * self.uncertainty.hypot(other.uncertainty)).then_some(loss)
    }
}

fn figure(test: &Test, measurement: &Measurement) -> Figure {
    Figure::of(test, measurement.step.size, &measurement.flows)
}

fn about(step: &Step, severity: Severity, cause: Cause, message: &str) -> Finding {
    let mut finding = Finding::new(severity, cause, "").at(step.pairs.iter().map(|pair| &pair.from));
    let node = finding.node.as_deref().unwrap_or_default();
    finding.message = format!("{node} {}: {message}", finding.rails.join(" and "));
    finding
}

/// Compares a size with the one before it. Bandwidth should not fall as messages grow, and latency should
/// not rise as they shrink.
pub(super) fn size_dip(test: &Test, earlier: &[&Measurement], slow: &Measurement) -> Option<Finding> {
    let like = |other: &Step| {
        other.size != slow.step.size && Step { size: slow.step.size, ..other.clone() } == slow.step
    };
    let fast = earlier.iter().rfind(|other| !other.flows.is_empty() && like(&other.step))?;
    let (slow_figure, fast_figure) = (figure(test, slow), figure(test, fast));
    let loss = slow_figure.behind(&fast_figure)?;
    let message = format!(
        "{} is {:.0}% slower than {} ({} against {}). Look for a threshold between them, such as the MTU, \
         the inline size or a switch's buffer",
        slow.step.size,
        100.0 * loss,
        fast.step.size,
        slow_figure.text,
        fast_figure.text
    );
    Some(about(&slow.step, Severity::Warning, Cause::SizeDip, &message))
}

/// The answers to a test's experiments, from the steps that one node initiated.
pub(super) fn findings(test: &Test, turn: &[&Measurement]) -> Vec<Finding> {
    // A sweep is compared at its largest size only.
    let size = test.sizes().pop();
    let mut alike = BTreeMap::<_, Vec<&Measurement>>::new();
    for measurement in turn.iter().filter(|it| !it.flows.is_empty() && Some(it.step.size) == size) {
        alike.entry(&measurement.step.pairs).or_default().push(measurement);
    }
    let answers = |steps: &Vec<&Measurement>| [placements(test, steps, turn), thread_counts(test, steps)];
    alike.values().flat_map(answers).flatten().collect()
}

fn placements(test: &Test, steps: &[&Measurement], turn: &[&Measurement]) -> Option<Finding> {
    let placed = |placement| steps.iter().find(|it| it.step.placement == placement);
    let local = placed(Placement::Local)?;
    let best = figure(test, local);
    let mut clauses = vec![format!("{} on local cores", best.text)];
    let mut core_matters = None;
    for (placement, words) in [
        (Placement::FarNuma, "on the far NUMA node"),
        (Placement::SharedCore, "with two pollers on one core"),
    ] {
        let Some(other) = placed(placement).map(|it| figure(test, it)) else { continue };
        let loss = other.behind(&best);
        let cost = loss.map_or("no real loss".into(), |loss| format!("{:.0}% worse", 100.0 * loss));
        clauses.push(format!("{} {words} ({cost})", other.text));
        if placement == Placement::SharedCore {
            core_matters = Some(loss.is_some());
        }
    }
    if clauses.len() == 1 {
        return None;
    }

    let is_solo = |step: &Step| {
        (step.grouping, step.placement, step.size, step.threads)
            == (Grouping::Solo, Placement::Local, local.step.size, local.step.threads)
    };
    let solos = turn.iter().filter(|it| is_solo(&it.step)).flat_map(|it| &it.flows);
    let solos: Vec<Flow> = solos.filter(|flow| local.step.pairs.contains(&flow.pair)).cloned().collect();
    let comparable = local.step.grouping != Grouping::Solo && solos.len() == local.flows.len();
    let link_matters = comparable.then(|| best.behind(&Figure::of(test, local.step.size, &solos)).is_some());
    let conclusion = match link_matters.zip(core_matters) {
        Some((true, false)) => {
            ". They slow each other even on cores of their own: the bridge is the limit, not the core"
        }
        Some((false, true)) => {
            ". On cores of their own they keep their solo rates: the core is the limit, not the bridge"
        }
        Some((true, true)) => ". Both the bridge and a shared core slow them",
        Some((false, false)) | None => "",
    };
    Some(about(&local.step, Severity::Info, Cause::Placement, &(clauses.join(", ") + conclusion)))
}

fn thread_counts(test: &Test, steps: &[&Measurement]) -> Option<Finding> {
    let local: Vec<_> = steps.iter().filter(|it| it.step.placement == Placement::Local).collect();
    let [first, _, ..] = local[..] else { return None };
    // A step that ended within a second or so has only its uncertainty to show how steady it was.
    let wobble = |it: &Measurement| {
        it.flows.iter().map(|flow| flow.series.variation().unwrap_or(flow.uncertainty)).fold(0.0, f64::max)
    };
    let clause = |it: &&&Measurement| {
        format!("{} ±{:.1}% with {}", figure(test, it).text, 100.0 * wobble(it), it.step.threads)
    };
    let steadiest = local.iter().min_by(|a, b| wobble(a).total_cmp(&wobble(b)))?;
    let conclusion = if local.iter().any(|it| wobble(it) > 2.0 * wobble(steadiest) + 0.01) {
        format!("It is steadiest with {}", steadiest.step.threads)
    } else {
        "The number of threads makes no real difference to how steady it is".to_owned()
    };
    let clauses: Vec<String> = local.iter().map(clause).collect();
    let message = format!("{} threads. {conclusion}", clauses.join(", "));
    Some(about(&first.step, Severity::Info, Cause::ThreadCount, &message))
}

#[cfg(test)]
mod tests {
    use super::super::{testing::*, *};

    /// What is said with this cause, when node a runs `test` against node b.
    fn said(
        test: &Test,
        rails: u32,
        cause: Cause,
        change: impl Fn(&mut Measurement),
        model: impl Fn(&Step) -> f64,
    ) -> Vec<String> {
        let nodes = [node("a", rails), Node { partner_only: true, ..node("b", rails) }];
        let mut measurements = measure(test, &nodes, |step, _| model(step));
        measurements.iter_mut().for_each(change);
        let found = findings(test, &nodes, &measurements).into_iter();
        found.filter(|finding| finding.cause == cause).map(|finding| finding.message).collect()
    }

    #[test]
    fn a_dip_is_reported_only_when_it_is_larger_than_the_noise() {
        let test = Test { sweep: Some(Sweep::default()), ..Test::default() };
        let model =
            |step: &Step| if step.size == Size(16 << 10) { 280.0 } else { 394f64.min(step.size.0 as f64) };
        let dips = said(&test, 1, Cause::SizeDip, |_| (), model);
        assert_eq!(dips.len(), 1);
        assert!(
            dips[0].starts_with("a 0: 16 KiB is 29% slower than 8 KiB (280 Gb/s against 394 Gb/s)"),
            "{dips:?}"
        );
        assert!(said(&test, 1, Cause::SizeDip, |it| it.flows[0].uncertainty = 0.06, model).is_empty());
    }

    #[test]
    fn placements_tell_the_bridge_from_the_core() {
        let test = Test { placements: vec![Placement::SharedCore], ..Test::default() };
        let bridge = |step: &Step| 394.0 / step.pairs.len() as f64;
        let core = |step: &Step| if step.placement == Placement::SharedCore { bridge(step) } else { 394.0 };
        assert!(
            said(&test, 2, Cause::Placement, |_| (), bridge).concat().contains("the bridge is the limit")
        );
        assert!(said(&test, 2, Cause::Placement, |_| (), core).concat().contains("the core is the limit"));
    }

    #[test]
    fn a_thread_sweep_names_the_steadiest_count() {
        let test = Test { threads: vec![1, 4], ..Test::default() };
        let wobble = |it: &mut Measurement| {
            if it.step.threads == 4 {
                it.flows[0].series = series(4.0, |at| if at % 2.0 < 1.0 { 1000.0 } else { 700.0 });
            }
        };
        assert!(said(&test, 1, Cause::ThreadCount, wobble, |_| 394.0)[0].ends_with("It is steadiest with 1"));
    }
}
