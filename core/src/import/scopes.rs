//! Sorts the pools into policies. Several plugins can run on a node, but only one policy governs it.

use std::collections::BTreeSet;

use super::{Notes, Source, pools, unique_name};
use crate::{
    labels::{Labels, NodeSelector, Operator},
    pool::{self, Pool},
};

/// Each is compared with each other.
pub const MOST_SOURCES: usize = 256;

/// The pools for one set of nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub name: String,
    pub nodes: NodeSelector,
    /// How many of the other policies select all its nodes. It has their pools too, and must win over them.
    pub depth: i32,
    pub pools: Vec<Pool>,
}

/// Policies whose names start with `stem`. There is none if no pool can be carried over.
pub fn policies(sources: &[Source], stem: &str, notes: &mut Notes) -> Result<Vec<Policy>, String> {
    if sources.len() > MOST_SOURCES {
        return Err(format!("there are more than {MOST_SOURCES} configurations: import fewer at a time"));
    }
    let mut read = Vec::new();
    for source in sources {
        read.push((source, pools(source, notes)?));
    }
    read.retain(|(_, pools)| !pools.is_empty());

    let (mut policies, mut suffixes) = (Vec::<Policy>::new(), BTreeSet::new());
    for (scope, _) in &read {
        if policies.iter().any(|policy| policy.nodes == scope.nodes) {
            continue;
        }
        let applying = read.iter().filter(|(source, _)| includes(&source.nodes, &scope.nodes));
        let pools =
            together(applying.flat_map(|(source, pools)| pools.iter().map(move |pool| (*source, pool))))?;
        let name =
            format!("{stem}-{}", unique_name(&scope.label, &mut suffixes)).trim_end_matches('-').to_owned();
        policies.push(Policy { name, nodes: scope.nodes.clone(), depth: 0, pools });
    }

    for index in 0..policies.len() {
        let this = &policies[index];
        let around =
            policies.iter().filter(|other| other.nodes != this.nodes && includes(&other.nodes, &this.nodes));
        let rival = policies[..index].iter().find(|other| {
            let settled = |a, b| includes(a, b) || excludes(a, b);
            other.pools != this.pools
                && !settled(&other.nodes, &this.nodes)
                && !settled(&this.nodes, &other.nodes)
        });
        notes.cautions.extend(rival.map(|other| {
            format!(
                "a node that both {} and {} select gets the pools of only one of them",
                other.name, this.name
            )
        }));
        policies[index].depth = around.fold(0, |depth, _| depth + 1);
    }
    Ok(policies)
}

/// Names the pools of one policy after their resources.
fn together<'a>(found: impl Iterator<Item = (&'a Source, &'a Pool)>) -> Result<Vec<Pool>, String> {
    let mut kept: Vec<(&Source, &Pool)> = Vec::new();
    for (source, pool) in found {
        match kept.iter().find(|(_, other)| other.resource_name == pool.resource_name) {
            None if kept.len() == pool::MOST_POOLS => {
                return Err(format!("a node would have more than {} pools: import fewer", pool::MOST_POOLS));
            }
            None => kept.push((source, pool)),
            Some((_, same)) if *same == pool => {}
            Some((first, _)) => {
                return Err(format!(
                    "{:?} has two meanings, in {} and in {}. If they are for different nodes, import each with its \
                     own --name and --node-selector",
                    pool.resource(),
                    first.origin,
                    source.origin
                ));
            }
        }
    }
    let mut names = BTreeSet::from(["probe".to_owned()]);
    let named = |(_, pool): (_, &Pool)| {
        let name = unique_name(pool.resource().rsplit('/').next().unwrap_or_default(), &mut names);
        Pool { name, ..pool.clone() }
    };
    Ok(kept.into_iter().map(named).collect())
}

/// Whether `outer` plainly selects every node that `inner` does.
fn includes(outer: &NodeSelector, inner: &NodeSelector) -> bool {
    outer.match_labels.iter().all(|(key, value)| inner.match_labels.get(key) == Some(value))
        && outer.match_expressions.iter().all(|requirement| inner.match_expressions.contains(requirement))
}

/// Whether `a` wants a label to have one of some values, and `b` takes none of those.
fn excludes(a: &NodeSelector, b: &NodeSelector) -> bool {
    let listed = a.match_expressions.iter().filter(|requirement| requirement.operator == Operator::In);
    let mut wanted = (a.match_labels.iter().map(|(key, value)| (key, std::slice::from_ref(value))))
        .chain(listed.map(|requirement| (&requirement.key, &requirement.values[..])));
    wanted.any(|(key, values)| {
        let mut on_key = b.clone();
        on_key.match_labels.retain(|other, _| other == key);
        on_key.match_expressions.retain(|requirement| requirement.key == *key);
        values.iter().all(|value| !on_key.matches(&Labels::from([(key.clone(), value.clone())])))
    })
}
