//! What `bench` and `sim` share: their flags, the runs that those ask for, and the results.

mod contender;
mod flags;
mod load;
mod output;
mod progress;
mod scenario;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use spadger_loadgen::trace::{Format, Trace};
use spadger_loadgen::{Chaos, Measurement, Plan, Shape, Stream, Width, WorkerPlan};
use spadger_protocol::{Policy, ProbeRatio, Profile, Span};
use spadger_report::{Observations, Part, Run, Settings, TraceSettings};

use self::contender::Contender;
pub(super) use self::flags::Flags;
use self::load::{Load, seconds};
pub(super) use self::progress::ProgressLine;
use self::scenario::Scenario;
use super::failure::{Failure, Fallible};

/// Runs in one command.
const MAX_RUNS: usize = 10_000;
const DEFAULT_RETRIES: u8 = 3;

/// What a command assumes where its flags are silent.
#[derive(Debug)]
pub(super) struct Defaults {
    pub(super) schedulers: u32,
    pub(super) workers: u32,
    pub(super) slots: u32,
    pub(super) task: &'static str,
    /// The width of a job when no demand is given either.
    pub(super) width: u32,
    /// The warm-up and the measured time of each step of a search.
    pub(super) step: (Span, Span),
    /// Whether it has models of other schedulers, and decision costs.
    pub(super) simulated: bool,
}

/// The flags, checked, and the runs that they ask for.
#[derive(Debug)]
pub(super) struct Experiment {
    flags: Flags,
    scenario: Scenario,
    step: (Span, Span),
    pub(super) slots: u32,
    /// At least one.
    pub(super) loads: Vec<Load>,
    pub(super) cases: Vec<Case>,
}

/// One run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) schedulers: u32,
    pub(super) workers: u32,
    /// `None` leaves it to the command.
    pub(super) demand: Option<Demand>,
    pub(super) policy: Contender,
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
    /// Each stream has its own.
    Scenario,
}

/// The workers that a run has.
#[derive(Debug)]
pub(super) struct Workforce {
    pub(super) workers: Vec<Arc<Profile>>,
    /// Their slots, each counted by its speed.
    pub(super) capacity: f64,
}

impl Workforce {
    pub(super) fn new(workers: &[WorkerPlan]) -> Self {
        let capacity =
            workers.iter().map(|worker| f64::from(worker.profile.slots) * worker.speed).sum();
        Self {
            workers: workers.iter().map(|worker| Arc::clone(&worker.profile)).collect(),
            capacity,
        }
    }

    /// The most tasks of `load` a second that they could run, if slots were the only limit.
    pub(super) fn most_per_sec(&self, load: &Load) -> f64 {
        let usable = self.workers.iter().filter(|worker| worker.meets(&load.needs));
        usable.map(|worker| f64::from(worker.slots / load.needs.slots)).sum::<f64>()
            / load.shape.task.mean().as_secs_f64()
    }

    pub(super) fn slots(&self) -> u64 {
        self.workers.iter().map(|worker| u64::from(worker.slots)).sum()
    }
}

impl Experiment {
    pub(super) fn new(flags: Flags, defaults: &Defaults) -> Fallible<Self> {
        let mut scenario = flags
            .scenario
            .as_deref()
            .map(Scenario::read)
            .transpose()
            .map_err(Failure::usage)?
            .unwrap_or_default();
        if flags.slots.is_some() && !scenario.groups.is_empty() {
            return Err(Failure::usage(
                "--slots has no effect on a scenario that has its own workers",
            ));
        }
        let lists = flags
            .rate
            .iter()
            .copied()
            .map(Demand::Rate)
            .chain(flags.load.iter().copied().map(Demand::Load));
        let files = [
            flags.trace.as_ref().map(|_| Demand::Trace),
            flags.scenario.as_ref().map(|_| Demand::Scenario),
        ];
        let demands: Vec<_> = lists
            .chain(flags.in_flight.map(Demand::InFlight))
            .chain(files.into_iter().flatten())
            .map(Some)
            .collect();

        let workers = Some(scenario.workers()).filter(|&workers| workers > 0);
        let size = (
            scenario.schedulers.unwrap_or(defaults.schedulers),
            workers.unwrap_or(defaults.workers),
        );
        let policies = policies(&flags, &scenario, defaults.simulated).map_err(Failure::usage)?;
        let cases = combine(&flags, size, &demands, &policies)?;
        let mut loads = std::mem::take(&mut scenario.loads);
        if loads.is_empty() {
            loads.push(load_of(&flags, defaults, &demands)?);
        }
        let experiment = Self {
            slots: flags.slots.unwrap_or(defaults.slots),
            step: defaults.step,
            flags,
            scenario,
            loads,
            cases,
        };
        experiment.check_outputs()?;
        experiment.check_chaos()?;
        let (warmup, duration) = experiment.times(Demand::Scenario);
        match experiment.loads.iter().find(|load| load.stream.active.start >= warmup + duration) {
            Some(Load { name: Some(name), .. }) => {
                Err(Failure::usage(format!("the stream `{name}` starts after the run has ended")))
            }
            _ => Ok(experiment),
        }
    }

