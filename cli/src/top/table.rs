//! `top` for people: a row for each rail, and the causes beneath.

use railkeeper_core::{allocation::RailState, monitor::Activity, rate::Gbps};
use railkeeper_crds::conditions::some_of;

use super::View;
use crate::output::{self, or_dash};

const HEADER: [&str; 12] = [
    "NODE",
    "RAIL",
    "HELD BY",
    "SENT",
    "RECEIVED",
    "OF EXPECTED",
    "UPLINK",
    "ERRORS",
    "RESENT",
    "PAUSES",
    "MARKS",
    "CAUSE",
];
const MOST_SILENT: usize = 10;

pub fn render(view: &View, most_rows: usize) -> String {
    let mut rails: Vec<&Activity> =
        view.rails.iter().filter(|rail| rail.state != RailState::Unused).collect();
    let left_out = if most_rows == 0 { Vec::new() } else { rails.split_off(most_rows.min(rails.len())) };
    let mut lines = match rails.is_empty() {
        true => vec!["There is no rail whose port has been up.".to_owned()],
        false => {
            output::table(&HEADER, rails.iter().map(|rail| row(rail))).lines().map(str::to_owned).collect()
        }
    };
    if !left_out.is_empty() {
        let outliers = left_out.iter().filter(|rail| rail.cause.is_some()).count();
        lines.push(format!(
            "and {} more, {outliers} of them with a cause: --rows 0 shows all",
            left_out.len()
        ));
    }
    lines.push(String::new());
    lines.extend(rails.iter().filter_map(|rail| {
        let cause = rail.cause.as_ref()?;
        let mark = if cause.kind.is_problem() { '!' } else { '-' };
        Some(format!("{mark} {} {}: {}", rail.node, rail.rail, cause.message))
    }));
    let (named, rest) = view.unanswered.split_at(view.unanswered.len().min(MOST_SILENT));
    lines.extend(named.iter().map(|silent| format!("! {} is left out: {}", silent.node, silent.reason)));
    if !rest.is_empty() {
        lines.push(format!("! so are {}", some_of(rest.iter().map(|silent| &silent.node))));
    }
    lines.extend(view.notes.iter().map(|note| format!("- {note}")));
    // Some of this came over the network, and must not drive the terminal.
    lines.iter().map(|line| line.replace(char::is_control, " ")).collect::<Vec<_>>().join("\n")
}

fn row(rail: &Activity) -> [String; 12] {
    let percent = |share: Option<f64>| or_dash(share.map(|share| format!("{:.0}%", share * 100.0)));
    let rate = |rate: Option<Gbps>| {
        or_dash(rate.map(|rate| if rate.0 < 5e-6 { "0".to_owned() } else { rate.to_string() }))
    };
    let both = |a: Option<u64>, b: Option<u64>| or_dash(a.into_iter().chain(b).reduce(u64::saturating_add));
    let counted = &rail.counted;
    [
        rail.node.clone(),
        rail.rail.clone(),
        match &rail.holders[..] {
            [] => "-".to_owned(),
            [only] => only.pod.to_string(),
            [first, rest @ ..] => {
                let exclusive = rest.iter().find(|holder| holder.exclusive);
                format!("{} +{}", exclusive.unwrap_or(first).pod, rest.len())
            }
        },
        rate(rail.sent),
        rate(rail.received),
        percent(rail.share()),
        percent(rail.uplink_use),
        or_dash(counted.link_errors()),
        or_dash(counted.retransmissions),
        both(counted.pauses_sent, counted.pauses_received),
        both(counted.congestion_marks, counted.congestion_notices),
        or_dash(rail.cause.as_ref().map(|cause| format!("{:?}", cause.kind))),
    ]
}
