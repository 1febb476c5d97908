//! What `bench` and `sim` share: their flags, the runs that those ask for, and the results.

mod flags;
mod output;
mod progress;

use std::fs::File;
use std::sync::Arc;

use spadger_loadgen::trace::{Format, Trace};
use spadger_loadgen::{Chaos, Pacing, Plan, Shape, Width};
use spadger_protocol::{Class, Policy, ProbeRatio, Span, Terms};
use spadger_report::{Settings, TraceSettings};

pub(super) use self::flags::Flags;
pub(super) use self::output::Outputs;
pub(super) use self::progress::ProgressLine;
use super::failure::{Failure, Outcome};

/// Runs in one command.
const MAX_RUNS: usize = 10_000;

/// What a command assumes where its flags are silent.
#[derive(Debug)]
pub(super) struct Defaults {
    pub(super) schedulers: u32,
    pub(super) workers: u32,
    pub(super) slots: u32,
    pub(super) task: &'static str,
    /// The width of a job when no demand is given either.
    pub(super) width: u32,
}

/// The flags, checked, and the runs that they ask for.
#[derive(Debug)]
pub(super) struct Experiment {
    flags: Flags,
    pub(super) slots: u32,
    pub(super) shape: Shape,
    trace: Option<Arc<Trace>>,
    pub(super) cases: Vec<Case>,
}

/// One run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) schedulers: u32,
    pub(super) workers: u32,
    /// `None` leaves it to the command.
    pub(super) demand: Option<Demand>,
    pub(super) policy: Policy,
    pub(super) probe_ratio: ProbeRatio,
    pub(super) seed: u64,
}

/// How much load a run asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Demand {
    Rate(f64),
    Load(f64),
    InFlight(u32),
    Trace,
}

impl Experiment {
    pub(super) fn new(flags: Flags, defaults: &Defaults) -> Outcome<Self> {
        let rates = flags.rate.iter().copied().map(Demand::Rate);
        let others = flags
            .in_flight
            .map(Demand::InFlight)
            .into_iter()
            .chain(flags.trace.as_ref().map(|_| Demand::Trace));
        let demands: Vec<_> = rates
            .chain(flags.load.iter().copied().map(Demand::Load))
            .chain(others)
            .map(Some)
            .collect();

        let shape = Shape {
            width: flags.tasks_per_job.unwrap_or(Width::exactly(if demands.is_empty() {
                defaults.width
            } else {
                1
            })),
            task: flags
                .task
                .clone()
                .unwrap_or_else(|| defaults.task.parse().expect("the default is a task")),
            same_duration: flags.same_duration,
            payload: flags.payload,
        };
        if !flags.load.is_empty() && shape.task.mean() == Span::ZERO {
            return Err(Failure::usage(format!(
                "--load is a share of slot time, and {} tasks take none: give --task sleep:10ms, or use --rate",
                shape.task
            )));
        }
        if let Some(in_flight) = flags.in_flight.filter(|&in_flight| in_flight < shape.width.max) {
            return Err(Failure::usage(format!(
                "--in-flight {in_flight} has no room for a job of {} tasks",
                shape.width.max
            )));
        }

        let cases = combine(&flags, defaults, &demands)?;
        let trace = flags.trace.as_ref().map(|path| {
            let refuse = |cause: &dyn std::fmt::Display| {
                Failure::usage(format!("{}: {cause}", path.display()))
            };
            let file = File::open(path).map_err(|cause| refuse(&cause))?;
            Trace::read(file, Format::of(&path.to_string_lossy()), flags.speed.unwrap_or(1.0))
                .map_err(|cause| refuse(&cause))
        });
        let trace = trace.transpose()?.map(Arc::new);
        Ok(Self { slots: flags.slots.unwrap_or(defaults.slots), flags, shape, trace, cases })
    }

    pub(super) fn outputs(&self) -> Outcome<Outputs> {
        Outputs::check(
            self.flags.json.clone(),
            self.flags.hlog.clone(),
            self.flags.trace.as_deref(),
        )
    }

    pub(super) fn chaos(&self) -> Option<Chaos> {
        self.flags.chaos.map(|victims| Chaos {
            victims,
            every: self.flags.chaos_every.unwrap_or(Span::secs(2)),
        })
    }

