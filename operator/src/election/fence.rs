//! Keeping a leader that may have been replaced from writing.

use http::Request;
use kube::{Client, client::Body};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tower::{BoxError, service_fn};

/// Reads always pass. A write waits while `until` is past, and is abandoned if that passes before its answer.
pub fn around(client: Client, until: watch::Receiver<Instant>) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let (client, mut until) = (client.clone(), until.clone());
        async move {
            if request.method().is_safe() {
                return Ok(client.send(request).await?);
            }
            until.wait_for(|until| Instant::now() < *until).await?;
            tokio::select! {
                biased;
                () = passed(until) => Err(BoxError::from("the operator's Lease was not renewed in time")),
                response = client.send(request) => Ok(response?),
            }
        }
    };
    Client::new(service_fn(send), namespace)
}

async fn passed(until: watch::Receiver<Instant>) {
    loop {
        let end = *until.borrow();
        if end <= Instant::now() {
            return;
        }
        sleep_until(end).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, time::Duration};

    use http::Response;
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// In front of a server that takes two seconds to answer.
    fn fenced() -> (Client, watch::Sender<Instant>) {
        let server = service_fn(|_: Request<Body>| async {
            sleep(2 * SECOND).await;
            Ok::<_, Infallible>(Response::new(Body::empty()))
        });
        let (renew, until) = watch::channel(Instant::now());
        (around(Client::new(server, ""), until), renew)
    }

    async fn send(client: &Client, method: &str) -> Option<bool> {
        let request = Request::builder().method(method).body(Body::empty()).unwrap();
        timeout(60 * SECOND, client.send(request)).await.ok().map(|response| response.is_ok())
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_for_the_next_renewal_and_a_read_does_not() {
        let (client, renew) = fenced();
        assert_eq!([send(&client, "GET").await, send(&client, "DELETE").await], [Some(true), None]);
        let renewal = async {
            sleep(30 * SECOND).await;
            renew.send_replace(Instant::now() + 10 * SECOND);
        };
        assert_eq!(tokio::join!(send(&client, "PATCH"), renewal).0, Some(true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_outlasts_the_lease_is_abandoned() {
        let (client, renew) = fenced();
        renew.send_replace(Instant::now() + SECOND);
        assert_eq!(send(&client, "POST").await, Some(false));
    }
}
