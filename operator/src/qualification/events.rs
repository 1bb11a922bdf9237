//! Telling of each change in a node's record by an Event.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType},
};
use railkeeper_core::benchmark::Verdict;
use railkeeper_crds::write;

use super::record::Record;

/// Its type, reason and note.
pub type News = (EventType, &'static str, String);

pub fn between(before: &Record, after: &Record) -> Vec<News> {
    use EventType::{Normal, Warning};
    let [was, is] = [before, after].map(|record| record.qualification.clone().unwrap_or_default());
    let mut news = Vec::new();
    if let Some(verdict) = is.verdict.filter(|_| (is.verdict, &is.faults) != (was.verdict, &was.faults)) {
        let (kind, reason) = match verdict {
            Verdict::Passed => (Normal, "Qualified"),
            Verdict::Failed => (Warning, "QualificationFailed"),
            Verdict::Inconclusive => (Warning, "QualificationInconclusive"),
        };
        news.push((
            kind,
            reason,
            format!("RailBenchmark {}: {}", is.benchmark.as_deref().unwrap_or_default(), is.message),
        ));
    }
    let added = after.quarantines.iter().filter(|it| !before.quarantines.contains(it));
    news.extend(added.map(|it| (Warning, "RailQuarantined", format!("rail {}: {}", it.rail, it.reason))));
    let lifted = before.quarantines.iter().filter(|it| !after.quarantines.contains(it));
    news.extend(lifted.map(|it| (Normal, "QuarantineLifted", format!("rail {} has passed", it.rail))));
    let learnt = after.learnt.iter().filter(|it| it.is_confirmed() && !before.learnt.contains(it));
    news.extend(learnt.map(|it| {
        let rails: Vec<String> = it.rails.iter().map(ToString::to_string).collect();
        (Normal, "DomainLearnt", format!("rails {} contend, and are now one domain", rails.join(" and ")))
    }));
    match (was.tainted, is.tainted) {
        (false, true) => news.push((Warning, "Tainted", is.message)),
        (true, false) => news.push((Normal, "TaintRemoved", "pods may be scheduled here again".to_owned())),
        _ => {}
    }
    news
}

/// An Event that cannot be written is only logged: the RailNode has the same facts.
pub async fn publish(client: &Client, about: &ObjectReference, (type_, reason, note): News) {
    tracing::info!(about = about.name, reason, "{note}");
    let event = Event {
        type_,
        reason: reason.to_owned(),
        note: Some(note),
        action: "Qualify".to_owned(),
        secondary: None,
    };
    if let Err(error) = write::event(client, "railkeeper.dev/operator".into(), about, event).await {
        tracing::warn!("cannot write the Event {reason}: {error}");
    }
}