    /// Whether the runs are to find their own rate, by the objective.
    pub(super) fn searches(&self) -> bool {
        self.flags.slo.is_some() && self.cases[0].demand.is_none()
    }

    pub(super) fn chaos(&self) -> Option<Chaos> {
        self.flags.chaos.map(|victims| Chaos {
            victims,
            every: self.flags.chaos_every.unwrap_or(Span::secs(2)),
        })
    }

    fn check_chaos(&self) -> Fallible<()> {
        let (case, Some(chaos)) = (self.cases[0], self.chaos()) else { return Ok(()) };
        let demand = case.demand.unwrap_or(Demand::Rate(1.0));
        let plans = self.plans(case, demand, &Workforce::new(&self.workers(case)));
        chaos.faults(&plans[0], 1, 1).next().map(drop).ok_or_else(|| {
            Failure::usage("the run would end before --chaos kills anything: give a shorter --chaos-every, or a longer --duration")
        })
    }

    /// Whether a scenario says what the workers are.
    pub(super) fn has_own_workers(&self) -> bool {
        !self.scenario.groups.is_empty()
    }

    /// The workers to start for a run.
    pub(super) fn workers(&self, case: Case) -> Vec<WorkerPlan> {
        if self.has_own_workers() {
            self.scenario.plans(case.workers)
        } else {
            WorkerPlan::alike(case.workers, self.slots)
        }
    }

    /// Checks that every stream's tasks have somewhere to run.
    pub(super) fn check_fits(&self, workforce: &Workforce) -> Fallible<()> {
        self.loads
            .iter()
            .try_for_each(|load| load.check_fits(&workforce.workers))
            .map_err(Failure::usage)
    }

    /// A plan for each stream. They reject nothing, and wait for every outcome.
    pub(super) fn plans(&self, case: Case, demand: Demand, workforce: &Workforce) -> Vec<Plan> {
        self.loads
            .iter()
            .map(|load| load.plan(case, demand, self.times(demand), workforce))
            .collect()
    }

    /// The warm-up and the measured time.
    fn times(&self, demand: Demand) -> (Span, Span) {
        let (warmup, duration) = match demand {
            Demand::Trace => (Span::ZERO, Span::FOREVER),
            _ if self.searches() => self.step,
            _ => (
                self.scenario.warmup.unwrap_or(Span::secs(1)),
                self.scenario.duration.unwrap_or(Span::secs(5)),
            ),
        };
        (self.flags.warmup.unwrap_or(warmup), self.flags.duration.unwrap_or(duration))
    }

    /// Puts a run together. `own` has the settings that only `bench` or only `sim` has.
    pub(super) fn run(
        &self,
        (case, demand): (Case, Demand),
        own: Settings,
        streams: Vec<(Plan, Measurement)>,
        seen: &Observations,
    ) -> Run {
        let (plan, workers) = (&streams[0].0, &seen.workers);
        let shared = Settings {
            policy: case.policy.name().into(),
            probe_ratio: case.probe_ratio.as_f64(),
            schedulers: case.schedulers,
            workers: workers.len() as u32,
            slots: workers
                .first()
                .map(|first| first.slots)
                .filter(|&slots| workers.iter().all(|worker| worker.slots == slots)),
            total_slots: workers.iter().map(|worker| u64::from(worker.slots)).sum(),
            warmup_secs: plan.warmup.as_secs_f64(),
            duration_secs: seconds(plan.duration),
            drain_secs: seconds(plan.drain),
            max_wait_secs: streams.iter().find_map(|(plan, _)| plan.max_wait).and_then(seconds),
            chaos: self.chaos().map(|chaos| chaos.victims.name().into()),
            chaos_every_secs: self.chaos().map(|chaos| chaos.every.as_secs_f64()),
            seed: case.seed,
            ..own
        };
        let part = |(load, (plan, measurement)): (&Load, _)| Part {
            settings: load.settings(demand, &shared),
            plan,
            measurement,
        };
        let parts: Vec<_> = self.loads.iter().zip(streams).map(part).collect();
        let settings = match &self.flags.scenario {
            Some(path) => Settings { scenario: Some(path.to_string_lossy().into()), ..shared },
            None => parts[0].settings.clone(),
        };
        let mut run = Run::new(settings, parts, seen);
        self.flags.slo.iter().for_each(|objective| objective.judge(&mut run));
        run
    }
}

