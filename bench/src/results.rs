//! Everything that a run found, and the format in which it is stored.

use std::io::{self, BufReader, BufWriter, Read};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use railkeeper_core::{
    benchmark::{
        Cause, Finding, Fleet, Measurement, Node, RailSummary, Severity, Site, Test, Verdict, judge,
        patterns::{self, Trial},
    },
    fabric::{Fabric, HopGroup},
};
use serde::{Deserialize, Serialize};

/// Stored results are this, one byte of version, and gzipped JSON.
const MAGIC: &[u8] = b"RAILKPR";
const VERSION: u8 = 1;
/// Several times what qualifying 2,000 nodes of 8 rails gives.
const MOST_JSON_BYTES: u64 = 1 << 30;

/// A finished benchmark.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub verdict: Verdict,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub tests: Vec<Test>,
    pub nodes: Vec<Node>,
    pub measurements: Vec<Measurement>,
    #[serde(default, skip_serializing_if = "Fabric::is_empty")]
    pub fabric: Fabric,
    /// The steps of the tests that ask for a pattern.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<Trial>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableResults {
    #[error("these are not railkeeper's results")]
    Foreign,
    #[error(
        "the results are in format {0}, and this railkeeper reads format {VERSION}: use the version that wrote them"
    )]
    Version(u8),
    #[error("the results unpack to more than {0} bytes")]
    TooLarge(u64),
    #[error("the results are damaged: {0}")]
    Damaged(serde_json::Error),
}

impl Results {
    pub fn judge(tests: Vec<Test>, nodes: Vec<Node>, measurements: Vec<Measurement>) -> Self {
        let findings = judge::findings(&tests, &Fleet::new(&nodes), &measurements);
        Self {
            verdict: Verdict::of(&findings),
            findings,
            tests,
            nodes,
            measurements,
            fabric: Fabric::default(),
            trials: Vec::new(),
        }
    }

    /// The results of a run that could not begin.
    pub fn nothing(cause: Cause, message: impl Into<String>) -> Self {
        let findings = vec![Finding::new(Severity::Inconclusive, cause, message)];
        Self { verdict: Verdict::of(&findings), findings, ..Self::judge(Vec::new(), Vec::new(), Vec::new()) }
    }

    /// Takes in what was found outside the measurements. Such findings are causes, so they come first.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.splice(..0, findings);
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        self.verdict = Verdict::of(&self.findings);
    }

    /// Takes in the steps of the tests that ask for a pattern.
    pub fn with_trials(mut self, trials: Vec<Trial>) -> Self {
        let findings = patterns::findings(&self.tests, &Fleet::new(&self.nodes), &trials);
        let causes = std::mem::replace(&mut self.findings, findings);
        self.add(causes);
        Self { trials, ..self }
    }

    /// One row for each rail.
    pub fn summary(&self) -> Vec<RailSummary> {
        RailSummary::of(&self.tests, &Fleet::new(&self.nodes), &self.measurements)
    }

    /// The pairs, by how many switches lie between them.
    pub fn hop_groups(&self) -> Vec<HopGroup> {
        HopGroup::of(&self.fabric, &self.tests, &Fleet::new(&self.nodes), &self.measurements)
    }

    /// The rails that were measured as senders.
    pub fn measured(&self) -> std::collections::BTreeSet<&Site> {
        let flows = self.measurements.iter().flat_map(|measurement| &measurement.flows);
        flows.map(|flow| &flow.pair.from).chain(self.trials.iter().flat_map(Trial::measured)).collect()
    }

    /// How many rails were measured as senders, and how many there are under test.
    pub fn coverage(&self) -> (usize, usize) {
        let under_test = || self.nodes.iter().filter(|node| !node.partner_only);
        let senders = self.measured();
        let sites = || under_test().flat_map(|node| node.rails.iter().map(|rail| node.site(rail)));
        (sites().filter(|site| senders.contains(site)).count(), sites().count())
    }

    /// The reason for the verdict, in a sentence or two. A pass says what it does not cover.
    pub fn headline(&self) -> String {
        if let Some(worst) = self.findings.first().filter(|worst| worst.severity > Severity::Warning) {
            return worst.message.clone();
        }
        let (measured, rails) = self.coverage();
        let unrated = self.nodes.iter().flat_map(Node::available).all(|rail| rail.expected.is_none());
        let yardstick = if unrated { ", with no expected rate to hold them to" } else { "" };
        format!("{measured} of {rails} rails were measured{yardstick}. GPU memory was not tested")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let pack = || -> io::Result<Vec<u8>> {
            let mut json =
                BufWriter::new(GzEncoder::new([MAGIC, &[VERSION]].concat(), Compression::default()));
            serde_json::to_writer(&mut json, self)?;
            json.into_inner()?.finish()
        };
        pack().expect("results serialise, and writing to memory cannot fail")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, UnreadableResults> {
        Self::unpack(bytes, MOST_JSON_BYTES)
    }

    fn unpack(bytes: &[u8], limit: u64) -> Result<Self, UnreadableResults> {
        match bytes.strip_prefix(MAGIC) {
            Some([VERSION, packed @ ..]) => {
                let mut json = GzDecoder::new(packed).take(limit);
                serde_json::from_reader(BufReader::new(&mut json)).map_err(|error| match json.limit() {
                    0 => UnreadableResults::TooLarge(limit),
                    _ => UnreadableResults::Damaged(error),
                })
            }
            Some([version, ..]) => Err(UnreadableResults::Version(*version)),
            _ => Err(UnreadableResults::Foreign),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a qualification of the lab. Every later release must open it whole.
    #[test]
    fn stored_results_open_whole() {
        let stored = include_bytes!("../samples/results-v1.bin");
        let json: serde_json::Value =
            serde_json::from_reader(GzDecoder::new(&stored[MAGIC.len() + 1..])).unwrap();
        let results = Results::from_bytes(stored).unwrap();
        assert_eq!((results.verdict, results.coverage()), (Verdict::Passed, (8, 8)));
        assert_eq!(serde_json::to_value(results).unwrap(), json);
    }

    #[test]
    fn bytes_that_are_foreign_newer_cut_short_or_too_large_are_refused() {
        let results = Results::judge(vec![Test::default()], vec![Node::new("a", vec![])], vec![]);
        let bytes = results.to_bytes();
        assert_eq!(Results::from_bytes(&bytes).unwrap(), results);
        assert!(matches!(Results::from_bytes(b"{}"), Err(UnreadableResults::Foreign)));
        assert!(matches!(Results::from_bytes(b"RAILKPR\x02"), Err(UnreadableResults::Version(2))));
        assert!(matches!(Results::from_bytes(&bytes[..bytes.len() - 4]), Err(UnreadableResults::Damaged(_))));
        assert!(matches!(Results::unpack(&bytes, 100), Err(UnreadableResults::TooLarge(100))));
    }
}
