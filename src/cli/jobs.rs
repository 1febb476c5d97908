//! `spadger jobs`: whose work is on a fleet, and why it waits.

mod job;
mod list;
mod waiting;

use serde::Serialize;
use spadger_report::Table;
use spadger_wire::Listing;

pub(super) use self::job::ListedJob;
pub(super) use self::list::list;
use super::failure::Fallible;
use super::missing::{Missing, report_missing};
use super::observer::{FleetArgs, FleetObserver};

#[derive(Debug, clap::Args)]
pub(super) struct JobsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    jobs: &'a [ListedJob],
    unreachable: &'a [Missing],
}

pub(super) async fn run(args: JobsArgs) -> Fallible {
    let key = args.fleet.network.any_key()?;
    let observer = FleetObserver::start(&args.fleet, &key, "jobs", Some(Listing::All)).await?;
    let view = observer.look().await?;
    observer.stop().await;

    let jobs = list(&view);

    if args.json {
        super::print(&super::to_json(&Json {
            schema: 1,
            jobs: &jobs,
            unreachable: &view.missing,
        })?)?;
    } else if !jobs.is_empty() {
        super::print(&table(&jobs).to_string())?;
    } else if view.censuses().next().is_some() {
        super::print("There are no jobs.\n")?;
    }
    Ok(report_missing(&view.missing))
}

fn table(jobs: &[ListedJob]) -> Table {
    let mut table = Table::new(ListedJob::TEXT_COLUMNS).ending_in_text();
    table.row(ListedJob::TITLES);
    for job in jobs {
        table.row(job.cells());
    }
    table
}
