//! Every scheduler's view of the fleet, put together for `status` and `top`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use spadger_client::{Observer, Sighting};
use spadger_link::{Node, Timeouts, Unreachable};
use spadger_protocol::{Amount, Member, Profile, Resource, Span, Supply, WorkerEntry};
use spadger_runtime::{Handle, Nodes};

use super::failure::Fallible;
use super::keys::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS};
use super::values;

/// How long every scheduler has to answer at first.
const PATIENCE: Duration = Duration::from_secs(5);

/// Which fleet to look at.
#[derive(Debug, clap::Args)]
pub(super) struct FleetArgs {
    /// Schedulers of the fleet. One is enough
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", default_value = DEFAULT_ADDRESS, value_delimiter = ',', value_parser = values::address)]
    pub(super) connect: Vec<String>,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

/// A connection to every scheduler.
pub(super) struct Lookout {
    pub(super) observer: Handle<Observer>,
    _nodes: Nodes,
}

#[derive(Debug, Serialize)]
pub(super) struct Survey {
    pub(super) schema: u32,
    pub(super) schedulers: Vec<Scheduler>,
    pub(super) workers: Vec<Worker>,
    pub(super) unreachable: Vec<Missing>,
}

#[derive(Debug, Serialize)]
pub(super) struct Scheduler {
    pub(super) address: String,
    pub(super) id: String,
    pub(super) workers: usize,
    pub(super) clients: u32,
    pub(super) waiting: u64,
    pub(super) round_trip_us: f64,
    pub(super) draining: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Worker {
    pub(super) name: String,
    pub(super) id: String,
    pub(super) slots: u32,
    pub(super) running: u32,
    pub(super) queued: u32,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) resources: BTreeMap<String, ResourceUse>,
    pub(super) commands: bool,
    pub(super) handlers: Vec<String>,
    pub(super) schedulers: usize,
    pub(super) round_trip_us: f64,
    pub(super) draining: bool,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct ResourceUse {
    pub(super) total: f64,
    pub(super) used: f64,
    pub(super) devices: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
pub(super) struct Missing {
    pub(super) role: &'static str,
    pub(super) name: String,
    pub(super) cause: String,
}

impl Lookout {
    /// Connects, and waits until every scheduler has answered or has had its time.
    pub(super) async fn start(args: FleetArgs) -> Fallible<Self> {
        let network = args.network.network(&args.network.any_key()?)?;
        // Nothing is waiting to fail over, so a slow scheduler gets as long as a sole one.
        let timeouts = Timeouts { failover: Timeouts::SOLE_SCHEDULER, ..Timeouts::DEFAULT };
        let nodes = Nodes::new(1, network, timeouts, args.connect)?;
        let observer = nodes.observer().await?;
        let settled = |node: &mut Node<Observer>| {
            let all_tried = node.unreachable().iter().all(|missing| missing.cause.is_some());
            (all_tried && node.machine().sightings().all(|seen| seen.census.is_some()))
                .then_some(())
        };
        let _ = tokio::time::timeout(PATIENCE, observer.until(settled)).await;
        Ok(Self { observer, _nodes: nodes })
    }

    /// The fleet as of the latest answers, and those answers.
    pub(super) async fn look(&self) -> Fallible<(Survey, Vec<Sighting>)> {
        let look = self.observer.call(|node, _| {
            (
                node.schedulers(),
                node.unreachable(),
                node.machine().sightings().cloned().collect::<Vec<_>>(),
            )
        });
        let (members, unreachable, sightings) = look.await.ok_or_else(nodes::ended)?;
        Ok((Survey::new(&members, &unreachable, sightings.clone()), sightings))
    }
}

impl Survey {
    fn new(members: &[Member], unreachable: &[Unreachable], sightings: Vec<Sighting>) -> Self {
        let mut survey = Self {
            schema: 1,
            schedulers: Vec::new(),
            workers: Vec::new(),
            unreachable: Vec::new(),
        };
        for missing in unreachable {
            survey.miss("scheduler", missing.address.clone(), missing.why());
        }
        let mut views = BTreeMap::<_, Vec<WorkerEntry>>::new();
        for Sighting { id, round_trip, leaving, census } in sightings {
            let address = members
                .iter()
                .find(|member| member.id == id)
                .map(|member| member.address.clone())
                .unwrap_or_default();
            let Some((_, census)) = census else {
                survey.miss("scheduler", address, "it did not answer in time");
                continue;
            };
            let (workers, clients, waiting) =
                (census.workers.len(), census.clients, census.waiting);
            let (id, round_trip_us) = (id.to_string(), micros(round_trip));
            survey.schedulers.push(Scheduler {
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
        views.into_values().for_each(|views| survey.add_worker(views));
        survey.schedulers.sort_by(|a, b| a.address.cmp(&b.address));
        survey.workers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        survey
    }

    /// Adds one worker, from what each of its schedulers says of it.
    fn add_worker(&mut self, mut views: Vec<WorkerEntry>) {
        let schedulers = views.len();
        let round_trip_us = micros(
            views.iter().fold(Span::ZERO, |sum, view| sum + view.round_trip) / schedulers as u64,
        );
        views.sort_by_key(|view| view.load.is_some());
        let Some(WorkerEntry { id, profile, load, in_use, leaving: draining, .. }) = views.pop()
        else {
            return;
        };
        let Profile { name, slots, labels, commands, handlers, resources, .. } = (*profile).clone();
        let Some(load) = load else {
            return self.miss("worker", name, "it does not answer its schedulers");
        };
        let (id, labels, running, queued) =
            (id.to_string(), labels.into_iter().collect(), load.running, load.queued);
        let in_use = in_use.into_iter().chain(std::iter::repeat(Amount::ZERO));
        let resources = resources.into_iter().zip(in_use).map(ResourceUse::new).collect();
        self.workers.push(Worker {
            name,
            id,
            slots,
            running,
            queued,
            labels,
            resources,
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
}

impl ResourceUse {
    fn new((resource, used): (Resource, Amount)) -> (String, Self) {
        let total = resource.total().as_f64();
        let devices = match resource.supply {
            Supply::Amount(_) => None,
            Supply::Devices(devices) => Some(devices),
        };
        (resource.name, Self { total, used: used.as_f64(), devices })
    }
}

/// Each resource of `workers` together, as in `gpus 1/2, mem 4GiB/64GiB`.
pub(super) fn show_resources<'a>(workers: impl IntoIterator<Item = &'a Worker>) -> String {
    let mut sums = BTreeMap::<&str, ResourceUse>::new();
    for (name, one) in workers.into_iter().flat_map(|worker| &worker.resources) {
        let sum = sums.entry(name).or_default();
        sum.used += one.used;
        sum.total += one.total;
    }
    let show = |(name, sum): (&str, ResourceUse)| {
        let [used, total] = [sum.used, sum.total].map(|amount| Amount::of(amount).show(name));
        format!("{name} {used}/{total}")
    };
    sums.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

fn micros(span: Span) -> f64 {
    span.0 as f64 / 1e3
}
