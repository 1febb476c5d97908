//! `spadger jobs`: whose work is on a fleet, and why it waits.

mod job;
mod list;
mod waiting;

use serde::Serialize;
use spadger_keeper::calls::State;
use spadger_report::Table;
use spadger_wire::Listing;

pub(super) use self::job::ListedJob;
pub(super) use self::list::{list, list_with};
pub(super) use self::waiting::BusyWorkers;
use super::failure::{Fallible, SUCCESS};
use super::missing::{Missing, report_missing};
use super::observer::{FleetArgs, FleetObserver, Observation};
use super::stored::{Found, Keepers, PlaceArgs};

#[derive(Debug, clap::Args)]
pub(super) struct JobsArgs {
    /// Also list the stored jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print only `running`, `success` or `failed` for this stored job, as workflow managers expect
    #[arg(long, value_name = "ID", conflicts_with_all = ["all", "json"])]
    status: Option<String>,
    #[command(flatten)]
    place: PlaceArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    jobs: &'a [ListedJob],
    unreachable: &'a [Missing],
}

/// What the fleets that were asked have said.
#[derive(Default)]
struct Listed {
    jobs: Vec<ListedJob>,
    missing: Vec<Missing>,
    has_answer: bool,
}

pub(super) async fn run(args: JobsArgs) -> Fallible {
    if let Some(job) = args.status {
        return print_status(&args.place, job).await;
    }
    let mut listed = Listed::default();
    if let Some(folder) = args.place.local_store() {
        // This comes first, since it keeps the fleet from leaving.
        let mut keepers = Keepers::of_this_machine(folder, "jobs").await?;
        let stored = keepers.list(args.all).await?;
        listed
            .add(&observe(keepers.local_fleet().expect("they are this machine's")).await?, stored);
        keepers.close().await;
    }
    if let Some(fleet) = args.place.fleet() {
        let (view, mut stored) = (observe(&fleet).await?, Default::default());
        if view.has_keepers() {
            let mut keepers = Keepers::of_fleet(fleet, "jobs").await?;
            stored = keepers.list(args.all).await?;
            keepers.close().await;
        }
        listed.add(&view, stored);
    }

    let Listed { jobs, missing, has_answer } = listed;
    if args.json {
        super::print(&json(&jobs, &missing)?)?;
    } else if !jobs.is_empty() {
        super::print(&table(&jobs, args.all, |_, _| {}).to_string())?;
    } else if has_answer {
        super::print("There are no jobs.\n")?;
    }
    Ok(report_missing(&missing))
}

impl Listed {
    fn add(&mut self, view: &Observation, (stored, missing): (Vec<Found>, Vec<Missing>)) {
        self.jobs.extend(list_with(view, stored));
        self.missing.extend(view.missing.iter().cloned().chain(missing));
        self.has_answer |= view.censuses().next().is_some();
    }
}

async fn observe(fleet: &FleetArgs) -> Fallible<Observation> {
    let key = fleet.network.any_key()?;
    let observer = FleetObserver::start(fleet, &key, "jobs", Some(Listing::All)).await?;
    let view = observer.look().await;
    observer.stop().await;
    view
}

async fn print_status(place: &PlaceArgs, job: String) -> Fallible {
    let (keepers, found) = place.find("jobs", &[job]).await?;
    keepers.close().await;
    super::print(match found[0].job.state {
        State::Unfinished => "running\n",
        State::Succeeded => "success\n",
        State::Failed | State::Cancelled => "failed\n",
    })?;
    Ok(SUCCESS)
}

pub(super) fn json(jobs: &[ListedJob], unreachable: &[Missing]) -> std::io::Result<String> {
    super::to_json(&Json { schema: 1, jobs, unreachable })
}

/// `adorn` is called after each job's row.
pub(super) fn table<'a>(
    jobs: impl IntoIterator<Item = &'a ListedJob>,
    has_states: bool,
    adorn: impl Fn(&mut Table, &ListedJob),
) -> Table {
    let mut table = Table::new(ListedJob::TEXT_COLUMNS + usize::from(has_states)).ending_in_text();
    let with_state = |mut cells: Vec<String>, state: &str| {
        if has_states {
            cells.insert(2, state.into());
        }
        cells
    };
    table.row(with_state(ListedJob::TITLES.map(String::from).into(), "state"));
    for job in jobs {
        table.row(with_state(job.cells().into(), job.state));
        adorn(&mut table, job);
    }
    table
}
