//! The small HTTP server behind probes and metrics. It only reads, and asks for no credentials.
//!
//! ```no_run
//! # async fn example() -> std::io::Result<()> {
//! use railkeeper_http::{Reply, serve};
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//! let answer = |path: String| async move {
//!     match path.as_str() {
//!         "/healthz" => Reply::verdict(Ok(())),
//!         _ => Reply::not_found(),
//!     }
//! };
//! match serve(listener, answer).await {}
//! # }
//! ```

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

const MOST_CONNECTIONS: usize = 64;
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Reply(Response<String>);

impl Reply {
    pub fn page(content_type: &'static str, body: String) -> Self {
        Self::new(StatusCode::OK, content_type, body)
    }

    /// A probe's answer: 200, or 503 with what is wrong.
    pub fn verdict(verdict: Result<(), String>) -> Self {
        match verdict {
            Ok(()) => Self::page(TEXT, "ok\n".to_owned()),
            Err(problem) => Self::new(StatusCode::SERVICE_UNAVAILABLE, TEXT, problem + "\n"),
        }
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, TEXT, "there is no such page\n".to_owned())
    }

    fn new(status: StatusCode, content_type: &'static str, body: String) -> Self {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self(response)
    }
}

/// Answers each GET by its path, until it is dropped.
///
/// Connections are accepted only while this future is polled. Poll it in the task that does the service's
/// work, and a task that is stuck fails its probes.
pub async fn serve<F>(
    listener: TcpListener,
    answer: impl Fn(String) -> F + Clone + Send + 'static,
) -> Infallible
where
    F: Future<Output = Reply> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let mut open: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        // The oldest gives way. Turning the newest away would let idle clients fail the liveness probe.
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tasks.spawn(converse(stream, answer.clone())));
    }
}

async fn converse<F: Future<Output = Reply>>(stream: TcpStream, answer: impl Fn(String) -> F) {
    let service = service_fn(move |request: Request<Incoming>| {
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let reply = reads.then(|| answer(request.uri().path().to_owned()));
        async move {
            let Reply(response) = match reply {
                Some(reply) => reply.await,
                None => Reply::new(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n".to_owned()),
            };
            Ok::<_, Infallible>(response)
        }
    });
    let connection = (http1::Builder::new().keep_alive(false).max_buf_size(LONGEST_REQUEST))
        .serve_connection(TokioIo::new(stream), service);
    // A client that is slow, or speaks no HTTP, has only itself to tell.
    let _ = timeout(LONGEST_CONNECTION, connection).await;
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn start() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, |path: String| async move {
            Reply::verdict(if path == "/readyz" { Ok(()) } else { Err("it is starting".to_owned()) })
        }));
        address
    }

    async fn ask(address: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(format!("{request} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn a_failed_probe_says_why_and_nothing_can_be_written() {
        let address = start().await;
        assert!(ask(address, "GET /readyz?verbose").await.starts_with("HTTP/1.1 200"));
        let failed = ask(address, "GET /other").await;
        assert!(failed.starts_with("HTTP/1.1 503") && failed.ends_with("it is starting\n"), "{failed}");
        assert!(ask(address, "POST /readyz").await.starts_with("HTTP/1.1 405"));
    }

    #[tokio::test]
    async fn idle_clients_give_way_to_a_probe() {
        let address = start().await;
        let mut idle = Vec::new();
        for _ in 0..MOST_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(ask(address, "GET /readyz").await.starts_with("HTTP/1.1 200"));
        let closed = timeout(LONGEST_CONNECTION / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
    }
}
