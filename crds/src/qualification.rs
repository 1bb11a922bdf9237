//! When a policy qualifies its nodes and what it does about the verdicts, and each node's record of that.

use std::borrow::Cow;

use cronexpr::{Crontab, FallbackTimezoneOption, ParseOptions};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use railkeeper_core::{
    benchmark::{Test, Verdict},
    ids::RailId,
    inventory::Quarantine,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::RailBenchmarkSpec;

/// Set on a node that fails under `onFailure: Taint`, with the effect NoSchedule.
pub const FAILED_TAINT: &str = "railkeeper.dev/failed";
/// An administrator sets this annotation on a RailNode, to any new value, to have its policy qualify it again.
pub const QUALIFY_ANNOTATION: &str = "railkeeper.dev/qualify";
/// On a Node: a copy of its quarantines and its standing, from which a deleted RailNode gets them back.
pub const RECORD_ANNOTATION: &str = "railkeeper.dev/record";

const BAD_SCHEDULE: &str = "write schedule as five cron fields, in UTC, such as \"0 3 * * 0\"";
const SCHEDULE_PATTERN: &str = "^ *([-0-9A-Za-z*/,#]+ +){4}[-0-9A-Za-z*/,#]+ *$";
const BAD_PERCENT: &str = "write maxFailedPercent from 0 to 100, or leave it out for 25";

/// Benchmarks that the policy starts by itself: once for each node, when a node's rails change, and until a node
/// that has not passed does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Qualification {
    /// Nodes that join from now on offer nothing until they pass.
    pub new_nodes: bool,
    /// The key of a taint to remove from a node once it has passed.
    #[schemars(length(min = 1, max = 317))]
    pub startup_taint: String,
    /// When to test every node's idle domains again: five cron fields, in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [
        {"rule": format!("self.matches('{SCHEDULE_PATTERN}')"), "message": BAD_SCHEDULE},
    ]))]
    pub schedule: Option<String>,
    /// What to do when a rail is at fault: Report it, Quarantine it, or Taint its node.
    pub on_failure: OnFailure,
    /// While more than this share of the nodes have failed, no more are quarantined or tainted. One always may be.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self <= 100", "message": BAD_PERCENT}]))]
    pub max_failed_percent: u32,
    /// What to run. The policy chooses the nodes.
    pub template: Template,
}

/// A RailBenchmark's spec. The fields of a test that depend on the fabric may stand beside `tests`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>", into = "RailBenchmarkSpec")]
pub struct Template(pub RailBenchmarkSpec);

impl From<Template> for RailBenchmarkSpec {
    fn from(template: Template) -> Self {
        template.0
    }
}

const SHARED_FIELDS: [&str; 5] = ["trafficClass", "serviceLevel", "gidIndex", "mtu", "thresholds"];

impl TryFrom<Map<String, Value>> for Template {
    type Error = serde_json::Error;

    /// A test's field that stands outside `tests` is the default for each of them.
    fn try_from(fields: Map<String, Value>) -> Result<Self, Self::Error> {
        let (shared, mut spec): (Map<_, _>, Map<_, _>) =
            fields.into_iter().partition(|(name, _)| SHARED_FIELDS.contains(&name.as_str()));
        if !shared.is_empty() {
            let tests =
                spec.entry("tests").or_insert_with(|| json!([{}])).as_array_mut().into_iter().flatten();
            for test in tests.filter_map(Value::as_object_mut) {
                shared.iter().for_each(|(name, value)| _ = test.entry(name).or_insert_with(|| value.clone()));
            }
        }
        serde_json::from_value(spec.into()).map(Self)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (mut schema, test) = (RailBenchmarkSpec::json_schema(generator), Test::json_schema(generator));
        let fields = schema.get_mut("properties").and_then(Value::as_object_mut).expect("a spec has fields");
        for name in SHARED_FIELDS {
            fields.insert(name.to_owned(), test.as_value()["properties"][name].clone());
        }
        schema
    }
}