/// The policies that were asked for, if the command can run them as asked.
fn policies(flags: &Flags, scenario: &Scenario, simulated: bool) -> Result<Vec<Contender>, String> {
    let policies = Contender::chosen(&flags.policy, simulated)?;
    let probes =
        |policy: &Contender| policy.model().is_none_or(|model| model == spadger_sim::Model::Hybrid);
    if !simulated && scenario.loads.iter().any(|load| load.decision != [None; 2]) {
        Err("only `spadger sim` has decision costs, and this scenario sets them".into())
    } else if !flags.probe_ratio.is_empty() && !policies.is_empty() && !policies.iter().any(probes)
    {
        Err("--probe-ratio has no effect, because none of these policies probes".into())
    } else {
        Ok(policies)
    }
}

/// The one stream that the flags describe.
fn load_of(flags: &Flags, defaults: &Defaults, demands: &[Option<Demand>]) -> Fallible<Load> {
    let shape = Shape {
        width: flags.tasks_per_job.unwrap_or(Width::exactly(
            if demands.is_empty() && flags.slo.is_none() { defaults.width } else { 1 },
        )),
        task: flags
            .task
            .clone()
            .unwrap_or_else(|| defaults.task.parse().expect("the default is a task")),
        same_duration: flags.same_duration,
        payload: flags.payload.unwrap_or(0),
        prefer_random: None,
    };
    let load = Load {
        name: None,
        stream: Stream::default(),
        best_effort: false,
        demand: None,
        arrivals: flags.arrivals.unwrap_or_default(),
        trace: None,
        shape,
        retries: flags.retries.unwrap_or(DEFAULT_RETRIES),
        timeout: flags.timeout,
        priority: flags.sharing.priority.unwrap_or(0),
        preemptible: flags.sharing.preemptible,
        needs: flags.sharing.needs(),
        prefer_random: None,
        decision: [None; 2],
    };
    let demand = demands.first().copied().flatten().unwrap_or(Demand::Rate(1.0));
    load.check(demand, |key| format!("--{}", key.replace('_', "-"))).map_err(Failure::usage)?;
    let trace = flags.trace.as_deref().map(|path| read_trace(path, flags.speed.unwrap_or(1.0)));
    Ok(Load { trace: trace.transpose()?, ..load })
}

fn read_trace(path: &Path, speed: f64) -> Fallible<(TraceSettings, Arc<Trace>)> {
    let file = path.to_string_lossy().into_owned();
    let refuse = |cause: &dyn std::fmt::Display| Failure::usage(format!("{file}: {cause}"));
    let reader = File::open(path).map_err(|cause| refuse(&cause))?;
    let trace = Trace::read(reader, Format::of(&file), speed).map_err(|cause| refuse(&cause))?;
    let (jobs, tasks, skipped_rows) = (trace.jobs() as u64, trace.tasks() as u64, trace.skipped());
    Ok((TraceSettings { file, speed, jobs, tasks, skipped_rows }, trace.into()))
}

/// Every combination of the lists, with repeats side by side.
fn combine(
    flags: &Flags,
    (schedulers, workers): (u32, u32),
    demands: &[Option<Demand>],
    policies: &[Contender],
) -> Fallible<Vec<Case>> {
    /// Replaces each case by one for each of `values`, unless there are none.
    fn vary<T: Copy>(
        cases: &mut Vec<Case>,
        values: &[T],
        set: impl Fn(Case, T) -> Case,
    ) -> Fallible<()> {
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

    let (policy, probe_ratio) = (Contender::Own(Policy::default()), ProbeRatio::default());
    let mut cases =
        vec![Case { schedulers, workers, demand: None, policy, probe_ratio, seed: flags.seed }];
    let seeds: Vec<_> =
        (0..flags.repeat).map(|repeat| flags.seed.wrapping_add(repeat.into())).collect();
    vary(&mut cases, &flags.schedulers, |case, schedulers| Case { schedulers, ..case })?;
    vary(&mut cases, &flags.workers, |case, workers| Case { workers, ..case })?;
    vary(&mut cases, demands, |case, demand| Case { demand, ..case })?;
    vary(&mut cases, &flags.probe_ratio, |case, probe_ratio| Case { probe_ratio, ..case })?;
    vary(&mut cases, policies, |case, policy| Case { policy, ..case })?;
    vary(&mut cases, &seeds, |case, seed| Case { seed, ..case })?;
    Ok(cases)
}
