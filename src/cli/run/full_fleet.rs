//! Telling the progress bar when tasks wait because the fleet is full.
//!
//! A client does not hear when its tasks start. So once none has ended for a while, this asks the
//! schedulers as `spadger status` does.

use std::time::Duration;

use spadger_run::Console;

use crate::cli::failure::Fallible;
use crate::cli::survey::{FleetArgs, Lookout, Survey};

/// How often to look while the run is stalled. Each look costs every worker a message.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How often to see whether it is.
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Watches the workers that have `handler`, or else those that run commands. It ends only if it fails.
pub(super) async fn watch(
    fleet: FleetArgs,
    handler: Option<String>,
    console: Console,
) -> Fallible<()> {
    until_stalled(&console).await;
    let lookout = Lookout::start(fleet).await?;
    loop {
        let (survey, _) = lookout.look().await?;
        console.set_fleet_is_full(console.is_stalled() && is_full(&survey, handler.as_ref()));
        tokio::time::sleep(LOOK_EVERY).await;
        until_stalled(&console).await;
        lookout.observer.call(|node, _| node.machine().refresh()).await;
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn until_stalled(console: &Console) {
    while !console.is_stalled() {
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

/// Whether tasks are waiting, and no worker that could run this run's has a slot free.
fn is_full(survey: &Survey, handler: Option<&String>) -> bool {
    let able = survey.workers.iter().filter(|worker| {
        !worker.draining && handler.map_or(worker.commands, |name| worker.handlers.contains(name))
    });
    let able: Vec<_> = able.collect();
    let any_waits = survey.schedulers.iter().any(|scheduler| scheduler.waiting > 0)
        || able.iter().any(|worker| worker.queued > 0);
    any_waits && !able.is_empty() && able.iter().all(|worker| worker.running >= worker.slots)
}
