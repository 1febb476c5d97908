//! `--metrics`: Prometheus metrics, health and readiness, over plain HTTP.

mod families;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus::{TEXT_FORMAT, TextEncoder};
use spadger_runtime::Handle;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub(super) use self::families::Metered;

/// Connections at once. More wait to be accepted.
const CONNECTIONS: usize = 64;
/// How long one connection may take. Each serves one request.
const CONNECTION_WITHIN: Duration = Duration::from_secs(10);
/// How long the node's loop may take to answer, and still count as healthy.
const HEALTHY_WITHIN: Duration = Duration::from_secs(5);

/// Serves `node`'s routes for as long as the runtime lives.
pub(super) async fn serve<M: Metered>(listener: TcpListener, node: Handle<M>) {
    let permits = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely the process is out of descriptors, and trying at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let node = node.clone();
        let service = service_fn(move |request| {
            respond(node.clone(), request.method().clone(), request.uri().path().to_owned())
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { drop((timeout(CONNECTION_WITHIN, connection).await, permit)) });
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
