//! `spadger cancel`: stopping jobs.

use std::collections::BTreeSet;

use spadger_protocol::{FromClient, Listing, TenantId, limits, printable};

use super::failure::{Failure, Fallible};
use super::jobs::{self, Job};
use super::observer::{FleetArgs, FleetObserver, report_missing};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The jobs, as `spadger jobs` lists them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: Args) -> Fallible {
    let key = args.fleet.network.any_key()?;
    let observer = FleetObserver::start(&args.fleet, &key, "cancel", Some(Listing::All)).await?;
    let view = observer.look().await?;
    let listed = jobs::list(&view);
    let ids: BTreeSet<_> = args.ids.iter().map(String::as_str).collect();
    let named: Vec<&Job> = listed.iter().filter(|job| ids.contains(job.id.as_str())).collect();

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

    for jobs in named.chunks(limits::CLIENTS) {
        observer
            .order(FromClient::CancelClients(jobs.iter().map(|job| job.client).collect()))
            .await;
    }
    let missing = observer.look().await?.missing;
    observer.stop().await;
    for job in named {
        super::print(&format!("cancelled {}, {}\n", job.id, printable(&job.title())))?;
    }
    Ok(report_missing(&missing))
}