    /// A run's plan on `total_slots` slots. It rejects nothing, and waits for every outcome.
    pub(super) fn plan(&self, case: Case, demand: Demand, total_slots: u64) -> Plan {
        let open = |tasks_per_sec| Pacing::Open {
            tasks_per_sec,
            arrivals: self.flags.arrivals.unwrap_or_default(),
        };
        let pacing = match demand {
            Demand::Rate(rate) => open(rate),
            Demand::Load(load) => {
                open(load * total_slots as f64 / self.shape.task.mean().as_secs_f64())
            }
            Demand::InFlight(tasks) => Pacing::Closed { in_flight: tasks.into() },
            Demand::Trace => Pacing::Trace(self.trace.clone().expect("the trace was read")),
        };
        let (warmup, duration) = match demand {
            Demand::Trace => (Span::ZERO, Span::FOREVER),
            _ => (Span::secs(1), Span::secs(5)),
        };
        let class = Class {
            policy: case.policy,
            probe_ratio: case.probe_ratio,
            prefetch: true,
            timeout: self.flags.timeout,
            needs: None,
        };
        Plan {
            pacing,
            shape: self.shape.clone(),
            terms: Terms { class, retries: self.flags.retries, patience: Span::ZERO },
            warmup: self.flags.warmup.unwrap_or(warmup),
            duration: self.flags.duration.unwrap_or(duration),
            drain: Span::FOREVER,
            max_wait: None,
            seed: case.seed,
        }
    }

    /// The settings that `bench` and `sim` have in common.
    pub(super) fn settings(&self, case: Case, demand: Demand, plan: &Plan) -> Settings {
        let seconds = |span: Span| (span < Span::FOREVER).then(|| span.as_secs_f64());
        let synthetic = demand != Demand::Trace;
        let trace =
            self.flags.trace.as_ref().zip(self.trace.as_ref()).map(|(path, trace)| TraceSettings {
                file: path.to_string_lossy().into(),
                speed: self.flags.speed.unwrap_or(1.0),
                jobs: trace.jobs() as u64,
                tasks: trace.tasks() as u64,
                skipped: trace.skipped(),
            });
        Settings {
            policy: case.policy.name().into(),
            probe_ratio: case.probe_ratio.as_f64(),
            schedulers: case.schedulers,
            workers: case.workers,
            slots: Some(self.slots),
            total_slots: u64::from(case.workers) * u64::from(self.slots),
            rate: if let Demand::Rate(rate) = demand { Some(rate) } else { None },
            load: if let Demand::Load(load) = demand { Some(load) } else { None },
            in_flight: if let Demand::InFlight(tasks) = demand { Some(tasks.into()) } else { None },
            trace,
            arrivals: if let Pacing::Open { arrivals, .. } = plan.pacing {
                Some(arrivals.name().into())
            } else {
                None
            },
            tasks_per_job: synthetic.then(|| self.shape.width.to_string()),
            task: synthetic.then(|| self.shape.task.to_string()),
            same_duration: self.shape.same_duration,
            payload_bytes: self.shape.payload,
            retries: self.flags.retries,
            timeout_secs: self.flags.timeout.and_then(seconds),
            warmup_secs: plan.warmup.as_secs_f64(),
            duration_secs: seconds(plan.duration),
            drain_secs: seconds(plan.drain),
            max_wait_secs: plan.max_wait.and_then(seconds),
            chaos: self.chaos().map(|chaos| chaos.victims.name().into()),
            chaos_every_secs: self.chaos().map(|chaos| chaos.every.as_secs_f64()),
            seed: case.seed,
            ..Settings::default()
        }
    }
}

/// Every combination of the lists, with repeats side by side.
fn combine(flags: &Flags, defaults: &Defaults, demands: &[Option<Demand>]) -> Outcome<Vec<Case>> {
    /// Replaces each case by one for each of `values`, unless there are none.
    fn vary<T: Copy>(
        cases: &mut Vec<Case>,
        values: &[T],
        set: impl Fn(Case, T) -> Case,
    ) -> Outcome<()> {
        if cases.len() * values.len() > MAX_RUNS {
            return Err(Failure::usage(format!(
                "the lists and repeats make over the limit of {MAX_RUNS} runs"
            )));
        }
        if !values.is_empty() {
            *cases = cases
                .iter()
                .flat_map(|&case| values.iter().map(move |&value| (case, value)))
                .map(|(case, value)| set(case, value))
                .collect();
        }
        Ok(())
    }

    let Defaults { schedulers, workers, .. } = *defaults;
    let (policy, probe_ratio) = Default::default();
    let mut cases =
        vec![Case { schedulers, workers, demand: None, policy, probe_ratio, seed: flags.seed }];
    let seeds: Vec<_> =
        (0..flags.repeat).map(|repeat| flags.seed.wrapping_add(repeat.into())).collect();
    vary(&mut cases, &flags.schedulers, |case, schedulers| Case { schedulers, ..case })?;
    vary(&mut cases, &flags.workers, |case, workers| Case { workers, ..case })?;
    vary(&mut cases, demands, |case, demand| Case { demand, ..case })?;
    vary(&mut cases, &flags.probe_ratio, |case, probe_ratio| Case { probe_ratio, ..case })?;
    vary(&mut cases, &flags.policy, |case, policy| Case { policy, ..case })?;
    vary(&mut cases, &seeds, |case, seed| Case { seed, ..case })?;
    Ok(cases)
}
