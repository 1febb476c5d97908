//! `--metrics`: Prometheus metrics, health and readiness, over plain HTTP.

mod families;

use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use prometheus::{TEXT_FORMAT, TextEncoder};
use spadger_net::Handle;
use tokio::time::timeout;

pub(super) use self::families::Metered;
use super::http::Responder;

/// How long the node's loop may take to answer, and still count as healthy.
const HEALTHY_WITHIN: Duration = Duration::from_secs(5);

impl<M: Metered> Responder for Handle<M> {
    async fn respond(self, Parts { method, uri, .. }: Parts) -> Response<String> {
        let reading = async || {
            timeout(HEALTHY_WITHIN, self.call(|node, _| M::read(node))).await.ok().flatten()
        };
        let (status, body) = match uri.path() {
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
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, TEXT_FORMAT)
            .body(body)
            .expect("the header is valid")
    }
}
