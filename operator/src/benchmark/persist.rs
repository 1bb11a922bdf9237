//! Repeating a write for as long as the API server is away.

use railkeeper_crds::retry::Retry;

const MOST_REFUSALS: u32 = 5;

/// Results must not be lost, nor rails kept, because the API server was away for a while. A refusal, such as a
/// quota's, will not pass by itself.
pub async fn persist<T, F: Future<Output = kube::Result<T>>>(
    what: &str,
    attempt: impl Fn() -> F,
) -> kube::Result<T> {
    let (mut refusals, mut retry) = (0, Retry::default());
    loop {
        let error = match attempt().await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        tracing::warn!("cannot {what}: {error}");
        // An API server that has just started refuses everyone for a moment.
        refusals += u32::from(is_refusal(&error));
        if refusals == MOST_REFUSALS {
            return Err(error);
        }
        retry.pause().await;
    }
}

/// As against an API server that is away or overloaded.
pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code < 500 && status.code != 429)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kube::core::Status;

    use super::*;

    /// Whether it got through twenty answers with this code, and how often it asked.
    async fn through(code: u16) -> (bool, u32) {
        let asked = Cell::new(0);
        let attempt = || async {
            asked.set(asked.get() + 1);
            let failure = kube::Error::Api(Status::failure("", "").with_code(code).boxed());
            if asked.get() > 20 { Ok(()) } else { Err(failure) }
        };
        (persist("write", attempt).await.is_ok(), asked.get())
    }

    #[tokio::test(start_paused = true)]
    async fn it_outlasts_a_server_in_trouble_and_gives_in_to_a_refusal() {
        assert_eq!([through(503).await, through(429).await], [(true, 21); 2]);
        assert_eq!(through(403).await, (false, MOST_REFUSALS));
    }
}
