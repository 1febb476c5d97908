//! Stopping the tasks that a killed run has left on a fleet, before their second copies start.

use spadger_core::counted;
use spadger_run::{Console, FleetJob};
use spadger_wire::Listing;

use crate::cli::failure::{Failure, Fallible};
use crate::cli::network_flags::NetworkArgs;
use crate::cli::observer::{FleetArgs, FleetObserver};
use crate::cli::{cancel, jobs};

/// Cancels `job`, and waits until its tasks have stopped. This run is to use the `present` schedulers.
pub(super) async fn stop(
    job: FleetJob,
    present: Vec<String>,
    network: &NetworkArgs,
    console: &Console,
) -> Fallible<()> {
    let schedulers = &job.schedulers;
    let fleet = |connect| FleetArgs { connect, network: network.clone() };
    let is_same = present.iter().any(|address| schedulers.contains(address));
    // The present schedulers may have taken over the old ones' workers.
    if !present.is_empty() && (stop_on(&fleet(present), &job, console).await? || is_same) {
        return Ok(());
    }
    let old = fleet(schedulers.clone());
    if old.network.any_key().is_ok() {
        stop_on(&old, &job, console).await?;
    }
    Ok(())
}

/// Returns whether the fleet had any of its tasks.
async fn stop_on(fleet: &FleetArgs, job: &FleetJob, console: &Console) -> Fallible<bool> {
    let key = fleet.network.any_key()?;
    let observer =
        FleetObserver::start(fleet, &key, "resume", Some(Listing::One(job.client))).await?;
    let listed = jobs::list(&observer.look().await?);
    let Some(found) = listed.iter().find(|listed| listed.client.1 == job.client) else {
        observer.stop().await;
        return Ok(false);
    };
    console.say(&format!(
        "stopping the earlier run, {}, which has {} running",
        found.id,
        counted(found.running, "task")
    ));
    let (_, remaining) = cancel::stop(&observer, &[found]).await?;
    observer.stop().await;
    if remaining.is_empty() {
        return Ok(true);
    }
    Err(Failure::other(format!(
        "some tasks of the earlier run, {}, have yet to stop: see `spadger jobs`, and try again",
        found.id
    )))
}
