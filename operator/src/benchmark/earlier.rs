//! The rates of an earlier benchmark, for a new one to be compared with.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kube::{Api, Client};
use railkeeper_bench::Results;
use railkeeper_core::{benchmark::Test, rate::Gbps};
use railkeeper_crds::{RailBenchmark, RailBenchmarkSpec, stored};

use super::rates;

/// By node, then by PCI address and port.
pub async fn rates(
    client: Client,
    spec: &RailBenchmarkSpec,
) -> Result<BTreeMap<String, BTreeMap<String, Gbps>>> {
    let Some(name) = &spec.compare_with else { return Ok(BTreeMap::new()) };
    let earlier = Api::<RailBenchmark>::all(client.clone()).get_opt(name).await?;
    let earlier = earlier.with_context(|| format!("there is no RailBenchmark {name}"))?;
    let results = Results::from_bytes(&stored::load(client, &earlier).await?)?;
    ensure!(
        traffic(&results.tests).is_some_and(|then| Some(then) == traffic(&spec.tests)),
        "the first bandwidth test of {name} has another operation, size or direction than this one's"
    );
    let rates = rates::of(&results);
    ensure!(!rates.is_empty(), "{name} measured no rail by itself");
    Ok(rates)
}

/// What must be the same for two runs' rates to be comparable.
fn traffic(tests: &[Test]) -> Option<impl PartialEq + use<>> {
    let default = tests.is_empty().then(Test::default);
    let test = tests.iter().chain(&default).find(|test| test.rates_rails())?;
    Some((test.operation, test.sizes().pop(), test.direction))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn runs_are_compared_by_their_first_test_that_rates_rails() {
        let is_like_the_default =
            |tests: Value| traffic(&from_value::<Vec<Test>>(tests).unwrap()) == traffic(&[]);
        assert!(is_like_the_default(
            json!([{"measure": "Latency"}, {"ring": true, "messageSize": "1Mi"}, {}])
        ));
        assert!(!is_like_the_default(json!([{"operation": "Read"}, {}])));
        assert!(!is_like_the_default(json!([{"measure": "Latency"}])));
    }
}
