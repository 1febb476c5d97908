//! The runs that the options ask for: their cases, their plans, and their records.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use spadger_core::Span;
use spadger_loadgen::trace::{self, Trace, TraceFormat, TraceReading};
use spadger_loadgen::{Chaos, Measurement, Plan, Shape, Stream, Width, WorkerPlan};
use spadger_report::{Observations, Record, RunSettings, StreamResults, TraceSettings};
use spadger_wire::{Order, Policy, ProbeRatio, Resource};

use crate::case::{Case, LoadDemand, Workforce};
use crate::error::{ExperimentError, Result};
use crate::scenario::Scenario;
use crate::stream::{DEFAULT_RETRIES, StreamSpec, seconds};
use crate::{Contender, DecisionCosts, Defaults, ExperimentOptions, FleetSize, MAX_RUNS, Phases};

const ADAPTIVE: Contender = Contender::Own(Policy::Adaptive);

/// The options, checked, and the runs that they ask for.
#[derive(Debug)]
pub struct Experiment {
    options: ExperimentOptions,
    scenario: Scenario,
    search_step: Phases,
    /// At least one. A case may change their jobs: see [`Self::streams_of`].
    pub(crate) streams: Vec<StreamSpec>,
    pub(crate) cases: Vec<Case>,
}

impl Experiment {
    /// Checks the options, and reads the scenario or trace that they name.
    pub fn new(options: ExperimentOptions, defaults: &Defaults) -> Result<Self> {
        let mut scenario = match &options.scenario {
            Some(path) => Scenario::read(path).map_err(ExperimentError::usage)?,
            None => Scenario::default(),
        };
        if !options.slots.is_empty() && !scenario.groups.is_empty() {
            return Err(ExperimentError::usage(
                "--slots has no effect on a scenario that has its own workers",
            ));
        }
        if !options.resources.is_empty() && !scenario.groups.is_empty() {
            return Err(ExperimentError::usage(
                "--resource has no effect on a scenario that has its own workers",
            ));
        }
        Resource::check_all(&options.resources).map_err(ExperimentError::usage)?;
        let demands = demands(&options);
        let policies =
            policies(&options, &scenario, defaults.simulated).map_err(ExperimentError::usage)?;
        let base = Case {
            cells: scenario.cells.unwrap_or(1),
            schedulers: scenario.schedulers.unwrap_or(defaults.schedulers),
            workers: if scenario.groups.is_empty() { defaults.workers } else { scenario.workers() },
            slots: defaults.slots,
            round_trip: Span::ZERO,
            task: None,
            width: None,
            demand: None,
            policy: ADAPTIVE,
            probe_ratio: ProbeRatio::default(),
            order: Order::default(),
            seed: options.seed,
        };
        let mut cases = combine(base, &options, &demands, &policies)?;
        for case in &mut cases {
            if options.schedulers.is_empty() && scenario.schedulers.is_none() {
                case.schedulers = FleetSize::default_schedulers(case.cells, case.schedulers);
            }
            case.size()
                .check()
                .and_then(|()| scenario.check_cells(*case))
                .map_err(ExperimentError::usage)?;
        }

        let mut streams = std::mem::take(&mut scenario.streams);
        if streams.is_empty() {
            streams.push(only_stream(&options, defaults, &demands)?);
        }
        let experiment =
            Self { search_step: defaults.search_step, options, scenario, streams, cases };
        experiment.check_jobs()?;
        experiment.check_chaos()?;
        experiment.check_starts()?;
        Ok(experiment)
    }

    /// How many runs it has.
    pub fn run_count(&self) -> usize {
        self.cases.len()
    }

    /// The trace that it replays, and how that was read.
    pub fn trace(&self) -> Option<&TraceSettings> {
        self.streams[0].trace.as_ref().map(|(settings, _)| settings)
    }

    /// The streams as a run sends them.
    pub(crate) fn streams_of(&self, case: Case) -> Vec<StreamSpec> {
        let mut streams = self.streams.clone();
        for StreamSpec { shape, .. } in &mut streams {
            if let Some(index) = case.task {
                shape.task = self.options.task[index].clone();
            }
            if let Some(width) = case.width {
                shape.width = width;
            }
        }
        streams
    }

    /// Checks each combination of the flags' jobs and demands. A scenario's are checked as it is read.
    fn check_jobs(&self) -> Result<()> {
        if self.options.scenario.is_some() {
            return Ok(());
        }
        let flag = |key: &str| format!("--{}", key.replace('_', "-"));
        for &case in &self.cases {
            let demand = case.demand.unwrap_or(LoadDemand::Rate(1.0));
            self.streams_of(case)[0].check(demand, flag).map_err(ExperimentError::usage)?;
        }
        Ok(())
    }

