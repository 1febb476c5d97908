//! `spadger status`: the fleet's state, once.

use spadger_report::Table;
use spadger_report::figures::{count, time};

use super::failure::Fallible;
use super::survey::{FleetArgs, Lookout, Missing, Survey, show_resources};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: Args) -> Fallible {
    let lookout = Lookout::start(args.fleet).await?;
    let (status, _) = lookout.look().await?;
    lookout.observer.stop().await;

    super::print(&if args.json {
        serde_json::to_string_pretty(&status).map_err(std::io::Error::from)? + "\n"
    } else {
        status.tables()
    })?;
    for Missing { role, name, cause } in &status.unreachable {
        super::note(
            &format!("error: cannot reach the {role} {name}: {cause}")
                .replace(char::is_control, " "),
        );
    }
    Ok(u8::from(!status.unreachable.is_empty()))
}

impl Survey {
    fn tables(&self) -> String {
        if self.schedulers.is_empty() {
            return String::new();
        }
        let title =
            |name: &str, draining| format!("{name}{}", if draining { " (draining)" } else { "" });
        let mut schedulers = Table::new(1);
        schedulers.row(["scheduler", "workers", "clients", "waiting", "round trip"]);
        for scheduler in &self.schedulers {
            let counts =
                [scheduler.workers as u64, scheduler.clients.into(), scheduler.waiting].map(count);
            schedulers.row(
                [title(&scheduler.address, scheduler.draining)]
                    .into_iter()
                    .chain(counts)
                    .chain([time(scheduler.round_trip_us * 1e3)]),
            );
        }
        let mut workers = Table::new(1);
        workers.row([
            "worker",
            "slots",
            "running",
            "queued",
            "schedulers",
            "round trip",
            "runs",
            "resources",
            "labels",
        ]);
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
            workers.row([title(&worker.name, worker.draining)].into_iter().chain(counts).chain([
                time(worker.round_trip_us * 1e3),
                runs,
                show_resources([worker]),
                labels.join(","),
            ]));
        }
        if self.workers.is_empty() {
            format!("{schedulers}\nThere are no workers.\n")
        } else {
            format!("{schedulers}\n{workers}")
        }
    }
}
