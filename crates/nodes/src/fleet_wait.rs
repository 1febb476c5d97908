//! Waiting until a client sees the fleet.

use std::io;
use std::time::Duration;

use spadger_client::{Client, Source, View};
use spadger_core::{Span, Time};
use spadger_link::Unreachable;
use spadger_net::Handle;
use spadger_os::clock;

use crate::{describe, node_ended};

/// How often the client is asked what it sees.
const POLL: Duration = Duration::from_millis(5);
/// How long a fleet that is starting here may go without a new connection.
const STARTING_PATIENCE: Span = Span::secs(30);
/// How long a fleet that was running already may go without a new connection.
const RUNNING_PATIENCE: Span = Span::secs(2);

/// Waits until every scheduler of a fleet that was started here has every worker.
pub async fn wait_for_all<S: Source + 'static>(
    client: &Handle<Client<S>>,
    schedulers: usize,
    workers: usize,
) -> io::Result<View> {
    let mut watch = FleetSighting::new();
    loop {
        watch.refresh(client).await?;
        let view = watch.view;
        if view.uniform && view.schedulers >= schedulers && view.workers >= workers {
            return Ok(view);
        }
        if watch.unchanged_for() > STARTING_PATIENCE {
            return Err(io::Error::other(format!(
                "only {} of {schedulers} schedulers and {} of {workers} workers came up",
                view.schedulers, view.workers
            )));
        }
    }
}

/// Waits until `client` sees all that it can reach of a running fleet.
pub async fn wait_for_reachable<S: Source + 'static>(
    client: &Handle<Client<S>>,
) -> io::Result<View> {
    let mut watch = FleetSighting::new();
    while watch.unchanged_for() < RUNNING_PATIENCE {
        watch.refresh(client).await?;
        if watch.is_settled() {
            break;
        }
    }
    match watch.view {
        View { schedulers: 0, .. } => Err(io::Error::other(format!(
            "cannot reach a scheduler at {}",
            describe(&watch.unreachable)
        ))),
        View { workers: 0, .. } => {
            Err(io::Error::other("the fleet has no workers: start one with `spadger worker`"))
        }
        view => Ok(view),
    }
}

/// What a client last saw.
struct FleetSighting {
    view: View,
    changed: Time,
    unreachable: Vec<Unreachable>,
    has_scheduler: bool,
}

impl FleetSighting {
    fn new() -> Self {
        let changed = clock::now();
        Self { view: View::default(), changed, unreachable: Vec::new(), has_scheduler: false }
    }

    /// Looks again after a moment.
    async fn refresh<S: Source + 'static>(&mut self, client: &Handle<Client<S>>) -> io::Result<()> {
        tokio::time::sleep(POLL).await;
        let latest = client.call(|node, _| Self {
            view: node.machine().view(),
            changed: clock::now(),
            unreachable: node.unreachable(),
            has_scheduler: !node.schedulers().is_empty(),
        });
        let mut latest = latest.await.ok_or_else(node_ended)?;
        if latest.view == self.view {
            latest.changed = self.changed;
        }
        *self = latest;
        Ok(())
    }

    fn unchanged_for(&self) -> Span {
        clock::now() - self.changed
    }

    fn is_settled(&self) -> bool {
        let all_tried = self.unreachable.iter().all(|missing| missing.cause.is_some());
        all_tried && (!self.has_scheduler || (self.view.workers > 0 && self.view.uniform))
    }
}
