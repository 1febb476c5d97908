//! What sets one run apart from the others of an experiment.

use std::sync::Arc;

use spadger_core::Span;
use spadger_loadgen::{Width, WorkerPlan};
use spadger_wire::{Order, ProbeRatio, Profile};

use crate::{Contender, FleetSize};

/// The values that one run takes from the lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Case {
    pub(crate) cells: u32,
    pub(crate) schedulers: u32,
    pub(crate) workers: u32,
    /// On each worker, unless a scenario has its own.
    pub(crate) slots: u32,
    /// Only a simulation reads it.
    pub(crate) round_trip: Span,
    /// The place of its task in the list of tasks, if any were given.
    pub(crate) task: Option<usize>,
    /// `None` keeps each stream's own.
    pub(crate) width: Option<Width>,
    /// `None` leaves it to the command.
    pub(crate) demand: Option<LoadDemand>,
    pub(crate) policy: Contender,
    pub(crate) probe_ratio: ProbeRatio,
    pub(crate) order: Order,
    pub(crate) seed: u64,
}

impl Case {
    pub(crate) fn size(self) -> FleetSize {
        FleetSize { cells: self.cells, schedulers: self.schedulers, workers: self.workers }
    }

    /// Whether the two runs send the same kind of jobs.
    pub(crate) fn has_jobs_of(self, other: Self) -> bool {
        self.task == other.task && self.width == other.width
    }
}

/// How much load a run asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoadDemand {
    Rate(f64),
    Load(f64),
    InFlight(u32),
    Trace,
    /// Each stream has its own.
    Scenario,
}

/// The workers that a run has.
#[derive(Debug)]
pub(crate) struct Workforce {
    pub(crate) workers: Vec<Arc<Profile>>,
    /// Their slots, each counted by its speed.
    pub(crate) capacity: f64,
    /// Whether any runs tasks faster or slower than they say.
    pub(crate) has_speeds: bool,
}

impl Workforce {
    pub(crate) fn new(workers: &[WorkerPlan]) -> Self {
        let capacity =
            workers.iter().map(|worker| f64::from(worker.profile.slots) * worker.speed).sum();
        Self {
            workers: workers.iter().map(|worker| Arc::clone(&worker.profile)).collect(),
            capacity,
            has_speeds: workers.iter().any(|worker| worker.speed != 1.0),
        }
    }

    pub(crate) fn slots(&self) -> u64 {
        self.workers.iter().map(|worker| u64::from(worker.slots)).sum()
    }
}