    fn check_starts(&self) -> Result<()> {
        let Phases { warmup, duration } = self.phases(LoadDemand::Scenario);
        match self.streams.iter().find(|spec| spec.stream.active.start >= warmup + duration) {
            Some(StreamSpec { name: Some(name), .. }) => Err(ExperimentError::usage(format!(
                "the stream `{name}` starts after the run has ended"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the runs are to find their own rate, by the objective.
    pub(crate) fn searches(&self) -> bool {
        self.options.slo.is_some() && self.cases[0].demand.is_none()
    }

    pub(crate) fn chaos(&self) -> Option<Chaos> {
        self.options.chaos.map(|victims| Chaos {
            victims,
            every: self.options.chaos_every.unwrap_or(Span::secs(2)),
        })
    }

    fn check_chaos(&self) -> Result<()> {
        let Some(chaos) = self.chaos() else { return Ok(()) };
        let case = self.cases[0];
        let demand = case.demand.unwrap_or(LoadDemand::Rate(1.0));
        let plans = self.plans(case, demand, &Workforce::new(&self.workers(case)));
        if chaos.faults(&plans[0], 1, 1).next().is_none() {
            return Err(ExperimentError::usage(
                "the run would end before --chaos kills anything: give a shorter --chaos-every, or a longer --duration",
            ));
        }
        Ok(())
    }

    /// Whether a scenario says what the workers are.
    pub(crate) fn has_own_workers(&self) -> bool {
        !self.scenario.groups.is_empty()
    }

    /// The workers to start for a run.
    pub(crate) fn workers(&self, case: Case) -> Vec<WorkerPlan> {
        let mut workers = if self.has_own_workers() {
            self.scenario.plans(case)
        } else {
            WorkerPlan::alike(case.workers, case.slots, &self.options.resources)
        };
        if case.cells > 1 {
            let cells = self.scenario.open_cells(case.cells);
            let homeless = workers.iter_mut().filter(|worker| worker.profile.cell.is_none());
            for (worker, cell) in homeless.zip(cells.iter().cycle()) {
                Arc::make_mut(&mut worker.profile).cell = Some(cell.clone());
            }
        }
        workers
    }

    /// Checks that every stream's tasks have somewhere to run.
    pub(crate) fn check_fits(&self, workforce: &Workforce) -> Result<()> {
        self.streams
            .iter()
            .try_for_each(|spec| spec.check_fits(&workforce.workers))
            .map_err(ExperimentError::usage)
    }

    /// A plan for each stream. They reject nothing, and wait for every outcome.
    pub(crate) fn plans(&self, case: Case, demand: LoadDemand, workforce: &Workforce) -> Vec<Plan> {
        self.streams_of(case)
            .iter()
            .map(|spec| spec.plan(case, demand, self.phases(demand), workforce))
            .collect()
    }

    fn phases(&self, demand: LoadDemand) -> Phases {
        let default = match demand {
            LoadDemand::Trace => Phases { warmup: Span::ZERO, duration: Span::FOREVER },
            _ if self.searches() => self.search_step,
            _ => Phases {
                warmup: self.scenario.warmup.unwrap_or(Span::secs(1)),
                duration: self.scenario.duration.unwrap_or(Span::secs(5)),
            },
        };
        Phases {
            warmup: self.options.warmup.unwrap_or(default.warmup),
            duration: self.options.duration.unwrap_or(default.duration),
        }
    }

    /// Makes the record of a run. `own` has the settings that only `bench` or only `sim` has.
    pub(crate) fn record(
        &self,
        case: Case,
        demand: LoadDemand,
        own: RunSettings,
        streams: Vec<(Plan, Measurement)>,
        seen: &Observations,
    ) -> Record {
        let (plan, _) = &streams[0];
        let workers = &seen.workers;
        let shared = RunSettings {
            policy: case.policy.name().into(),
            probe_ratio: case.probe_ratio.as_f64(),
            order: (case.policy == ADAPTIVE).then(|| case.order.name().into()),
            cells: Some(case.cells).filter(|&cells| cells > 1),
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
        let part = |(spec, (plan, measurement)): (&StreamSpec, _)| StreamResults {
            settings: spec.settings(demand, &shared),
            plan,
            measurement,
        };
        let parts: Vec<_> = self.streams_of(case).iter().zip(streams).map(part).collect();
        let settings = match &self.options.scenario {
            Some(path) => RunSettings { scenario: Some(path.to_string_lossy().into()), ..shared },
            None => parts[0].settings.clone(),
        };
        let mut run = Record::new(settings, parts, seen);
        if let Some(objective) = &self.options.slo {
            objective.judge(&mut run);
        }
        run
    }
}

/// The demands that were asked for. They are all of one kind.
fn demands(options: &ExperimentOptions) -> Vec<LoadDemand> {
    let mut demands = Vec::new();
    demands.extend(options.rate.iter().copied().map(LoadDemand::Rate));
    demands.extend(options.load.iter().copied().map(LoadDemand::Load));
    demands.extend(options.in_flight.iter().copied().map(LoadDemand::InFlight));
    if options.trace.is_some() {
        demands.push(LoadDemand::Trace);
    }
    if options.scenario.is_some() {
        demands.push(LoadDemand::Scenario);
    }
    demands
}

/// The policies that were asked for, if the command can run them as asked.
fn policies(
    options: &ExperimentOptions,
    scenario: &Scenario,
    simulated: bool,
) -> Result<Vec<Contender>, String> {
    let policies = Contender::chosen(&options.policy, simulated)?;
    let probes =
        |policy: &Contender| policy.model().is_none_or(|model| model == spadger_sim::Model::Hybrid);
    if !simulated && scenario.streams.iter().any(|spec| spec.decision.is_given()) {
        Err("only `spadger sim` has decision costs, and this scenario sets them".into())
    } else if !options.probe_ratio.is_empty()
        && !policies.is_empty()
        && !policies.iter().any(probes)
    {
        Err("--probe-ratio has no effect, because none of these policies probes".into())
    } else if !options.order.is_empty() && !policies.is_empty() && !policies.contains(&ADAPTIVE) {
        Err("--order has no effect, because only `adaptive` chooses among jobs".into())
    } else {
        Ok(policies)
    }
}

/// The one stream that the options describe, with the default jobs.
fn only_stream(
    options: &ExperimentOptions,
    defaults: &Defaults,
    demands: &[LoadDemand],
) -> Result<StreamSpec> {
    let shape = Shape {
        width: Width::exactly(if demands.is_empty() && options.slo.is_none() {
            defaults.width
        } else {
            1
        }),
        task: defaults.task.parse().expect("the default is a task"),
        same_duration: options.same_duration,
        payload: options.payload.unwrap_or(0),
        unused_memory: 0,
        prefer_random: None,
    };
    let spec = StreamSpec {
        name: None,
        stream: Stream::default(),
        best_effort: false,
        demand: None,
        arrivals: options.arrivals.unwrap_or_default(),
        trace: None,
        shape,
        retries: options.retries.unwrap_or(DEFAULT_RETRIES),
        timeout: options.timeout,
        priority: options.priority,
        preemptible: options.preemptible,
        needs: options.needs.clone(),
        prefer_random: None,
        decision: DecisionCosts::default(),
    };
    let trace = options.trace.as_deref().map(|path| read_trace(path, options));
    Ok(StreamSpec { trace: trace.transpose()?, ..spec })
}

fn read_trace(path: &Path, options: &ExperimentOptions) -> Result<(TraceSettings, Arc<Trace>)> {
    let file = path.to_string_lossy().into_owned();
    let refuse = |cause: &dyn std::fmt::Display| ExperimentError::usage(format!("{file}: {cause}"));
    let reader = File::open(path).map_err(|cause| refuse(&cause))?;
    let options = trace::TraceOptions {
        speed: options.speed.unwrap_or(1.0),
        columns: options.columns.clone().unwrap_or_default(),
        skip_bad_rows: options.skip_bad_rows,
    };
    let (trace, TraceReading { notes, warnings, skipped_rows }) =
        Trace::read(reader, TraceFormat::of(&file), &options).map_err(|cause| refuse(&cause))?;
    let settings = TraceSettings {
        file,
        speed: options.speed,
        jobs: trace.jobs() as u64,
        tasks: trace.tasks() as u64,
        skipped_rows,
        notes,
        warnings,
    };
    Ok((settings, trace.into()))
}

/// Every combination of the lists, with repeats side by side.
fn combine(
    base: Case,
    options: &ExperimentOptions,
    demands: &[LoadDemand],
    policies: &[Contender],
) -> Result<Vec<Case>> {
    /// Replaces each case by one for each of `values`, unless there are none.
    fn vary<T: Copy>(
        cases: &mut Vec<Case>,
        values: &[T],
        set: impl Fn(Case, T) -> Case,
    ) -> Result<()> {
        if cases.len() * values.len() > MAX_RUNS {
            return Err(ExperimentError::usage(format!(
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

    let mut cases = vec![base];
    let tasks: Vec<_> = (0..options.task.len()).collect();
    let seeds: Vec<_> =
        (0..options.repeat).map(|repeat| options.seed.wrapping_add(repeat.into())).collect();
    vary(&mut cases, &options.cells, |case, cells| Case { cells, ..case })?;
    vary(&mut cases, &options.schedulers, |case, schedulers| Case { schedulers, ..case })?;
    vary(&mut cases, &options.workers, |case, workers| Case { workers, ..case })?;
    vary(&mut cases, &options.slots, |case, slots| Case { slots, ..case })?;
    vary(&mut cases, &options.round_trip, |case, round_trip| Case { round_trip, ..case })?;
    vary(&mut cases, &options.tasks_per_job, |case, width| Case { width: Some(width), ..case })?;
    vary(&mut cases, &tasks, |case, task| Case { task: Some(task), ..case })?;
    vary(&mut cases, demands, |case, demand| Case { demand: Some(demand), ..case })?;
    vary(&mut cases, &options.probe_ratio, |case, probe_ratio| Case { probe_ratio, ..case })?;
    vary(&mut cases, policies, |case, policy| Case { policy, ..case })?;
    vary(&mut cases, &options.order, |case, order| Case { order, ..case })?;
    // The other policies run once, whatever the orders.
    let first_order = cases[0].order;
    cases.retain(|case| case.policy == ADAPTIVE || case.order == first_order);
    vary(&mut cases, &seeds, |case, seed| Case { seed, ..case })?;
    Ok(cases)
}
