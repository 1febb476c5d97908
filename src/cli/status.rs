//! `spadger status`: the fleet's state, once.

use std::time::Duration;

use spadger_core::{Span, count, counted};
use spadger_report::Table;
use spadger_report::figures::{rate, time};
use spadger_wire::limits;
use tokio::time::{Instant, sleep};

use super::failure::{Failure, Fallible, SUCCESS};
use super::missing::report_missing;
use super::observer::{FleetArgs, FleetObserver};
use super::rates::Rates;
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
        let schedulers = self.scheduler_table();
        if self.workers.is_empty() {
            return format!("{schedulers}\nThere are no workers.\n");
        }
        let warnings = self.workers.iter().filter_map(SurveyedWorker::warning);
        let warnings: String = warnings.map(|line| format!("\n{line}\n")).collect();
        format!("{schedulers}\n{}{warnings}", self.worker_table(&self.workers, None, |_, _| {}))
    }

    pub(super) fn scheduler_table(&self) -> Table {
        let has_cells = self.has_cells();
        let mut table = Table::new(1 + usize::from(has_cells));
        let titles = ["workers", "clients", "waiting", "round trip"];
        table.row(["scheduler"].into_iter().chain(has_cells.then_some("cell")).chain(titles));
        for scheduler in &self.schedulers {
            let name = format!(
                "{}{}",
                scheduler.address,
                if scheduler.draining { " (draining)" } else { "" }
            );
            let counts =
                [scheduler.workers as u64, scheduler.clients.into(), scheduler.waiting].map(count);
            let cells = [name].into_iter().chain(has_cells.then(|| scheduler.cell.clone()));
            table.row(cells.chain(counts).chain([time(scheduler.round_trip_us * 1e3)]));
        }
        table
    }

    /// The table of some `workers`, with their `rates` if there are any. `adorn` is called after each one's row.
    pub(super) fn worker_table<'a>(
        &self,
        workers: impl IntoIterator<Item = &'a SurveyedWorker>,
        rates: Option<&Rates>,
        adorn: impl Fn(&mut Table, &SurveyedWorker),
    ) -> Table {
        let has_cells = self.has_cells();
        let mut table = Table::new(1 + usize::from(has_cells));
        let titles = ["worker"].into_iter().chain(has_cells.then_some("cell"));
        let titles = titles.chain(["slots", "running", "queued"]).chain(rates.map(|_| "tasks/s"));
        table.row(titles.chain(["schedulers", "round trip", "runs", "resources", "labels"]));
        for worker in workers {
            let mut cells = vec![worker.title()];
            cells.extend(has_cells.then(|| worker.cell.clone()));
            cells.extend([worker.slots, worker.running, worker.queued].map(|it| count(it.into())));
            cells.extend(rates.map(|rates| rate(rates.of_worker(worker.node))));
            cells.extend([count(worker.schedulers as u64), time(worker.round_trip_us * 1e3)]);
            cells.extend([worker.runs(), show_resources([worker]), worker.show_labels()]);
            table.row(cells);
            adorn(&mut table, worker);
        }
        table
    }
}
