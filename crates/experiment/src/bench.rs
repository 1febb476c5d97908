//! Measuring an experiment on a real fleet.

mod fleet;
mod measure;
mod ticks;

use spadger_core::Span;
use spadger_loadgen::{Pacing, Plan, TaskKind};
use spadger_report::{Record, RunSettings};

pub use self::fleet::Testbed;
use self::fleet::{BenchFleet, Generators};
use self::measure::{Measured, measure};
use crate::case::{Case, LoadDemand, Workforce};
use crate::error::{ExperimentError, Result};
use crate::monitor::unless_interrupted;
use crate::search::Search;
use crate::{Defaults, Experiment, Monitor, Phases, host};

/// The closed loop that finds the peak: its tasks in flight, its warm-up and its measured time.
const PEAK_IN_FLIGHT: u32 = 32_768;
const PEAK_WARMUP: Span = Span::millis(500);
const PEAK_DURATION: Span = Span::millis(2500);
/// The share of the peak that is then offered. A closed loop sends far fuller packets than an open
/// one, so a peak that the CPU set needs more headroom than one that the slots set.
const SHARE_OF_CPU_PEAK: f64 = 0.2;
const SHARE_OF_SLOT_PEAK: f64 = 0.7;
/// The open-loop rate that one generator is given before another is added.
const RATE_PER_CLIENT: f64 = 2e6;

/// An experiment that is ready to be measured. Each run gets a fresh fleet, unless it is remote.
#[derive(Debug)]
pub struct Bench {
    experiment: Experiment,
    testbed: Testbed,
    options: BenchOptions,
}

/// How the load is sent.
#[derive(Clone, Copy, Debug)]
pub struct BenchOptions {
    /// How long to wait for outcomes after the measured time.
    pub drain: Option<Span>,
    /// An open loop rejects new jobs while its backlog is older than this.
    pub max_wait: Span,
    /// Generators for each stream, unless the load is to decide.
    pub clients: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunPurpose {
    FindPeak,
    /// The case with this index.
    Measure(usize),
}

enum RunEnding {
    Finished(Record),
    /// With what was measured, if any load was sent.
    Interrupted(Option<Record>),
}

/// One measurement, before it is made into a [`Record`].
struct Trial {
    case: Case,
    demand: LoadDemand,
    clients: usize,
    most_per_sec: f64,
    plans: Vec<Plan>,
    measured: Measured,
}

/// What a closed loop showed of a fleet.
struct Peak {
    tasks_per_sec: f64,
    /// A rate that an open loop can hold.
    sustainable: f64,
    /// A rate that it cannot pass.
    ceiling: f64,
}

impl Bench {
    /// What is assumed where the options are silent.
    pub const DEFAULTS: Defaults = Defaults {
        schedulers: 2,
        workers: 8,
        slots: 1024,
        task: "noop",
        width: 100,
        search_step: Phases { warmup: Span::millis(500), duration: Span::secs(2) },
        simulated: false,
    };

    /// Checks that the testbed can run the experiment.
    pub fn new(experiment: Experiment, testbed: Testbed, options: BenchOptions) -> Result<Self> {
        if testbed.is_remote() && experiment.has_own_workers() {
            return Err(ExperimentError::usage(
                "with --connect, the workers are the fleet's: take [[workers]] out of the scenario",
            ));
        }
        for spec in &experiment.streams {
            testbed.key.tenant().check_rights(&spec.class()).map_err(ExperimentError::usage)?;
        }
        if !testbed.is_remote() {
            let per_stream = options.clients.map_or(testbed.threads, |clients| clients as usize);
            let clients = per_stream * experiment.streams.len();
            for &case in &experiment.cases {
                host::check_fleet_fits(case.size(), clients, testbed.processes)?;
                experiment.check_fits(&Workforce::new(&experiment.workers(case)))?;
            }
        }
        Ok(Self { experiment, testbed, options })
    }

