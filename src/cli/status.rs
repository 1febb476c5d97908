//! `spadger status`: every scheduler's view of the fleet, put together.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use spadger_client::Sighting;
use spadger_link::{Timeouts, Unreachable};
use spadger_protocol::{Member, Profile, Span, WorkerEntry};
use spadger_report::Table;
use spadger_report::figures::{count, time};
use spadger_runtime::Nodes;

use super::failure::Outcome;
use super::keys::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS, POLL};
use super::values;

/// How long every scheduler has to answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Schedulers of the fleet. One is enough
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", default_value = DEFAULT_ADDRESS, value_delimiter = ',', value_parser = values::address)]
    connect: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Debug, Serialize)]
struct Status {
    schema: u32,
    schedulers: Vec<Scheduler>,
    workers: Vec<Worker>,
    unreachable: Vec<Missing>,
}

#[derive(Debug, Serialize)]
struct Scheduler {
    address: String,
    id: String,
    workers: usize,
    clients: u32,
    waiting: u64,
    round_trip_us: f64,
    draining: bool,
}

#[derive(Debug, Serialize)]
struct Worker {
    name: String,
    id: String,
    slots: u32,
    running: u32,
    queued: u32,
    labels: BTreeMap<String, String>,
    commands: bool,
    handlers: Vec<String>,
    schedulers: usize,
    round_trip_us: f64,
    draining: bool,
}

#[derive(Debug, Serialize)]
struct Missing {
    role: &'static str,
    name: String,
    cause: String,
}

pub(super) async fn run(args: Args) -> Outcome {
    let network = args.network.network(&args.network.any_key()?)?;
    // Nothing is waiting to fail over, so a slow scheduler gets as long as a sole one.
    let timeouts = Timeouts { failover: Timeouts::SOLE_SCHEDULER, ..Timeouts::DEFAULT };
    let nodes = Nodes::new(1, network, timeouts, args.connect)?;
    let (observer, deadline) = (nodes.observer().await?, tokio::time::Instant::now() + PATIENCE);
    let status = loop {
        tokio::time::sleep(POLL).await;
        let look = observer.call(|node, _| {
            (
                node.schedulers(),
                node.unreachable(),
                node.machine().sightings().cloned().collect::<Vec<_>>(),
            )
        });
        let (members, unreachable, sightings) = look.await.ok_or_else(nodes::ended)?;
        let settled = unreachable.iter().all(|missing| missing.cause.is_some())
            && sightings.iter().all(|seen| !seen.census.more);
        if settled || tokio::time::Instant::now() >= deadline {
            break Status::new(&members, &unreachable, sightings);
        }
    };
    observer.stop().await;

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
    Ok(ExitCode::from(u8::from(!status.unreachable.is_empty())))
}

impl Status {
    fn new(members: &[Member], unreachable: &[Unreachable], sightings: Vec<Sighting>) -> Self {
        let mut status = Self {
            schema: 1,
            schedulers: Vec::new(),
            workers: Vec::new(),
            unreachable: Vec::new(),
        };
        for missing in unreachable {
            status.miss("scheduler", missing.address.clone(), missing.why());
        }
        let mut views = BTreeMap::<_, Vec<WorkerEntry>>::new();
        for Sighting { id, round_trip, leaving, census } in sightings {
            let address = members
                .iter()
                .find(|member| member.id == id)
                .map(|member| member.address.clone())
                .unwrap_or_default();
            if census.more {
                status.miss("scheduler", address, "it did not answer in time");
                continue;
            }
            let (workers, clients, waiting) =
                (census.workers.len(), census.clients, census.waiting);
            let (id, round_trip_us) = (id.to_string(), micros(round_trip));
            status.schedulers.push(Scheduler {
                address,
                id,
                workers,
                clients,
                waiting,
                round_trip_us,
                draining: leaving,
            });
            census
                .workers
                .into_iter()
                .for_each(|entry| views.entry(entry.id).or_default().push(entry));
        }
        views.into_values().for_each(|views| status.add_worker(views));
        status.schedulers.sort_by(|a, b| a.address.cmp(&b.address));
        status.workers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        status
    }

    /// Adds one worker, from what each of its schedulers says of it.
    fn add_worker(&mut self, mut views: Vec<WorkerEntry>) {
        let schedulers = views.len();
        let round_trip_us = micros(
            views.iter().fold(Span::ZERO, |sum, view| sum + view.round_trip) / schedulers as u64,
        );
        views.sort_by_key(|view| view.load.is_some());
        let Some(WorkerEntry { id, profile, load, leaving: draining, .. }) = views.pop() else {
            return;
        };
        let Profile { name, slots, labels, commands, handlers } = (*profile).clone();
        let Some(load) = load else {
            return self.miss("worker", name, "it does not answer its schedulers");
        };
        let (id, labels, running, queued) =
            (id.to_string(), labels.into_iter().collect(), load.running, load.queued);
        self.workers.push(Worker {
            name,
            id,
            slots,
            running,
            queued,
            labels,
            commands,
            handlers,
            schedulers,
            round_trip_us,
            draining,
        });
    }

    fn miss(&mut self, role: &'static str, name: String, cause: &str) {
        self.unreachable.push(Missing { role, name, cause: cause.into() });
    }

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

fn micros(span: Span) -> f64 {
    span.0 as f64 / 1e3
}
