//! Telling the progress bar why a run's tasks wait.
//!
//! A client does not hear when its tasks start. So once none has ended for a while, this asks the
//! schedulers as `spadger jobs` does.

use std::time::Duration;

use spadger_core::NodeId;
use spadger_nodes::Nodes;
use spadger_run::Console;
use spadger_wire::Listing;

use crate::cli::failure::Fallible;
use crate::cli::jobs;
use crate::cli::observer::FleetObserver;

/// How often to look while the run is stalled. Each look costs every worker a packet.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How often to see whether it is.
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Watches the job of this `client`. It ends only if it fails.
pub(super) async fn watch(
    nodes: impl FnOnce() -> Fallible<Nodes>,
    client: NodeId,
    console: Console,
) -> Fallible<()> {
    until_stalled(&console).await;
    let observer = FleetObserver::among(nodes()?, "progress", Some(Listing::One(client))).await?;
    loop {
        let own =
            jobs::list(&observer.look().await?).into_iter().find(|job| job.client.1 == client);
        console
            .set_waiting_for(own.and_then(|job| job.waiting_for).filter(|_| console.is_stalled()));
        tokio::time::sleep(LOOK_EVERY).await;
        until_stalled(&console).await;
        observer.refresh().await;
        observer.await_answers().await;
    }
}

async fn until_stalled(console: &Console) {
    while !console.is_stalled() {
        tokio::time::sleep(CHECK_EVERY).await;
    }
}
