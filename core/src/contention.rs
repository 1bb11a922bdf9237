//! The parts of a policy that say what counts as contention, and what rates to expect.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    rate::Gbps,
    selector::{RailName, at_most},
};

const MOST_DOMAINS: usize = 64;
const MOST_RAILS: usize = 64;
const LONGEST_NAME: usize = 24;
const LONGEST_TOPOLOGY: usize = 131_072;

/// What makes rails one contention domain.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Contention {
    /// Which rails are one domain. Auto: those behind a PCIe link that cannot carry them all.
    /// Switch: those behind any one bridge. NUMA: those on one NUMA node. None: only the ports and
    /// virtual functions of one PCI function.
    #[serde(default)]
    pub boundary: Boundary,
    /// Where the jobs' buffers are. Host is safe for any traffic. With GPU, only the links between a
    /// rail and its nearest GPU count, because GPUDirect traffic stays under their common switch.
    #[serde(default)]
    pub traffic: Traffic,
    /// Rails that contend although the PCIe tree does not show it. These add to what the boundary
    /// finds: with boundary None, they are the only shared domains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_DOMAINS), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "two declared domains have the same name: give each its own",
    }]))]
    pub domains: Vec<DeclaredDomain>,
    /// The text of an NCCL topology file, as clouds publish for machines whose hypervisor hides the
    /// PCIe tree. Its tree replaces the visible one, for the NICs and GPUs that it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = LONGEST_TOPOLOGY), extend("x-kubernetes-validations" = [{
        "rule": "self.contains('<system')",
        "message": "ncclTopology takes the text of the file, from <system> to </system>, not its path",
    }]))]
    pub nccl_topology: Option<String>,
    /// Runs benchmarks to find rails that contend although the PCIe tree does not show it, and merges their
    /// domains. It needs three nodes, and does nothing with traffic: GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub learn: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Boundary {
    #[default]
    Auto,
    Switch,
    #[serde(rename = "NUMA")]
    Numa,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Traffic {
    #[default]
    Host,
    #[serde(rename = "GPU")]
    Gpu,
}

/// Rails that an administrator knows to contend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeclaredDomain {
    /// The domain's ID, of letters, digits, dots, dashes and underscores.
    #[schemars(length(max = LONGEST_NAME), pattern(r"^[A-Za-z0-9._-]+$"))]
    pub name: String,
    /// Its rails, each by RDMA device (mlx5_0), port (mlx5_0:1), netdev or PCI address.
    #[schemars(length(min = 1, max = MOST_RAILS))]
    pub rails: Vec<RailName>,
}

/// Rates to use in place of those that the hardware reports.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Expect {
    /// The payload rate of each rail by itself, in Gb/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self > 0.0",
        "message": "railGbps must be above 0: leave it out to use the rate that the port reports",
    }]))]
    pub rail_gbps: Option<Gbps>,
    /// The payload rate, in Gb/s, between each topmost PCIe switch and the CPU, and of each declared
    /// domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self > 0.0",
        "message": "uplinkGbps must be above 0: leave it out to use the rate that the switch reports",
    }]))]
    pub uplink_gbps: Option<Gbps>,
    /// How many rails each node has. One with fewer fails its benchmarks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<u32>,
}

impl Contention {
    /// Benchmarks use host memory, so they say nothing of the links that GPU traffic crosses.
    pub fn learns(&self) -> bool {
        self.learn && self.traffic == Traffic::Host
    }

    /// Refuses what the API server would refuse.
    pub fn check(&self) -> Result<(), String> {
        at_most(MOST_DOMAINS, "domains", &self.domains)?;
        let mut names = BTreeSet::new();
        for DeclaredDomain { name, rails } in &self.domains {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(allowed) {
                return Err(format!(
                    "{name:?} cannot name a domain: use up to {LONGEST_NAME} letters, digits, dots, dashes and \
                     underscores"
                ));
            }
            if !names.insert(name) {
                return Err("two declared domains have the same name: give each its own".to_owned());
            }
            if rails.is_empty() {
                return Err(format!("the domain {name} has no rails: list them, or remove it"));
            }
            at_most(MOST_RAILS, "rails", rails)?;
        }
        match &self.nccl_topology {
            Some(text) if text.chars().count() > LONGEST_TOPOLOGY => {
                Err(format!("ncclTopology may have at most {LONGEST_TOPOLOGY} characters"))
            }
            Some(text) if !text.contains("<system") => {
                Err("ncclTopology takes the text of the file, from <system> to </system>, not its path"
                    .to_owned())
            }
            _ => Ok(()),
        }
    }
}

impl Expect {
    /// Refuses what the API server would refuse.
    pub fn check(&self) -> Result<(), String> {
        for (field, rate, source) in
            [("railGbps", self.rail_gbps, "port"), ("uplinkGbps", self.uplink_gbps, "switch")]
        {
            if rate.is_some_and(|rate| !rate.is_positive()) {
                return Err(format!(
                    "{field} must be above 0: leave it out to use the rate that the {source} reports"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn mistakes_are_refused_with_what_to_write() {
        let domain = |name| json!({"name": name, "rails": ["mlx5_0"]});
        for (contention, advice) in [
            (json!({"domains": [domain("a"), domain("a")]}), "give each its own"),
            (json!({"domains": [domain("numa:0")]}), "use up to 24 letters"),
            (json!({"domains": [{"name": "a", "rails": []}]}), "list them"),
            (json!({"ncclTopology": "/opt/topo.xml"}), "not its path"),
        ] {
            let message = from_value::<Contention>(contention).unwrap().check().unwrap_err();
            assert!(message.contains(advice), "{message}");
        }
    }

    #[test]
    fn an_expected_rate_must_be_above_zero() {
        let check = |gbps| Expect { uplink_gbps: Some(Gbps(gbps)), ..Expect::default() }.check();
        assert!(check(0.0197).is_ok());
        assert!([0.0, -1.0, f64::NAN].into_iter().all(|gbps| check(gbps).is_err()));
    }
}
