//! The faults that `--chaos` injects. Like the jobs, they depend on the seed alone.

use std::str::FromStr;

use rand::RngExt;
use spadger_core::{Span, seeded};

use crate::Plan;

/// The random stream of the faults, clear of the generators'.
const STREAM: u64 = 1 << 31;

/// Kills one node in each period of the measured time, and restarts it half a period later.
#[derive(Clone, Copy, Debug)]
pub struct Chaos {
    /// Which kind of node.
    pub victims: Victims,
    /// The period.
    pub every: Span,
}

/// Which kind of node is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victims {
    /// Schedulers and workers by turns.
    All,
    /// Schedulers.
    Schedulers,
    /// Workers.
    Workers,
}

/// One node of a fleet, counting from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// A scheduler.
    Scheduler(u32),
    /// A worker.
    Worker(u32),
}

/// One crash and restart. Its times count from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The node.
    pub victim: Victim,
    /// When it is killed.
    pub at: Span,
    /// When it is restarted.
    pub until: Span,
}

impl Chaos {
    /// The faults of a run of `plan`, in order.
    pub fn faults(
        self,
        plan: &Plan,
        schedulers: u32,
        workers: u32,
    ) -> impl Iterator<Item = Fault> + use<> {
        let (start, end, mut rng) =
            (plan.warmup + self.every / 4, plan.sending_time(), seeded(plan.seed, STREAM));
        let fault = move |period: u64| {
            let victim = match (self.victims, period % 2) {
                (Victims::Schedulers, _) | (Victims::All, 0) => {
                    Victim::Scheduler(rng.random_range(0..schedulers))
                }
                _ => Victim::Worker(rng.random_range(0..workers)),
            };
            let at = start + self.every * period;
            Fault { victim, at, until: at + self.every / 2 }
        };
        (0..).map(fault).take_while(move |fault| fault.at < end)
    }
}

impl Victims {
    /// The name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Schedulers => "schedulers",
            Self::Workers => "workers",
        }
    }
}

impl FromStr for Victims {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = [Self::All, Self::Schedulers, Self::Workers]
            .into_iter()
            .find(|victims| victims.name() == text);
        known.ok_or("choose from all, schedulers and workers")
    }
}
