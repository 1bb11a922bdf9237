//! Repeating a write for as long as the API server is away.

use std::time::Duration;

use tokio::time::sleep;

const RETRY: Duration = Duration::from_secs(2);
const MOST_REFUSALS: u32 = 5;

/// Results must not be lost, nor rails kept, because the API server was away for a while. A refusal, such as a
/// quota's, will not pass by itself.
pub async fn persist<T, F: Future<Output = kube::Result<T>>>(
    what: &str,
    attempt: impl Fn() -> F,
) -> kube::Result<T> {
    let mut refusals = 0;
    loop {
        let error = match attempt().await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        tracing::warn!("cannot {what}: {error}");
        // An API server that has just started refuses everyone for a moment.
        refusals +=
            u32::from(matches!(&error, kube::Error::Api(status) if status.code < 500 && status.code != 429));
        if refusals == MOST_REFUSALS {
            return Err(error);
        }
        sleep(RETRY).await;
    }
}
