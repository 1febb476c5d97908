//! The flags that `bench` and `sim` share.

use std::path::PathBuf;

use spadger_core::Span;
use spadger_experiment::{Choice, Defaults, Experiment, ExperimentOptions, MAX_RUNS};
use spadger_loadgen::trace::NamedColumns;
use spadger_loadgen::{Arrivals, TaskKind, Victims, Width};
use spadger_report::Objective;
use spadger_wire::{Order, ProbeRatio, Resource, limits};

use super::output::Outputs;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::sharing::SharingArgs;
use crate::cli::{files, note, values};

const FLEET: &str = "Fleet (lists make one run for each combination)";
const DEMAND: &str = "How much load (one of the first five)";
const JOBS: &str = "Jobs";
const RUN: &str = "Run";
const OUTPUT: &str = "Output";
/// What a scenario says for each of its streams.
const STREAM_FLAGS: [&str; 20] = [
    "speed",
    "columns",
    "skip_bad_rows",
    "arrivals",
    "tasks_per_job",
    "task",
    "same_duration",
    "payload",
    "retries",
    "timeout",
    "priority",
    "preemptible",
    "require",
    "exclude",
    "prefer",
    "prefer_wait",
    "slots_per_task",
    "gang",
    "nodes",
    "need",
];

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, group = clap::ArgGroup::new("demand"))]
pub(in crate::cli) struct Flags {
    /// How many cells to divide the schedulers and workers among
    #[arg(long, value_name = "C,..", value_delimiter = ',', value_parser = values::count::<{ limits::CELLS }>, help_heading = FLEET)]
    cells: Vec<u32>,
    /// How many schedulers
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = values::count::<{ limits::FLEET_SCHEDULERS }>, help_heading = FLEET)]
    schedulers: Vec<u32>,
    /// How many workers
    #[arg(long, value_name = "M,..", value_delimiter = ',', value_parser = values::count::<{ limits::FLEET_WORKERS }>, help_heading = FLEET)]
    workers: Vec<u32>,
    /// Slots on each worker
    #[arg(long, value_name = "K,..", value_delimiter = ',', value_parser = values::slots, help_heading = FLEET)]
    slots: Vec<u32>,
    /// adaptive (the default), sparrow, batch, per-task, random or all. sim also has models of other
    /// schedulers: monolithic, offers, requests, shared-state, hybrid and flow
    #[arg(long, value_name = "P,..", value_delimiter = ',', help_heading = FLEET)]
    policy: Vec<Choice>,
    /// Probes per task, from 1 to 64 [default: 2]
    #[arg(long, value_name = "D,..", value_delimiter = ',', help_heading = FLEET)]
    probe_ratio: Vec<ProbeRatio>,
    /// Which job adaptive serves first: least-served (the default), so that small jobs pass large
    /// ones, or oldest
    #[arg(long, value_name = "O,..", value_delimiter = ',', help_heading = FLEET)]
    order: Vec<Order>,

    /// Open loop, in tasks a second: 250k, 1.5M
    #[arg(long, value_name = "R,..", value_delimiter = ',', allow_hyphen_values = true, value_parser = values::rate, group = "demand", help_heading = DEMAND)]
    rate: Vec<f64>,
    /// Open loop, as a share of the fleet's slot time: 0.8, 80%
    #[arg(long, value_name = "F,..", value_delimiter = ',', allow_hyphen_values = true, value_parser = values::load, group = "demand", help_heading = DEMAND)]
    load: Vec<f64>,
    /// Closed loop, with this many tasks outstanding
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = values::count::<1_000_000_000>, group = "demand", help_heading = DEMAND)]
    in_flight: Vec<u32>,
    /// Replay a trace, plain or gzipped: CSV, .tr, .swf, sacct -P, Nextflow's, Batsim's, a job log, or
    /// the results of run --json
    #[arg(long, value_name = "FILE", group = "demand", conflicts_with_all = ["tasks_per_job", "task", "same_duration"], help_heading = DEMAND)]
    trace: Option<PathBuf>,
    /// Mix several streams of jobs on groups of workers, from a TOML file. --workers scales the groups
    #[arg(long, value_name = "FILE", group = "demand", conflicts_with_all = STREAM_FLAGS, help_heading = DEMAND)]
    scenario: Option<PathBuf>,
    /// Divide all of a trace's times by this
    #[arg(long, value_name = "X", value_parser = values::speed, requires = "trace", conflicts_with_all = ["rate", "load", "in_flight"], help_heading = DEMAND)]
    speed: Option<f64>,
    /// A trace's columns, by name or by number from 1: job=A,arrival=B,duration=C. Also start, end
    /// and tasks. A unit may follow, as in duration=C:ms. Without job, each row is one
    #[arg(long, value_name = "ROLE=COLUMN,..", requires = "trace", conflicts_with_all = ["rate", "load", "in_flight"], help_heading = DEMAND)]
    columns: Option<NamedColumns>,
    /// Skip and count a trace's rows that cannot be right, instead of refusing the file
    #[arg(long, requires = "trace", conflicts_with_all = ["rate", "load", "in_flight"], help_heading = DEMAND)]
    skip_bad_rows: bool,
    /// An open loop's pattern: poisson (the default), even, or bursts of 32 jobs
    #[arg(long, value_name = "A", conflicts_with_all = ["in_flight", "trace"], help_heading = DEMAND)]
    arrivals: Option<Arrivals>,

    /// Tasks in a job, or a range such as 1..40 [default: 1 with --rate, --load, --in-flight or --slo]
    #[arg(long, value_name = "T,..", value_delimiter = ',', help_heading = JOBS)]
    tasks_per_job: Vec<Width>,
    /// noop, sleep:DIST or spin:DIST. DIST is 10ms, exp:10ms, uniform:1ms..5ms,
    /// lognormal:10ms:SIGMA, pareto:10ms:ALPHA or mix:2%=5s,98%=exp:50ms. Repeat it for a run with each
    #[arg(long, value_name = "KIND", help_heading = JOBS)]
    task: Vec<TaskKind>,
    /// Draw one length for each job, shared by its tasks
    #[arg(long, help_heading = JOBS)]
    same_duration: bool,
    /// Bytes that each task carries, up to 1MiB
    #[arg(long, value_name = "BYTES", value_parser = values::payload, help_heading = JOBS)]
    payload: Option<usize>,
    /// Further attempts at a task that is lost or times out [default: 3]
    #[arg(long, value_name = "N", help_heading = JOBS)]
    retries: Option<u8>,
    /// Stop an attempt that has run this long
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span, help_heading = JOBS)]
    timeout: Option<Span>,
    #[command(flatten)]
    sharing: SharingArgs,

    /// The time that is discarded [default: 1s, or none of a trace]
    #[arg(long, value_name = "T", allow_hyphen_values = true, help_heading = RUN)]
    warmup: Option<Span>,
    /// The time that is measured [default: 5s, or all of a trace]
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span, help_heading = RUN)]
    duration: Option<Span>,
    /// Fail unless job response meets this, such as 'p99<5ms'. With no load, find the highest rate that does
    #[arg(long, value_name = "OBJECTIVE", help_heading = RUN)]
    slo: Option<Objective>,
    /// Repeat each run with the next seeds, and show the spread
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count::<{ MAX_RUNS }>, help_heading = RUN)]
    repeat: u32,
    /// Fixes the jobs, which are the same for every policy
    #[arg(long, value_name = "S", default_value_t = 1, help_heading = RUN)]
    seed: u64,
    /// Kill and restart nodes during the run: all (by turns), schedulers or workers
    #[arg(long, value_name = "NODES", num_args = 0..=1, default_missing_value = "all", help_heading = RUN)]
    chaos: Option<Victims>,
    /// The time between kills. Each node is down for half of it [default: 2s]
    #[arg(long, value_name = "T", requires = "chaos", value_parser = values::period, help_heading = RUN)]
    chaos_every: Option<Span>,

    /// Save the report. With -, print only the JSON
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    json: Option<PathBuf>,
    /// Save an HdrHistogram interval log
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    hlog: Option<PathBuf>,
    /// Save a page of plots, which works offline
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    html: Option<PathBuf>,
}

