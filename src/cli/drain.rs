//! `spadger drain`: having workers finish their tasks and leave.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spadger_core::{NodeId, Span, printable};
use spadger_wire::{CellName, FromClient, Listing, Profile};

use super::failure::{Failure, Fallible};
use super::jobs;
use super::missing::{Missing, report_missing};
use super::observer::{FleetArgs, FleetObserver, Observation};

/// How often `--wait` looks whether the workers have gone. Each look costs every worker a packet.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How many workers an error names.
const MOST_NAMED: usize = 5;

#[derive(Debug, clap::Args)]
pub(super) struct DrainArgs {
    /// The workers: each a name from `spadger status`, the start of one, or a host's name for all on it
    #[arg(value_name = "WORKER", required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    names: Vec<String>,
    /// Return only once the workers have left
    #[arg(long)]
    wait: bool,
    /// Stop the tasks that still run after this long [default: they finish, however long they take]
    #[arg(long, value_name = "T")]
    timeout: Option<Span>,
    #[command(flatten)]
    fleet: FleetArgs,
}

/// Workers' names, by their ids.
type Named = BTreeMap<NodeId, String>;

pub(super) async fn run(args: DrainArgs) -> Fallible {
    let key = args.fleet.network.fleet_key()?;
    // With a listing, a scheduler takes its census after the order, and so shows who is draining.
    let observer = FleetObserver::start(&args.fleet, &key, "drain", Some(Listing::All)).await?;
    let result = drain(&observer, &args).await;
    observer.stop().await;
    result
}

async fn drain(observer: &FleetObserver, args: &DrainArgs) -> Fallible {
    let view = observer.look().await?;
    let workers = view.workers().into_iter().map(|(id, entries)| (id, &*entries[0].profile));
    let workers: Vec<_> = workers.collect();
    let mut named = Named::new();
    for name in &args.names {
        named.extend(
            find(name, &workers).map_err(|cause| Failure::not_found(cause, &view.missing))?,
        );
    }

    let workers = named.keys().copied().collect();
    observer.order(FromClient::DrainWorkers { workers, timeout: args.timeout }).await;
    let view = observer.look().await?;
    let (left, mut missing) = (view.workers(), view.missing.clone());
    let mut by_name: Vec<_> = named.clone().into_iter().collect();
    by_name.sort_by(|a, b| a.1.cmp(&b.1));
    for (id, name) in by_name {
        if left.get(&id).is_none_or(|entries| entries[0].leaving) {
            super::print(&format!("draining {}\n", printable(&name)))?;
        } else {
            let cause = "it has not begun to drain, and will if it answers again".into();
            missing.push(Missing { role: "worker", name, cause });
            named.remove(&id);
        }
    }
    let status = report_missing(&missing);
    let mut noted = BTreeSet::new();
    note_absent_jobs(&view, &named, &mut noted);
    let mut cells = cells_of_workers(&view);
    while args.wait && !named.is_empty() {
        let view = observer.look_again(LOOK_EVERY).await?;
        cells.extend(cells_of_workers(&view));
        // Only the schedulers of its own cell can tell that a worker has gone.
        let is_seen =
            |id| cells.get(id).is_none_or(|cell| view.censuses().any(|(it, _)| it.cell == *cell));
        if !named.keys().all(is_seen) {
            report_missing(&view.missing);
            return Err(Failure::other(
                "no scheduler answers for the workers, so they may still be draining",
            ));
        }
        let left = view.workers();
        for (_, name) in named.extract_if(.., |id, _| !left.contains_key(id)) {
            super::print(&format!("{} has left\n", printable(&name)))?;
        }
        note_absent_jobs(&view, &named, &mut noted);
    }
    Ok(status)
}

/// The cell through which each worker is seen.
fn cells_of_workers(view: &Observation) -> BTreeMap<NodeId, CellName> {
    let of_each = view.censuses().flat_map(|(scheduler, census)| {
        census.workers.iter().map(|worker| (worker.id, scheduler.cell.clone()))
    });
    of_each.collect()
}

/// The workers that have this name, or else this host, or else the only name that starts so.
fn find(name: &str, workers: &[(NodeId, &Profile)]) -> Result<Named, String> {
    let having = |matches: &dyn Fn(&Profile) -> bool| -> Named {
        let found = workers.iter().filter(|(_, worker)| matches(worker));
        found.map(|(id, worker)| (*id, worker.name.clone())).collect()
    };
    let exact = [having(&|worker| worker.name == name), having(&|worker| is_on(worker, name))];
    if let Some(found) = exact.into_iter().find(|found| !found.is_empty()) {
        return Ok(found);
    }
    let found = having(&|worker| worker.name.starts_with(name));
    let names: BTreeSet<_> = found.values().map(String::as_str).collect();
    match names.len() {
        0 => {
            Err(format!("no worker is called `{name}`, so none was drained: see `spadger status`"))
        }
        1 => Ok(found),
        count => {
            let some: Vec<_> = names.into_iter().take(MOST_NAMED).collect();
            let more = if count > MOST_NAMED { ", …" } else { "" };
            let some = some.join(", ");
            Err(format!(
                "`{name}` could be any of {count} workers ({some}{more}), so none was drained"
            ))
        }
    }
}

/// Whether a worker is on this host, by its own word or by the form of a default name. The host's
/// domain may be left out.
fn is_on(worker: &Profile, host: &str) -> bool {
    let is_random =
        |suffix: &str| suffix.len() == 8 && suffix.bytes().all(|b| b.is_ascii_hexdigit());
    let in_name = worker.name.rsplit_once('-').filter(|(_, suffix)| is_random(suffix));
    let mut own = in_name.map(|(host, _)| host).into_iter().chain([worker.host.as_str()]);
    own.any(|own| own == host || own.split('.').next() == Some(host))
}

/// Names each absent client that the workers wait for, unless it is among the `noted`.
fn note_absent_jobs(view: &Observation, workers: &Named, noted: &mut BTreeSet<NodeId>) {
    let occupants = view.occupants().into_iter().filter(|it| workers.contains_key(&it.worker));
    let clients: BTreeSet<_> = occupants.filter_map(|occupant| occupant.client).collect();
    for job in jobs::list(view) {
        if job.absent && clients.contains(&job.client.1) && noted.insert(job.client.1) {
            super::note(&format!(
                "note: the drain waits for the client of {}, which is away, to take its results; \
                 `spadger cancel {}` drops them",
                printable(&job.title()),
                job.id
            ));
        }
    }
}
