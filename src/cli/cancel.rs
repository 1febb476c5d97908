//! `spadger cancel`: stopping jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use spadger_core::{TenantId, printable};
use spadger_wire::{FromClient, Listing, limits};

use super::failure::{Failure, Fallible, SUCCESS};
use super::jobs::{self, ListedJob};
use super::missing::report_missing;
use super::observer::{FleetArgs, FleetObserver, Observation};
use super::stored::{Found, Keepers, PlaceArgs, orders};

/// How often, and how many times, to look whether the jobs' tasks have stopped.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOOKS: u32 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct CancelArgs {
    /// The jobs, as `spadger jobs` lists them. A stored one may also be given by its name, or as `last`
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(super) async fn run(args: CancelArgs) -> Fallible {
    let mut ids: BTreeSet<_> = args.ids.iter().map(String::as_str).collect();
    let mut stored = Vec::new();
    if let Some(folder) = args.place.local_store() {
        stored
            .push(take_stored(Keepers::of_this_machine(folder, "cancel").await?, &mut ids).await?);
    }
    let mut status = SUCCESS;
    if let Some(&first) = ids.first() {
        let fleet = args.place.fleet().ok_or_else(|| Failure::usage(unknown("", first)))?;
        status = cancel_on_fleet(fleet, ids, &mut stored).await?;
    }
    for (keepers, jobs) in stored {
        status = status.max(orders::cancel(keepers, jobs).await?);
    }
    Ok(status)
}

/// Takes those of `ids` out that stand for jobs which these keepers have.
async fn take_stored(
    mut keepers: Keepers,
    ids: &mut BTreeSet<&str>,
) -> Fallible<(Keepers, Vec<Found>)> {
    let mut jobs = Vec::new();
    for id in ids.clone() {
        if let Some(found) = keepers.find(id).await? {
            ids.remove(id);
            jobs.push(found);
        }
    }
    Ok((keepers, jobs))
}

/// Cancels the jobs that have clients of their own, and adds the others to `stored`. If any of the `ids`
/// is unknown, it does neither.
async fn cancel_on_fleet(
    fleet: FleetArgs,
    mut ids: BTreeSet<&str>,
    stored: &mut Vec<(Keepers, Vec<Found>)>,
) -> Fallible {
    let key = fleet.network.any_key()?;
    let observer = FleetObserver::start(&fleet, &key, "cancel", Some(Listing::All)).await?;
    let view = observer.look().await?;
    let listed = jobs::list(&view);
    let named: Vec<&ListedJob> = listed.iter().filter(|job| ids.remove(job.id.as_str())).collect();
    if !ids.is_empty() && view.has_keepers() {
        stored.push(take_stored(Keepers::of_fleet(fleet, "cancel").await?, &mut ids).await?);
    }
    if let Some(id) = ids.first() {
        observer.stop().await;
        let tenant = key.tenant();
        let whose = if tenant.id == TenantId::FLEET {
            String::new()
        } else {
            format!(" of {}'s", tenant.name)
        };
        return Err(Failure::not_found(unknown(&whose, id), &view.missing));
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

fn unknown(whose: &str, id: &str) -> String {
    format!("no job{whose} has the id `{id}`, so nothing was cancelled: see `spadger jobs`")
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
