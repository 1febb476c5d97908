//! Which view or order each request is for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::address::{Token, Visit};
use super::fleet::WatchedFleet;
use super::views::{self, View};
use crate::cli::failure::{Failure, Fallible};
use crate::cli::http::Responder;
use crate::cli::{jobs, to_json};

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Pages load only their own script, show in no other site's frame, and tell no one their address.
const GUARDS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub(super) struct Site {
    token: Token,
    pub(super) fleet: WatchedFleet,
    /// The overviews that have been drawn since the latest census, by their addresses. Browsers share them.
    overviews: Mutex<(u64, BTreeMap<String, View>)>,
}

impl Responder for Arc<Site> {
    async fn respond(self, request: Parts) -> Response<String> {
        let mut response = match self.token.admit(&request) {
            Some(visit) => {
                self.fleet.await_first_look().await;
                let routed = self.route(&request.method, &visit).await;
                routed.unwrap_or_else(|failure| self.explain(failure, &visit))
            }
            None => {
                let text =
                    "This needs the dashboard's token: open the whole URL that Spadger printed.\n";
                let mut response = answer(StatusCode::UNAUTHORIZED, TEXT, text.into());
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                response
            }
        };
        for (name, value) in GUARDS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl Site {
    pub(super) fn new(token: Token) -> Self {
        Self { token, fleet: WatchedFleet::new(), overviews: Mutex::default() }
    }

    async fn route(&self, method: &Method, visit: &Visit<'_>) -> Fallible<Response<String>> {
        let steps: Vec<_> = visit.path.split('/').filter(|step| !step.is_empty()).collect();
        let fleet = &self.fleet;
        let view = match (method, &steps[..]) {
            (&Method::POST, &["jobs", id, "cancel"]) => {
                let is_stored = fleet.cancel(id).await?;
                return redirect(if is_stored {
                    visit.link_to_job(id)
                } else {
                    visit.link("/jobs")
                });
            }
            (&Method::POST, &["jobs", id, "retry"]) => {
                fleet.retry(id).await?;
                return redirect(visit.link_to_job(id));
            }
            _ if method != Method::GET && method != Method::HEAD => {
                return Ok(answer(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET\n".into()));
            }
            (_, ["live.js"]) => {
                return Ok(answer(StatusCode::OK, SCRIPT, include_str!("live.js").into()));
            }
            (_, ["api", "status"]) => {
                return Ok(answer(StatusCode::OK, JSON, to_json(&fleet.seen().survey)?));
            }
            (_, ["api", "jobs"]) => {
                let (listed, keepers) = fleet
                    .list(visit.text("all").is_some_and(|all| all != "false" && all != "0"))
                    .await;
                let missing = [fleet.seen().view.missing.clone(), keepers].concat();
                return Ok(answer(StatusCode::OK, JSON, jobs::json(&listed, &missing)?));
            }
            (_, []) => self.overview(visit).await,
            (_, ["workers"]) => views::workers(&fleet.seen(), visit),
            (_, ["tenants"]) => views::tenants(&fleet.seen()),
            (_, ["jobs"]) => views::jobs(fleet, visit).await,
            (_, &["jobs", id]) => views::job(fleet, id, visit).await?,
            (_, &["jobs", id, "task"]) => views::task(fleet, id, visit).await?,
            _ => return Err(Failure::usage("the dashboard has no such view")),
        };
        Ok(answer(StatusCode::OK, HTML, view.page(&fleet.seen(), visit)))
    }

    async fn overview(&self, visit: &Visit<'_>) -> View {
        let (second, window) = (self.fleet.seen().second, visit.text("window").unwrap_or_default());
        let drawn = || {
            let mut drawn = self.overviews.lock().expect("nothing panics while it holds the lock");
            if drawn.0 != second {
                *drawn = (second, BTreeMap::new());
            }
            drawn
        };
        if let Some(view) = drawn().1.get(window) {
            return view.clone();
        }
        let view = views::overview(&self.fleet, visit).await;
        drawn().1.insert(window.into(), view.clone());
        view
    }

    /// What is not there is the request's fault, and anything else the fleet's.
    fn explain(&self, failure: Failure, visit: &Visit<'_>) -> Response<String> {
        let (status, title) = match failure {
            Failure::Usage(_) => (StatusCode::NOT_FOUND, "Not found"),
            Failure::Other(_) => (StatusCode::SERVICE_UNAVAILABLE, "Not now"),
        };
        answer(status, HTML, View::of_failure(title, failure).page(&self.fleet.seen(), visit))
    }
}

fn answer(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .body(body)
        .expect("the header is valid")
}

fn redirect(to: String) -> Fallible<Response<String>> {
    let response = Response::builder().status(StatusCode::SEE_OTHER).header(header::LOCATION, to);
    response.body(String::new()).map_err(Failure::other)
}