/// What the flags say of a fleet on hosts, which is started once for all the runs.
pub(in crate::cli) struct HostsLayout {
    pub(in crate::cli) schedulers: Option<u32>,
    pub(in crate::cli) slots: Option<u32>,
    pub(in crate::cli) resources: Vec<Resource>,
}

impl Flags {
    /// The first flag that has been given, of those that need a fleet to be started.
    pub(in crate::cli) fn first_for_own_fleet(&self) -> Option<&'static str> {
        let flags = [
            ("--cells", !self.cells.is_empty()),
            ("--schedulers", !self.schedulers.is_empty()),
            ("--workers", !self.workers.is_empty()),
            ("--slots", !self.slots.is_empty()),
            ("--resource", !self.sharing.resource.is_empty()),
            ("--chaos", self.chaos.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// Takes out the flags that describe the fleet. The experiment then uses that as it finds it.
    pub(in crate::cli) fn take_layout(&mut self) -> Fallible<HostsLayout> {
        if self.schedulers.len() > 1 || self.slots.len() > 1 {
            return Err(Failure::usage("with -S, --schedulers and --slots each take one number"));
        }
        let resources = std::mem::take(&mut self.sharing.resource);
        Ok(HostsLayout { schedulers: self.schedulers.pop(), slots: self.slots.pop(), resources })
    }

    /// The experiment that they ask for, and where its results go. Both are checked.
    ///
    /// Only `sim` has a flag for `round_trip`.
    pub(in crate::cli) fn check(
        self,
        defaults: &Defaults,
        round_trip: Vec<Span>,
    ) -> Fallible<(Experiment, Outputs)> {
        let inputs: Vec<_> = self.trace.iter().chain(&self.scenario).cloned().collect();
        let options = ExperimentOptions {
            cells: self.cells,
            schedulers: self.schedulers,
            workers: self.workers,
            slots: self.slots,
            round_trip,
            policy: self.policy,
            probe_ratio: self.probe_ratio,
            order: self.order,
            rate: self.rate,
            load: self.load,
            in_flight: self.in_flight,
            trace: self.trace,
            scenario: self.scenario,
            speed: self.speed,
            columns: self.columns,
            skip_bad_rows: self.skip_bad_rows,
            arrivals: self.arrivals,
            tasks_per_job: self.tasks_per_job,
            task: self.task,
            same_duration: self.same_duration,
            payload: self.payload,
            retries: self.retries,
            timeout: self.timeout,
            needs: self.sharing.needs_with_resources()?,
            resources: self.sharing.resource,
            priority: self.sharing.priority.unwrap_or(0),
            preemptible: self.sharing.preemptible,
            warmup: self.warmup,
            duration: self.duration,
            slo: self.slo,
            repeat: self.repeat,
            seed: self.seed,
            chaos: self.chaos,
            chaos_every: self.chaos_every,
        };
        let experiment = Experiment::new(options, defaults)?;
        let outputs = Outputs {
            json: self.json,
            hlog: self.hlog,
            html: self.html,
            expected_runs: experiment.run_count(),
        };
        files::check(outputs.files(), inputs.iter())?;
        if let Some(trace) = experiment.trace() {
            trace.account().for_each(|line| note(&line));
        }
        Ok((experiment, outputs))
    }
}
