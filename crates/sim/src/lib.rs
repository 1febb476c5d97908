//! Internal to Spadger: the production state machines under virtual time.
//!
//! A run without faults needs only the machines. One with faults gets a [`Cluster`], in which
//! they also have their link layers, on hosts that can fail. A [`Study`] sets them beside models of
//! other schedulers.

mod actor;
mod agenda;
mod chaotic;
mod cluster;
mod intake;
mod links;
mod meter;
mod models;
mod steady;
mod turns;
mod wire;

pub use actor::Actor;
pub use cluster::Cluster;
pub use meter::Decision;
pub use models::{Commit, Fit, Model, Tuning};
use rand::RngExt;
use spadger_client::{Client, Source};
use spadger_core::{Rng, Span, Time};
use spadger_loadgen::{Fault, Measurement, Plan, RunProgress, Shard, Waste, WorkerPlan};
use spadger_wire::{CellName, Role};
use spadger_worker::{Timed, Worker};

/// Steps between calls of the watcher.
const STEPS_PER_LOOK: u64 = 1 << 14;
/// The random streams of the network and the nodes start here, clear of the generators'.
const NETWORK_STREAM: u64 = 1 << 32;
/// A run ends after a century, well within the clock, and what is left counts as unfinished.
const HORIZON: Time = Time(10 * Span::LONGEST.0);

/// A simulated fleet.
#[derive(Clone, Debug)]
pub struct SimulatedFleet {
    /// How many cells.
    pub cells: u32,
    /// How many schedulers. They are dealt out to the cells in turn.
    pub schedulers: u32,
    /// How many clients share each stream, if it can be divided so far.
    pub clients: u32,
    /// Its workers. Each names its cell, if there are several.
    pub workers: Vec<WorkerPlan>,
    /// The delay between a scheduler and a worker. Clients sit beside their schedulers.
    pub latency: Latency,
}

/// How long messages take.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// The least that a round trip takes.
    pub round_trip: Span,
    /// The mean of an exponential delay that is added to each one-way trip.
    pub jitter: Span,
}

/// What came of a simulated run.
#[derive(Debug)]
pub struct Simulated {
    /// What each stream's generator saw.
    pub measurements: Vec<Measurement>,
    /// Messages between schedulers and workers.
    pub messages: u64,
    /// How often a client moved its tasks away from a scheduler.
    pub failovers: u64,
    /// What was wasted, which only a study measures.
    pub waste: Option<Waste>,
}

/// A run in a comparison of architectures, where decisions take time.
#[derive(Clone, Debug)]
pub struct Study {
    /// What schedules, unless that is the production machines.
    pub model: Option<Model>,
    /// The model's settings.
    pub tuning: Tuning,
    /// What a decision costs, for each stream.
    pub decisions: Vec<Decision>,
}

/// Told now and then of the virtual time and the run's progress. Returning false ends the run.
pub type ProgressWatcher<'a> = &'a mut dyn FnMut(Span, RunProgress) -> bool;

/// Runs `plans` side by side on `fleet`, with clients of their own, until every task has its outcome.
pub fn simulate(
    fleet: &SimulatedFleet,
    plans: &[Plan],
    faults: &[Fault],
    watch: ProgressWatcher<'_>,
) -> Simulated {
    match faults {
        [] => steady::SteadyWorld::new(fleet, plans).run(None, watch),
        _ => chaotic::ChaoticWorld::new(fleet, plans).run(faults, watch),
    }
}

/// Runs `plans` as [`simulate`] does, with no faults. The model must [lack](Model::lacks) nothing.
pub fn study(
    fleet: &SimulatedFleet,
    plans: &[Plan],
    study: &Study,
    watch: ProgressWatcher<'_>,
) -> Simulated {
    match study.model {
        Some(model) => model.run(study.tuning, (fleet, plans, &study.decisions), watch),
        None => steady::SteadyWorld::new(fleet, plans).run(Some(&study.decisions), watch),
    }
}

/// Tells `watch` that `share` of the fleet has connected, and returns whether to go on.
fn watch_connecting(watch: ProgressWatcher<'_>, share: f64) -> bool {
    watch(Span::ZERO, RunProgress { connecting: Some(share), ..RunProgress::default() })
}

fn new_client<S: Source + Default>(plan: &Plan, rng: Rng) -> Client<S> {
    let config = spadger_client::ClientConfig { tenant: plan.stream.tenant.id, local: false };
    Client::new(config, S::default(), rng)
}

fn new_worker(plan: &WorkerPlan, rng: Rng) -> Worker<Timed> {
    Worker::new(spadger_worker::WorkerConfig::new(plan.profile.slots), Timed::new(plan.speed), rng)
        .with_resources(plan.profile.resources.clone())
}

impl Simulated {
    /// A run that was ended before its load began.
    fn unstarted(plans: &[Plan]) -> Self {
        let measurements = vec![Measurement::default(); plans.len()];
        Self { measurements, messages: 0, failovers: 0, waste: None }
    }
}

impl SimulatedFleet {
    /// The slots of all its workers.
    pub fn total_slots(&self) -> u64 {
        self.workers.iter().map(|worker| u64::from(worker.profile.slots)).sum()
    }

    fn cell_of(&self, scheduler: u32) -> CellName {
        CellName::dealt(scheduler as usize, self.cells as usize)
    }

    fn scheduler_role(&self, index: u32, address: String) -> Role {
        Role::scheduler_in(self.cell_of(index), address)
    }

    /// Each client's plan, and its part of that.
    fn shards<'a>(&self, plans: &'a [Plan]) -> Vec<(&'a Plan, Shard)> {
        let shards = |plan: &'a Plan| {
            let of = plan.most_shards().min(self.clients as usize);
            (0..of).map(move |index| (plan, Shard { index, of }))
        };
        plans.iter().flat_map(shards).collect()
    }
}

/// What each stream's clients saw together, from what each of `shards` did.
fn merge_shards(
    shards: &[(&Plan, Shard)],
    each: impl Iterator<Item = Measurement>,
) -> Vec<Measurement> {
    let mut streams: Vec<Measurement> = Vec::new();
    for ((_, shard), measurement) in shards.iter().zip(each) {
        let earlier = streams.pop_if(|_| shard.index > 0);
        streams.push(match earlier {
            Some(earlier) => earlier.merge(measurement),
            None => measurement,
        });
    }
    streams
}

impl Latency {
    fn mean_round_trip(self) -> Span {
        self.round_trip + self.jitter * 2
    }

    /// How long one message takes.
    #[inline]
    fn trip(self, rng: &mut Rng) -> Span {
        match self.jitter {
            Span::ZERO => self.round_trip / 2,
            jitter => self.round_trip / 2 + jitter.scale(-(1.0 - rng.random::<f64>()).ln()),
        }
    }
}
