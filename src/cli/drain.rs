//! `spadger drain`: having workers finish their tasks and leave.

use std::collections::BTreeSet;

use spadger_protocol::{FromClient, Listing, WorkerEntry, printable};

use super::failure::{Failure, Fallible};
use super::observer::{FleetArgs, FleetObserver, Missing, report_missing};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The workers, as `spadger status` names them
    #[arg(value_name = "WORKER", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: Args) -> Fallible {
    let key = args.fleet.network.fleet_key()?;
    // With a listing, a scheduler takes its census after the order, and so shows who is draining.
    let observer = FleetObserver::start(&args.fleet, &key, "drain", Some(Listing::All)).await?;
    let result = drain(&observer, &args.names.iter().map(String::as_str).collect()).await;
    observer.stop().await;
    result
}

async fn drain(observer: &FleetObserver, names: &BTreeSet<&str>) -> Fallible {
    let view = observer.look().await?;
    let workers = view.workers().into_values().map(|entries| entries[0]);
    let mut named: Vec<&WorkerEntry> =
        workers.filter(|it| names.contains(it.profile.name.as_str())).collect();
    named.sort_by_key(|worker| &worker.profile.name);

    let found: BTreeSet<_> = named.iter().map(|worker| worker.profile.name.as_str()).collect();
    if let Some(unknown) = names.difference(&found).next() {
        let cause =
            format!("no worker is called `{unknown}`, so none was drained: see `spadger status`");
        return Err(Failure::not_found(cause, &view.missing));
    }

    observer.order(FromClient::DrainWorkers(named.iter().map(|worker| worker.id).collect())).await;
    let after = observer.look().await?;
    let left = after.workers();
    let mut missing = after.missing.clone();
    for worker in named {
        let name = worker.profile.name.clone();
        if left.get(&worker.id).is_none_or(|entries| entries.iter().any(|entry| entry.leaving)) {
            super::print(&format!("draining {}\n", printable(&name)))?;
        } else {
            let cause = "it has not begun to drain, and will if it answers again".into();
            missing.push(Missing { role: "worker", name, cause });
        }
    }
    Ok(report_missing(&missing))
}
