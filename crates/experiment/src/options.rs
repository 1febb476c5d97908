//! What the user asks for, and what is assumed where they are silent.

use std::path::PathBuf;

use spadger_core::Span;
use spadger_loadgen::trace::NamedColumns;
use spadger_loadgen::{Arrivals, TaskKind, Victims, Width};
use spadger_report::Objective;
use spadger_wire::{Needs, Order, Priority, ProbeRatio, Resource};

use crate::Choice;

/// Runs in one experiment.
pub const MAX_RUNS: usize = 10_000;

/// An experiment as the user describes it. Lists make one run for each combination.
#[derive(Debug)]
pub struct ExperimentOptions {
    /// How many cells.
    pub cells: Vec<u32>,
    /// How many schedulers.
    pub schedulers: Vec<u32>,
    /// How many workers.
    pub workers: Vec<u32>,
    /// Slots on each worker.
    pub slots: Vec<u32>,
    /// What each worker has besides slots.
    pub resources: Vec<Resource>,
    /// Between a simulated scheduler and a worker.
    pub round_trip: Vec<Span>,
    /// What places the tasks.
    pub policy: Vec<Choice>,
    /// Probes per task.
    pub probe_ratio: Vec<ProbeRatio>,
    /// Which job `adaptive` serves first.
    pub order: Vec<Order>,

    /// An open loop, in tasks a second.
    pub rate: Vec<f64>,
    /// An open loop, as a share of the fleet's slot time.
    pub load: Vec<f64>,
    /// A closed loop, with this many tasks outstanding.
    pub in_flight: Vec<u32>,
    /// A trace to replay.
    pub trace: Option<PathBuf>,
    /// A file of streams, and of the workers that they share.
    pub scenario: Option<PathBuf>,
    /// What the trace's times are divided by.
    pub speed: Option<f64>,
    /// Which of the trace's columns to read.
    pub columns: Option<NamedColumns>,
    /// Whether the trace's rows that cannot be right are skipped.
    pub skip_bad_rows: bool,
    /// An open loop's pattern.
    pub arrivals: Option<Arrivals>,

    /// Tasks in a job.
    pub tasks_per_job: Vec<Width>,
    /// What each task does.
    pub task: Vec<TaskKind>,
    /// Whether a job's tasks share one length.
    pub same_duration: bool,
    /// Bytes that each task carries.
    pub payload: Option<usize>,
    /// Further attempts at a task that is lost or times out.
    pub retries: Option<u8>,
    /// How long an attempt may run.
    pub timeout: Option<Span>,
    /// What tasks ask of a worker.
    pub needs: Needs,
    /// Higher runs first.
    pub priority: Priority,
    /// Whether a task may be stopped for one of a higher priority.
    pub preemptible: bool,

    /// The time that is discarded.
    pub warmup: Option<Span>,
    /// The time that is measured.
    pub duration: Option<Span>,
    /// What job response must meet. Without a demand, the highest rate that does is searched for.
    pub slo: Option<Objective>,
    /// How many seeds each combination is run with.
    pub repeat: u32,
    /// The first of those seeds.
    pub seed: u64,
    /// Which nodes are killed and restarted.
    pub chaos: Option<Victims>,
    /// The time between kills.
    pub chaos_every: Option<Span>,
}

/// What a command assumes where the options are silent.
#[derive(Debug)]
pub struct Defaults {
    /// How many schedulers.
    pub schedulers: u32,
    /// How many workers.
    pub workers: u32,
    /// Slots on each worker.
    pub slots: u32,
    /// What each task does.
    pub task: &'static str,
    /// The width of a job when no demand is given either.
    pub width: u32,
    /// How long each step of a search takes.
    pub search_step: Phases,
    /// Whether it has models of other schedulers, and decision costs.
    pub simulated: bool,
}

/// How long a run sends load.
#[derive(Clone, Copy, Debug)]
pub struct Phases {
    /// The time that is discarded.
    pub warmup: Span,
    /// The time that is measured.
    pub duration: Span,
}
