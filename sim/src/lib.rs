//! Internal to Spadger: the production state machines under virtual time.
//!
//! A run without faults needs only the machines. One with faults gets a [`Cluster`], in which
//! they also have their link layers, on hosts that can fail.

mod actor;
mod agenda;
mod chaotic;
mod cluster;
mod steady;
mod wire;

pub use actor::Actor;
pub use cluster::Cluster;
use rand::RngExt;
use spadger_loadgen::{Fault, Measurement, Plan, Progress};
use spadger_protocol::{Rng, Span};

/// Steps between calls of the watcher.
const STEPS_PER_LOOK: u64 = 1 << 14;
/// The random streams of the network and the nodes start here, clear of the generators'.
const NETWORK_STREAM: u64 = 1 << 32;

/// A simulated fleet.
#[derive(Clone, Copy, Debug)]
pub struct Fleet {
    /// How many schedulers.
    pub schedulers: u32,
    /// How many workers.
    pub workers: u32,
    /// Slots on each worker.
    pub slots: u32,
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
    /// What the generator saw.
    pub measurement: Measurement,
    /// Messages between schedulers and workers.
    pub messages: u64,
    /// How often the client moved its tasks away from a scheduler.
    pub failovers: u64,
}

/// Told now and then of the virtual time and the run's progress. Returning false ends the run.
pub type Watch<'a> = &'a mut dyn FnMut(Span, Progress) -> bool;

/// Runs `plan` on `fleet` until every task has its outcome.
pub fn simulate(fleet: Fleet, plan: &Plan, faults: &[Fault], watch: Watch<'_>) -> Simulated {
    match faults {
        [] => steady::World::new(fleet, plan.seed).run(plan, watch),
        _ => chaotic::World::new(fleet, plan.seed).run(plan, faults, watch),
    }
}

impl Fleet {
    /// The slots of all its workers.
    pub fn total_slots(&self) -> u64 {
        u64::from(self.workers) * u64::from(self.slots)
    }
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
