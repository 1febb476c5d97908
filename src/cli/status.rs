//! `spadger status`: the fleet's state, once.

use std::time::Duration;

use spadger_core::{Span, count, counted};
use spadger_report::Table;
use spadger_report::figures::time;
use spadger_wire::limits;
use tokio::time::{Instant, sleep};

use super::failure::{Failure, Fallible, SUCCESS};
use super::missing::report_missing;
use super::observer::{FleetArgs, FleetObserver};
use super::survey::{Survey, SurveyedWorker, show_resources};
use super::values;

/// How often the schedulers are asked, while workers are awaited.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(super) struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// First wait until this many workers take tasks from every scheduler of their cell that answers
    #[arg(long, value_name = "N", value_parser = values::count::<{ limits::FLEET_WORKERS }>)]
    wait_for_workers: Option<u32>,
    /// How long to wait for them
    #[arg(long, value_name = "T", default_value = "60s", requires = "wait_for_workers")]
    timeout: Span,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: StatusArgs) -> Fallible {
    let wanted = args.wait_for_workers.unwrap_or(0) as usize;
    let give_up_at = Instant::now() + args.timeout.into();
    // A fleet that is starting beside this command may have yet to write the default key.
    while wanted > 0 && args.fleet.network.existing_path().is_err() && Instant::now() < give_up_at {
        sleep(LOOK_EVERY).await;
    }
    let observer =
        FleetObserver::start(&args.fleet, &args.fleet.network.any_key()?, "status", None).await?;
    let mut survey = Survey::new(&observer.look().await?);
    while survey.ready_workers() < wanted && Instant::now() < give_up_at {
        observer.refresh().await;
        sleep(LOOK_EVERY).await;
        survey = Survey::new(&observer.look().await?);
    }
    observer.stop().await;

    super::print(&if args.json { super::to_json(&survey)? } else { survey.tables() })?;
    if args.wait_for_workers.is_none() {
        return Ok(report_missing(&survey.unreachable));
    }
    let ready = survey.ready_workers();
    if ready < wanted {
        report_missing(&survey.unreachable);
        return Err(Failure::other(format!(
            "only {} of {} came within {}",
            count(ready as u64),
            counted(wanted as u64, "worker"),
            args.timeout
        )));
    }
    // The caller asked whether the workers are there. They are, whatever else has gone.
    for missing in &survey.unreachable {
        super::note(&format!("warning: {missing}"));
    }
    Ok(SUCCESS)
}

impl Survey {
    fn ready_workers(&self) -> usize {
        self.workers.iter().filter(|worker| worker.is_ready).count()
    }

    fn tables(&self) -> String {
        if self.schedulers.is_empty() {
            return String::new();
        }
        let title =
            |name: &str, draining| format!("{name}{}", if draining { " (draining)" } else { "" });
        let has_cells = self.has_cells();
        let name_and_cell =
            |name: String, cell: &str| [name].into_iter().chain(has_cells.then(|| cell.to_owned()));
        let mut schedulers = Table::new(1 + usize::from(has_cells));
        let titles = ["workers", "clients", "waiting", "round trip"];
        schedulers.row(name_and_cell("scheduler".into(), "cell").chain(titles.map(String::from)));
        for scheduler in &self.schedulers {
            let counts =
                [scheduler.workers as u64, scheduler.clients.into(), scheduler.waiting].map(count);
            schedulers.row(
                name_and_cell(title(&scheduler.address, scheduler.draining), &scheduler.cell)
                    .chain(counts)
                    .chain([time(scheduler.round_trip_us * 1e3)]),
            );
        }
        let mut workers = Table::new(1 + usize::from(has_cells));
        let titles = [
            "slots",
            "running",
            "queued",
            "schedulers",
            "round trip",
            "runs",
            "resources",
            "labels",
        ];
        workers.row(name_and_cell("worker".into(), "cell").chain(titles.map(String::from)));
        for worker in &self.workers {
            let counts = [
                worker.slots.into(),
                worker.running.into(),
                worker.queued.into(),
                worker.schedulers as u64,
            ]
            .map(count);
            let labels: Vec<_> =
                worker.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let runs = worker
                .commands
                .then_some("commands")
                .into_iter()
                .chain(worker.handlers.iter().map(String::as_str));
            let runs = runs.collect::<Vec<_>>().join(",");
            workers.row(name_and_cell(worker.title(), &worker.cell).chain(counts).chain([
                time(worker.round_trip_us * 1e3),
                runs,
                show_resources([worker]),
                labels.join(","),
            ]));
        }
        if self.workers.is_empty() {
            format!("{schedulers}\nThere are no workers.\n")
        } else {
            let warnings = self.workers.iter().filter_map(SurveyedWorker::warning);
            let warnings: String = warnings.map(|line| format!("\n{line}\n")).collect();
            format!("{schedulers}\n{workers}{warnings}")
        }
    }
}
