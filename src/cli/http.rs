//! A small HTTP server, for metrics and the dashboard.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

/// Connections at once. One more closes the oldest that has yet to ask for anything.
const CONNECTIONS: usize = 64;
/// How long one connection may take. Each serves one request.
const CONNECTION_WITHIN: Duration = Duration::from_secs(10);

/// What answers requests. Their bodies are never read.
pub(super) trait Responder: Clone + Send + 'static {
    fn respond(self, request: Parts) -> impl Future<Output = Response<String>> + Send;
}

struct Visitor {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

/// Serves for as long as the runtime lives.
pub(super) async fn serve(listener: TcpListener, responder: impl Responder) {
    let mut connections = VecDeque::<Visitor>::new();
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
        connections.push_back(Visitor::serve(stream, responder.clone()));
        // It gets to read its request before a burst of others can close it.
        yield_now().await;
    }
}

impl Visitor {
    fn serve(stream: TcpStream, responder: impl Responder) -> Self {
        let has_asked = Arc::<AtomicBool>::default();
        let asked = Arc::clone(&has_asked);
        let service = service_fn(move |request: Request<Incoming>| {
            asked.store(true, Ordering::Relaxed);
            let response = responder.clone().respond(request.into_parts().0);
            async move { Ok::<_, Infallible>(response.await) }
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
