//! Turns the configuration of the RDMA shared-device plugin or the SR-IOV plugin into pools.
//!
//! A pool keeps its resource name, and never selects a NIC that it did not select there. One that cannot be
//! written so is left out whole, and named.

mod fields;
mod scopes;
mod shared;
mod sriov;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, rc::Rc};

use serde_json::Value;

use self::fields::{Fields, Remarks};
pub use self::scopes::{MOST_SOURCES, Policy, policies};
use crate::{labels::NodeSelector, pool::Pool};

/// One plugin's configuration, with what its manifest says around it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Source {
    /// Where it was found, in words.
    pub origin: String,
    /// What tells its policy's name from others', such as the name of a NicNodePolicy.
    pub label: String,
    pub nodes: NodeSelector,
    pub configuration: Rc<Value>,
    /// The SR-IOV plugin's `--resource-prefix`.
    pub prefix: Option<String>,
    pub cdi: bool,
}

/// What the administrator must know before applying the result.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Notes {
    /// What the result lacks.
    pub losses: Vec<String>,
    /// What was assumed, or is not needed.
    pub cautions: Vec<String>,
}

const LISTS: [&str; 2] = ["configlist", "resourcelist"];

/// Whether this is the top of either plugin's configuration.
pub fn is_configuration(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.keys().any(|key| LISTS.contains(&&*key.to_lowercase())))
}

/// Whether text that may not even parse is meant to be one.
pub fn looks_like_configuration(text: &str) -> bool {
    let text = text.to_lowercase();
    LISTS.iter().any(|list| text.contains(list))
}

/// Far more than a policy can hold. It bounds the comparing of each entry with those before it.
const MOST_ENTRIES: usize = 256;

/// The pools that can be carried over, in order. They are not named yet.
fn pools(source: &Source, notes: &mut Notes) -> Result<Vec<Pool>, String> {
    let mut remarks = Remarks::default();
    let mut fields = Fields::of(&source.configuration, &mut remarks);
    let (shared, sriov) = (fields.entries("configList"), fields.entries("resourceList"));
    if fields.take("periodicUpdateInterval").is_some() {
        fields.caution(
            "periodicUpdateInterval is not needed: the agent follows the kernel's events".to_owned(),
        );
    }
    fields.finish(|_| true);
    if shared.len() + sriov.len() > MOST_ENTRIES {
        remarks.refusals.push(format!("it has more than {MOST_ENTRIES} resources"));
    }
    if !remarks.refusals.is_empty() {
        return Err(format!("{}: {}", source.origin, remarks.refusals.join("; ")));
    }
    notes.cautions.extend(remarks.cautions.iter().map(|caution| format!("{}: {caution}", source.origin)));

    let mut pools = Vec::new();
    let mut keep = |pool: Pool, mut remarks: Remarks| {
        let pool = Pool { cdi: source.cdi, management_nodes: true, ..pool };
        if remarks.refusals.is_empty() {
            remarks.refusals.extend(pool.check().err());
        }
        let about = |text: &str| format!("{}: {:?} {text}", source.origin, pool.resource());
        let is_kept = remarks.refusals.is_empty();
        if is_kept {
            notes.losses.extend(remarks.losses.iter().map(|loss| about(loss)));
            notes.cautions.extend(remarks.cautions.iter().map(|caution| about(caution)));
            pools.push(pool);
        } else {
            notes.losses.push(about(&format!("is left out: {}", remarks.refusals.join("; "))));
        }
        is_kept
    };
    for entry in shared {
        let mut remarks = Remarks::default();
        keep(shared::pool(entry, &mut remarks), remarks);
    }
    let mut left_out = Vec::new();
    for entry in sriov {
        let mut remarks = Remarks::default();
        let pool = sriov::pool(entry, source.prefix.as_deref(), &left_out, &mut remarks);
        if !keep(pool.clone(), remarks) {
            left_out.push(pool);
        }
    }
    Ok(pools)
}

/// A DNS label of at most 40 characters that looks like the text, and is not taken yet.
fn unique_name(text: &str, taken: &mut BTreeSet<String>) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    stem.truncate(36);
    let stem = stem.trim_end_matches('-');
    let (mut name, mut number) = (stem.to_owned(), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{stem}-{number}").trim_start_matches('-').to_owned();
    }
    name
}
