//! `spadger cancel`: stopping jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use spadger_core::{TenantId, printable};
use spadger_wire::{FromClient, Listing, limits};

use super::failure::{Failure, Fallible};
use super::jobs::{self, ListedJob};
use super::missing::report_missing;
use super::observer::{FleetArgs, FleetObserver, Observation};

/// How often, and how many times, to look whether the jobs' tasks have stopped.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOOKS: u32 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct CancelArgs {
    /// The jobs, as `spadger jobs` lists them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: CancelArgs) -> Fallible {
    let key = args.fleet.network.any_key()?;
    let observer = FleetObserver::start(&args.fleet, &key, "cancel", Some(Listing::All)).await?;
    let view = observer.look().await?;
    let listed = jobs::list(&view);
    let ids: BTreeSet<_> = args.ids.iter().map(String::as_str).collect();
    let named: Vec<&ListedJob> =
        listed.iter().filter(|job| ids.contains(job.id.as_str())).collect();

    let found: BTreeSet<_> = named.iter().map(|job| job.id.as_str()).collect();
    if let Some(unknown) = ids.difference(&found).next() {
        observer.stop().await;
        let tenant = key.tenant();
        let whose = if tenant.id == TenantId::FLEET {
            String::new()
        } else {
            format!(" of {}'s", tenant.name)
        };
        let cause = format!(
            "no job{whose} has the id `{unknown}`, so nothing was cancelled: see `spadger jobs`"
        );
        return Err(Failure::not_found(cause, &view.missing));
    }

    let (view, remaining) = stop(&observer, &named).await?;
    observer.stop().await;

    let mut status = report_missing(&view.missing);
    for job in named {
        super::print(&format!("cancelled {}, {}\n", job.id, printable(&job.title())))?;
    }
    for job in remaining {
        let cause = format!("some tasks of {} have yet to stop: see `spadger jobs`", job.id);
        status = Failure::other(cause).report();
    }
    Ok(status)
}

/// Cancels `jobs`, and waits a while for their tasks to stop. It returns the jobs that still have any.
pub(super) async fn stop<'a>(
    observer: &FleetObserver,
    jobs: &[&'a ListedJob],
) -> Fallible<(Observation, Vec<&'a ListedJob>)> {
    for jobs in jobs.chunks(limits::CLIENTS) {
        let clients = jobs.iter().map(|job| job.client).collect();
        observer.order(FromClient::CancelClients(clients)).await;
    }
    let remaining = |view: &Observation| -> Vec<_> {
        let entries = view.censuses().flat_map(|(_, census)| &census.listed);
        let listed: BTreeSet<_> = entries.map(|entry| (entry.tenant, entry.id)).collect();
        jobs.iter().copied().filter(|job| listed.contains(&job.client)).collect()
    };
    let mut view = observer.look().await?;
    for _ in 0..LOOKS {
        if remaining(&view).is_empty() {
            break;
        }
        view = observer.look_again(LOOK_EVERY).await?;
    }
    let remaining = remaining(&view);
    Ok((view, remaining))
}
