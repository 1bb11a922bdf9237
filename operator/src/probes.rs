//! Answering the kubelet's probes.

use std::{convert::Infallible, future::ready, time::Duration};

use railkeeper_http::Reply;
use tokio::{net::TcpListener, sync::watch, time::Instant};

const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Vitals {
    /// When the API server last answered about the Lease.
    pub answered: Option<Instant>,
    pub is_listing: bool,
}

impl Vitals {
    fn readiness(&self, now: Instant) -> Result<(), String> {
        if self.answered.is_none_or(|answered| now - answered >= OUT_OF_TOUCH_AFTER) {
            Err("it cannot use its Lease: see its log".to_owned())
        } else if self.is_listing {
            Err("it leads, and has not yet listed the nodes".to_owned())
        } else {
            Ok(())
        }
    }
}

/// It must run in the task that holds the Lease, so that any answer shows that task to be alive.
pub async fn serve(listener: TcpListener, vitals: watch::Receiver<Vitals>) -> Infallible {
    let answer = move |path: String| {
        ready(match path.as_str() {
            "/healthz" => Reply::verdict(Ok(())),
            "/readyz" => Reply::verdict(vitals.borrow().readiness(Instant::now())),
            _ => Reply::not_found(),
        })
    };
    railkeeper_http::serve(listener, answer).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_ready_only_while_in_touch_and_not_listing() {
        let start = Instant::now();
        let is_ready = |answered, is_listing, now| Vitals { answered, is_listing }.readiness(now).is_ok();
        assert!(is_ready(Some(start), false, start));
        assert!(!is_ready(None, false, start));
        assert!(!is_ready(Some(start), true, start));
        assert!(!is_ready(Some(start), false, start + OUT_OF_TOUCH_AFTER));
    }
}
