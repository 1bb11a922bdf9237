//! How each node and each rail came out of a run.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_bench::Results;
use railkeeper_core::benchmark::{Finding, Node, Rail, RailSummary, Severity, Site};

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Passed,
    Untested,
    Inconclusive,
    /// It is one end of a pair that failed, and the evidence does not say which end is at fault.
    Suspect,
    Failed,
}

impl Standing {
    pub fn by(finding: &Finding) -> Self {
        match finding.severity {
            Severity::Failure if finding.is_blame() => Self::Failed,
            Severity::Failure => Self::Suspect,
            Severity::Inconclusive => Self::Inconclusive,
            Severity::Warning | Severity::Info => Self::Passed,
        }
    }

    fn by_all(findings: &[&Finding]) -> Self {
        findings.iter().map(|finding| Self::by(finding)).max().unwrap_or(Self::Passed)
    }

    pub fn word(self) -> String {
        format!("{self:?}")
    }
}

pub struct NodeStanding<'a> {
    pub node: &'a Node,
    /// Those that name none of its rails.
    pub findings: Vec<&'a Finding>,
    pub rails: Vec<RailStanding<'a>>,
}

pub struct RailStanding<'a> {
    pub rail: &'a Rail,
    pub summary: RailSummary,
    /// Worst first.
    pub findings: Vec<&'a Finding>,
    pub standing: Standing,
}

impl NodeStanding<'_> {
    pub fn standing(&self) -> Standing {
        self.rails.iter().map(|rail| rail.standing).fold(Standing::by_all(&self.findings), Standing::max)
    }
}

impl RailStanding<'_> {
    /// The findings that gave it its standing.
    pub fn reasons(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().copied().filter(|finding| match self.standing {
            Standing::Passed => false,
            Standing::Untested => finding.severity == Severity::Warning,
            _ => Standing::by(finding) > Standing::Passed,
        })
    }

    /// Such as `LinkErrors, Slow`.
    pub fn causes(&self) -> String {
        let causes: BTreeSet<String> = self.reasons().map(|finding| format!("{:?}", finding.cause)).collect();
        Vec::from_iter(causes).join(", ")
    }
}

/// The findings that name each rail, worst first. One about a pair counts for the far end too.
pub fn by_rail(results: &Results) -> BTreeMap<Site, Vec<&Finding>> {
    let mut partners = BTreeMap::<&Site, BTreeSet<&Site>>::new();
    let stepped = results.measurements.iter().flat_map(|measurement| &measurement.step.pairs);
    for pair in stepped.chain(results.trials.iter().flat_map(|trial| &trial.pairs)) {
        partners.entry(&pair.from).or_default().insert(&pair.to);
    }
    let mut named = BTreeMap::<Site, Vec<&Finding>>::new();
    for finding in &results.findings {
        let mut sites = BTreeSet::new();
        for (node, rail) in finding.node.iter().cycle().zip(&finding.rails) {
            let site = Site::new(node, rail);
            let far = partners.get(&site).into_iter().flatten();
            sites
                .extend(far.filter(|far| Some(&far.node) == finding.peer.as_ref()).map(|far| (*far).clone()));
            sites.insert(site);
        }
        sites.into_iter().for_each(|site| named.entry(site).or_default().push(finding));
    }
    named
}

/// The nodes under test, in the order in which people count them.
pub fn nodes(results: &Results) -> Vec<NodeStanding<'_>> {
    let mut named = by_rail(results);
    let measured = results.measured();
    let site_of = |row: &RailSummary| Site::new(&row.node, &row.rail);
    let mut summaries: BTreeMap<Site, RailSummary> =
        results.summary().into_iter().map(|row| (site_of(&row), row)).collect();
    let mut general = BTreeMap::<&String, Vec<&Finding>>::new();
    for finding in results.findings.iter().filter(|finding| finding.rails.is_empty()) {
        finding.node.iter().for_each(|node| general.entry(node).or_default().push(finding));
    }

    let mut nodes = Vec::new();
    for node in results.nodes.iter().filter(|node| !node.partner_only) {
        let mut rails = Vec::new();
        for rail in &node.rails {
            let site = node.site(rail);
            let Some(summary) = summaries.remove(&site) else { continue };
            let findings = named.remove(&site).unwrap_or_default();
            let least = if measured.contains(&site) { Standing::Passed } else { Standing::Untested };
            rails.push(RailStanding {
                rail,
                summary,
                standing: Standing::by_all(&findings).max(least),
                findings,
            });
        }
        nodes.push(NodeStanding { node, findings: general.remove(&node.name).unwrap_or_default(), rails });
    }
    nodes.sort_by_cached_key(|it| counted(&it.node.name));
    nodes
}

/// A key that puts node-9 before node-10.
pub fn counted(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run)).collect()
}

/// Findings of one severity and cause together, worst first.
pub fn by_cause<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    let mut groups = Vec::<Vec<&Finding>>::new();
    for finding in findings {
        match groups.iter_mut().find(|it| (it[0].severity, it[0].cause) == (finding.severity, finding.cause))
        {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
}
