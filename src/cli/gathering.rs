//! Waiting for a client to see the fleet.

use spadger_client::{Client, View};
use spadger_link::Unreachable;
use spadger_loadgen::Generator;
use spadger_protocol::{Span, Time};
use spadger_runtime::{Handle, clock, describe};

use super::failure::{Failure, Fallible};
use super::nodes::{self, POLL};

/// How long a fleet may go without a new connection: one that is starting here, and a running one.
const STARTING: Span = Span::secs(30);
const RUNNING: Span = Span::secs(2);

/// Waits until every scheduler of a fleet that was started here has every worker.
pub(super) async fn whole(
    client: &Handle<Client<Generator>>,
    schedulers: usize,
    workers: usize,
) -> Fallible<View> {
    let mut sight = Sight::new();
    loop {
        let unchanged_for = sight.refresh(client).await?;
        let View { schedulers: some, workers: others, uniform, .. } = sight.view;
        if uniform && some >= schedulers && others >= workers {
            return Ok(sight.view);
        } else if unchanged_for > STARTING {
            return Err(Failure::run(format!(
                "only {some} of {schedulers} schedulers and {others} of {workers} workers came up"
            )));
        }
    }
}

/// Waits until `client` sees all that it can reach of a running fleet.
pub(super) async fn reachable(client: &Handle<Client<Generator>>) -> Fallible<View> {
    let mut sight = Sight::new();
    while sight.refresh(client).await? < RUNNING && !sight.is_settled() {}
    match sight.view {
        View { schedulers: 0, .. } => Err(Failure::run(format!(
            "cannot reach a scheduler at {}",
            describe(&sight.unreachable)
        ))),
        View { workers: 0, .. } => {
            Err(Failure::run("the fleet has no workers: start one with `spadger worker`"))
        }
        view => Ok(view),
    }
}

/// What a client last saw.
struct Sight {
    view: View,
    changed: Time,
    unreachable: Vec<Unreachable>,
    alone: bool,
}

impl Sight {
    fn new() -> Self {
        Self { view: View::default(), changed: clock::now(), unreachable: Vec::new(), alone: true }
    }

    /// Looks again after a moment, and returns how long the view has been the same.
    async fn refresh(&mut self, client: &Handle<Client<Generator>>) -> Fallible<Span> {
        tokio::time::sleep(POLL).await;
        let look = client.call(|node, _| {
            (node.machine().view(), node.unreachable(), node.schedulers().is_empty())
        });
        let before = self.view;
        (self.view, self.unreachable, self.alone) = look.await.ok_or_else(nodes::ended)?;
        if self.view != before {
            self.changed = clock::now();
        }
        Ok(clock::now() - self.changed)
    }

    fn is_settled(&self) -> bool {
        let all_tried = self.unreachable.iter().all(|missing| missing.cause.is_some());
        all_tried && (self.alone || (self.view.workers > 0 && self.view.uniform))
    }
}