impl Default for Qualification {
    fn default() -> Self {
        Self {
            new_nodes: false,
            startup_taint: "railkeeper.dev/unqualified".to_owned(),
            schedule: None,
            on_failure: OnFailure::Report,
            max_failed_percent: 25,
            template: Template::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Report,
    Quarantine,
    Taint,
}

impl Qualification {
    /// Refuses what the API server refuses, and a schedule whose fields are out of range.
    pub fn check(&self) -> Result<(), String> {
        if self.max_failed_percent > 100 {
            return Err(BAD_PERCENT.to_owned());
        }
        if let Some(schedule) = &self.schedule {
            if schedule.split_whitespace().count() != 5 {
                return Err(BAD_SCHEDULE.to_owned());
            }
            crontab(schedule).map_err(|error| format!("{BAD_SCHEDULE}: {error}"))?;
        }
        if self.template.0.node_selector != Default::default() || !self.template.0.node_names.is_empty() {
            return Err(
                "qualification.template cannot choose nodes: use the policy's own nodeSelector".to_owned()
            );
        }
        self.template.0.check()
    }

    /// Gives the schedule's first time after a given one.
    pub fn calendar(&self) -> impl Fn(Timestamp) -> Option<Timestamp> + use<> {
        let crontab = self.schedule.as_deref().and_then(|schedule| crontab(schedule).ok());
        move |after| Some(crontab.as_ref()?.find_next(after).ok()?.timestamp())
    }
}

fn crontab(schedule: &str) -> Result<Crontab, cronexpr::Error> {
    let mut options = ParseOptions::default();
    options.fallback_timezone_option = FallbackTimezoneOption::UTC;
    cronexpr::parse_crontab_with(&schedule.to_uppercase(), options)
}

/// How a node has fared in its policy's benchmarks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Standing {
    /// It is new, and offers nothing until it passes. An administrator may set this to false.
    pub held: bool,
    /// It has the taint railkeeper.dev/failed. An administrator may set this to false.
    pub tainted: bool,
    /// Passed, Failed, or Inconclusive if no run has been able to tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The reason for the verdict.
    pub message: String,
    /// The rails that were at fault, and have not passed since.
    #[schemars(length(max = 256))]
    pub faults: Vec<Quarantine>,
    /// The rails that were part of any failure, and have not passed since.
    #[schemars(length(max = 256))]
    pub doubted: Vec<RailId>,
    /// What was done about the faults. It is Report while the policy holds back because too many nodes have failed.
    pub action: OnFailure,
    /// The last RailBenchmark that tested it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
    /// When that ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// How many runs in a row have left something to do. Each doubles the wait for the next.
    pub setbacks: u32,
    /// Its rails at the time, to notice a change by.
    pub inventory: String,
    /// The value that the annotation railkeeper.dev/qualify had at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(written: Value) -> Qualification {
        serde_json::from_value(written).unwrap()
    }

    #[test]
    fn a_templates_traffic_class_is_the_default_of_each_test() {
        let classes = |template| {
            rules(json!({"template": template}))
                .template
                .0
                .tests
                .iter()
                .map(|it| it.traffic_class)
                .collect::<Vec<_>>()
        };
        assert_eq!(classes(json!({})), []);
        assert_eq!(classes(json!({"trafficClass": 160})), [Some(160)]);
        assert_eq!(
            classes(json!({"trafficClass": 160, "tests": [{"trafficClass": 4}, {}]})),
            [Some(4), Some(160)]
        );
    }

    #[test]
    fn a_schedule_is_read_as_a_cron_job_reads_it() {
        let next = |schedule: &str| {
            rules(json!({"schedule": schedule})).calendar()(Timestamp::UNIX_EPOCH).unwrap().to_string()
        };
        assert_eq!(
            ["0 3 * * 0", "0 3 * * 7", "0 3 * * SUN", "0 3 * * sun"].map(next),
            ["1970-01-04T03:00:00Z"; 4]
        );
        for wrong in ["61 * * * *", "0 3 * * 0 Europe/Paris", "weekly"] {
            assert!(rules(json!({"schedule": wrong})).check().unwrap_err().starts_with(BAD_SCHEDULE));
        }
    }
}
