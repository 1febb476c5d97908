//! `--metrics`: Prometheus metrics, health and readiness, over plain HTTP.

mod families;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus::{TEXT_FORMAT, TextEncoder};
use spadger_net::Handle;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

pub(super) use self::families::Metered;

/// Connections at once. One more closes the oldest that has yet to ask for anything.
const CONNECTIONS: usize = 64;
/// How long one connection may take. Each serves one request.
const CONNECTION_WITHIN: Duration = Duration::from_secs(10);
/// How long the node's loop may take to answer, and still count as healthy.
const HEALTHY_WITHIN: Duration = Duration::from_secs(5);

struct Scraper {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

/// Serves `node`'s routes for as long as the runtime lives.
pub(super) async fn serve<M: Metered>(listener: TcpListener, node: Handle<M>) {
    let mut connections = VecDeque::<Scraper>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely the process is out of descriptors, and trying at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= CONNECTIONS {
            let idle = connections.iter().position(|one| !one.has_asked.load(Ordering::Relaxed));
            if let Some(oldest) = connections.remove(idle.unwrap_or(0)) {
                oldest.task.abort();
            }
        }
        connections.push_back(Scraper::serve(stream, node.clone()));
        // It gets to read its request before a burst of others can close it.
        yield_now().await;
    }
}

impl Scraper {
    fn serve<M: Metered>(stream: TcpStream, node: Handle<M>) -> Self {
        let has_asked = Arc::<AtomicBool>::default();
        let asked = Arc::clone(&has_asked);
        let service = service_fn(move |request| {
            asked.store(true, Ordering::Relaxed);
            respond(node.clone(), request.method().clone(), request.uri().path().to_owned())
        });
        // A scraper may close its side as soon as it has sent its request.
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async move { drop(timeout(CONNECTION_WITHIN, connection).await) });
        Self { task, has_asked }
    }
}

async fn respond<M: Metered>(
    node: Handle<M>,
    method: Method,
    path: String,
) -> Result<Response<String>, Infallible> {
    let reading =
        async || timeout(HEALTHY_WITHIN, node.call(|node, _| M::read(node))).await.ok().flatten();
    let (status, body) = match path.as_str() {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET\n".into())
        }
        route @ ("/metrics" | "/healthz" | "/readyz") => match (route, reading().await) {
            (_, None) => (StatusCode::SERVICE_UNAVAILABLE, "the node does not answer\n".into()),
            ("/metrics", Some((families, _))) => (
                StatusCode::OK,
                TextEncoder::new()
                    .encode_to_string(&families)
                    .expect("every family has a name and a sample"),
            ),
            ("/readyz", Some((_, Err(cause)))) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
            }
            _ => (StatusCode::OK, "ok\n".into()),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, TEXT_FORMAT)
        .body(body)
        .expect("the header is valid"))
}