    /// Adds each run to `runs` as it ends, so that an interruption or an error keeps the earlier ones.
    pub async fn measure(&self, monitor: &mut impl Monitor, runs: &mut Vec<Record>) -> Result<()> {
        let cases = &self.experiment.cases;
        let mut peaks = Vec::new();
        // Cases that differ only in their seed share one peak.
        for repeats in cases.chunk_by(|a, b| *a == Case { seed: a.seed, ..*b }) {
            let case = repeats[0];
            if case.demand.is_some() {
                continue;
            }
            let in_flight = self.peak_in_flight(case);
            let Some(trial) = self.trial(case, in_flight, RunPurpose::FindPeak, monitor).await?
            else {
                return Ok(());
            };
            if trial.measured.seen.interrupted {
                runs.push(self.record(trial, None));
                return Ok(());
            }
            peaks.extend(repeats.iter().map(|_| self.peak(&trial)));
        }

        // Runs of the same jobs are compared at one rate, so it is one that all of them can hold.
        let shared_rate = |case: Case| {
            let alike = cases.iter().zip(&peaks).filter(|(other, _)| other.has_jobs_of(case));
            round_down(alike.map(|(_, peak)| peak.sustainable).fold(f64::INFINITY, f64::min))
        };
        for (index, &case) in cases.iter().enumerate() {
            let ending = if self.experiment.searches() {
                self.search(index, &peaks[index], monitor).await?
            } else {
                let demand = case.demand.unwrap_or_else(|| LoadDemand::Rate(shared_rate(case)));
                self.measure_case(index, demand, peaks.get(index), monitor).await?
            };
            match ending {
                RunEnding::Finished(run) => runs.push(run),
                RunEnding::Interrupted(run) => {
                    runs.extend(run);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Finds the highest rate at which the case with this index meets the objective.
    async fn search(
        &self,
        index: usize,
        peak: &Peak,
        monitor: &mut impl Monitor,
    ) -> Result<RunEnding> {
        let mut search = Search::new(peak.ceiling);
        while let Some(rate) = search.next_rate() {
            match self.measure_case(index, LoadDemand::Rate(rate), Some(peak), monitor).await? {
                RunEnding::Finished(run) => monitor.say(&search.record(rate, run)),
                interrupted => return Ok(interrupted),
            }
        }
        Ok(RunEnding::Finished(search.finish().expect("a search takes a step")))
    }

    async fn measure_case(
        &self,
        index: usize,
        demand: LoadDemand,
        peak: Option<&Peak>,
        monitor: &mut impl Monitor,
    ) -> Result<RunEnding> {
        let case = self.experiment.cases[index];
        let Some(trial) = self.trial(case, demand, RunPurpose::Measure(index), monitor).await?
        else {
            return Ok(RunEnding::Interrupted(None));
        };
        let interrupted = trial.measured.seen.interrupted;
        let run = self.record(trial, peak.map(|peak| peak.tasks_per_sec));
        Ok(if interrupted { RunEnding::Interrupted(Some(run)) } else { RunEnding::Finished(run) })
    }

    /// Enough to fill every slot. Tasks that take time get no more, or they would take long to drain.
    fn peak_in_flight(&self, case: Case) -> LoadDemand {
        let shape = &self.experiment.streams_of(case)[0].shape;
        let slots = if shape.task.mean() == Span::ZERO {
            PEAK_IN_FLIGHT
        } else {
            case.workers.saturating_mul(case.slots)
        };
        LoadDemand::InFlight(slots.saturating_mul(4).min(PEAK_IN_FLIGHT).max(2 * shape.width.max))
    }

    /// One run on a fresh fleet, or `None` if it was interrupted before the fleet was ready.
    async fn trial(
        &self,
        case: Case,
        demand: LoadDemand,
        purpose: RunPurpose,
        monitor: &mut impl Monitor,
    ) -> Result<Option<Trial>> {
        let chaos = self.experiment.chaos().filter(|_| purpose != RunPurpose::FindPeak);
        let workers = self.experiment.workers(case);
        let plans = self.experiment.plans(case, demand, &Workforce::new(&workers));
        let generators: Vec<_> = plans
            .iter()
            .map(|plan| Generators { tenant: &plan.stream.tenant, count: self.clients(plan) })
            .collect();
        let start =
            BenchFleet::start(&self.testbed, case.size(), &workers, &generators, chaos.is_some());
        let Some(mut fleet) = unless_interrupted(monitor, start).await.transpose()? else {
            return Ok(None);
        };
        if let Some(missing) = fleet.unreachable().await {
            monitor.say(&format!("note: going on without {missing}"));
        }
        self.experiment.check_fits(&fleet.workforce)?;
        monitor.fleet_is_ready(&fleet.nodes.seeds);

        // Only now are a running fleet's workers known.
        let mut plans = self.experiment.plans(case, demand, &fleet.workforce);
        for plan in &mut plans {
            plan.drain = self.options.drain.unwrap_or(if demand == LoadDemand::Trace {
                Span::FOREVER
            } else {
                Span::secs(5)
            });
            plan.max_wait =
                matches!(plan.pacing, Pacing::Open { .. }).then_some(self.options.max_wait);
            if purpose == RunPurpose::FindPeak {
                plan.warmup = PEAK_WARMUP;
                plan.duration = PEAK_DURATION;
                plan.drain = Span::ZERO;
            }
        }
        let faults = chaos
            .into_iter()
            .flat_map(|chaos| chaos.faults(&plans[0], case.schedulers, case.workers));
        let title = match (purpose, self.experiment.cases.len()) {
            (RunPurpose::FindPeak, _) => "finding the peak".into(),
            (RunPurpose::Measure(_), 1) => "running".into(),
            (RunPurpose::Measure(index), runs) => format!("run {} of {runs}", index + 1),
        };
        let measured = measure(&mut fleet, &plans, faults, monitor, &title).await;
        let case = Case { cells: fleet.cells, schedulers: fleet.schedulers, ..case };
        let clients = fleet.generators.len();
        let most_per_sec = self.experiment.streams_of(case)[0].most_per_sec(&fleet.workforce);
        fleet.stop().await;
        Ok(Some(Trial { case, demand, clients, most_per_sec, plans, measured: measured? }))
    }

    fn clients(&self, plan: &Plan) -> usize {
        let wanted = match plan.pacing {
            Pacing::Open { tasks_per_sec, .. } => (tasks_per_sec / RATE_PER_CLIENT).ceil() as usize,
            Pacing::Closed { .. } => usize::MAX,
            Pacing::Trace(_) => 1,
        };
        self.options
            .clients
            .map_or(wanted.clamp(1, self.testbed.threads), |clients| clients as usize)
            .min(plan.most_shards())
    }

    fn peak(&self, trial: &Trial) -> Peak {
        let measurement = &trial.measured.measurements[0];
        let task = &trial.plans[0].shape.task;
        let tasks_per_sec =
            measurement.successes_in_window as f64 / measurement.window.as_secs_f64();
        let mut capacity = trial.most_per_sec;
        if matches!(task, TaskKind::Spin(_)) && !self.testbed.is_remote() {
            capacity = capacity.min(spadger_os::cores() as f64 / task.mean().as_secs_f64());
        }
        // Tasks about as long as the search leave it nothing to count, and the CPU nothing to do.
        let by_slots = tasks_per_sec > capacity / 2.0 || task.mean() > measurement.window / 4;
        let (ceiling, share) = if by_slots {
            (capacity, SHARE_OF_SLOT_PEAK)
        } else {
            (tasks_per_sec.max(1.0), SHARE_OF_CPU_PEAK)
        };
        Peak { tasks_per_sec, sustainable: share * ceiling, ceiling }
    }

    fn record(&self, trial: Trial, peak_tasks_per_sec: Option<f64>) -> Record {
        let Trial {
            case,
            demand,
            clients,
            plans,
            measured: Measured { measurements, mut seen },
            ..
        } = trial;
        let settings = RunSettings {
            connect: Some(self.testbed.connect.clone()).filter(|addresses| !addresses.is_empty()),
            threads: Some(self.testbed.threads),
            clients: Some(clients),
            processes: self.testbed.connect.is_empty().then_some(self.testbed.processes),
            failover_timeout_secs: Some(self.testbed.timeouts.failover.as_secs_f64()),
            ..RunSettings::default()
        };
        seen.peak_tasks_per_sec = peak_tasks_per_sec;
        self.experiment.record(
            case,
            demand,
            settings,
            plans.into_iter().zip(measurements).collect(),
            &seen,
        )
    }
}

/// To two significant figures.
fn round_down(rate: f64) -> f64 {
    let unit = 10f64.powi(rate.log10().floor() as i32 - 1);
    (rate / unit).floor() * unit
}
