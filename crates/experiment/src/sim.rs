//! Running an experiment in virtual time, with its cases side by side on every core.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use spadger_core::{Span, count};
use spadger_loadgen::{Pacing, RunProgress};
use spadger_report::{Observations, Record, RunSettings};
use spadger_sim::{Latency, SimulatedFleet, simulate};
use tokio::sync::mpsc;

use crate::case::{Case, LoadDemand, Workforce};
use crate::error::{ExperimentError, Result};
use crate::search::Search;
use crate::{Defaults, Experiment, Monitor, Phases, StudyOptions, host};

const DEFAULT_LOAD: f64 = 0.8;
const SLOWEST_WITH_CHAOS: Span = Span::millis(500);
/// The memory that each pair of a scheduler and a worker takes.
const LINK_BYTES: u64 = 400;
const LINK_BYTES_WITH_CHAOS: u64 = 2000;
const SHOW_EVERY: Duration = Duration::from_millis(100);

/// An experiment that is ready to be simulated. The threads that work through its cases share it.
#[derive(Debug)]
pub struct Simulation {
    experiment: Experiment,
    /// The mean of the delay that is added to each one-way trip.
    jitter: Span,
    /// Clients for each stream, unless there is to be one for every two cells.
    clients: Option<u32>,
    study: StudyOptions,
    threads: usize,
    /// The first case that no thread has taken.
    next_case: AtomicUsize,
    stop: AtomicBool,
    tasks_ended: AtomicU64,
    /// One for each case.
    states: Vec<CaseState>,
}

#[derive(Debug, Default)]
struct CaseState {
    percent_connected: AtomicU64,
    thousandths_done: AtomicU64,
    /// Whether its load has begun, and its run is yet to be sent.
    has_figures: AtomicBool,
}

impl Simulation {
    /// What is assumed where the options are silent.
    pub const DEFAULTS: Defaults = Defaults {
        schedulers: 10,
        workers: 1000,
        slots: 4,
        task: "sleep:exp:100ms",
        width: 10,
        search_step: Phases { warmup: Span::secs(1), duration: Span::secs(5) },
        simulated: true,
    };

    /// Checks that the experiment can be simulated on this machine.
    pub fn new(
        experiment: Experiment,
        jitter: Span,
        clients: Option<u32>,
        study: StudyOptions,
    ) -> Result<Self> {
        study.check(&experiment, clients)?;
        Ok(Self {
            threads: check(&experiment, jitter)?,
            states: experiment.cases.iter().map(|_| CaseState::default()).collect(),
            experiment,
            jitter,
            clients,
            study,
            next_case: AtomicUsize::new(0),
            stop: AtomicBool::new(false),
            tasks_ended: AtomicU64::new(0),
        })
    }

    /// Simulates every case, or after an interruption those that had begun to send load.
    ///
    /// A large fleet takes many seconds to connect, and as long to free. So an interruption does not
    /// wait for a thread that has measured nothing, which is left to end with the process.
    pub async fn measure(self, monitor: &mut impl Monitor) -> Result<Vec<Record>> {
        let shared = Arc::new(self);
        let (sender, mut finished) = mpsc::unbounded_channel();
        for sender in std::iter::repeat_n(sender, shared.threads) {
            let shared = Arc::clone(&shared);
            std::thread::Builder::new().spawn(move || shared.work(&sender))?;
        }

        let mut runs = BTreeMap::new();
        while !(shared.has_nothing_to_wait_for() && finished.is_empty()) {
            tokio::select! {
                next = finished.recv() => match next {
                    Some((index, run)) => _ = runs.insert(index, run),
                    None => break,
                },
                () = monitor.interrupted() => shared.stop.store(true, Relaxed),
                () = tokio::time::sleep(SHOW_EVERY) => monitor.progress(|| shared.progress()),
            }
        }
        if runs.len() < shared.states.len() && !shared.stop.load(Relaxed) {
            return Err(ExperimentError::other("a simulation panicked"));
        }
        Ok(runs.into_values().collect())
    }

    fn has_nothing_to_wait_for(&self) -> bool {
        self.stop.load(Relaxed) && !self.states.iter().any(|state| state.has_figures.load(Acquire))
    }

    /// Takes cases until none is left, and sends each one's index and run.
    fn work(&self, finished: &mpsc::UnboundedSender<(usize, Record)>) {
        while !self.stop.load(Relaxed) {
            let index = self.next_case.fetch_add(1, Relaxed);
            let Some(&case) = self.experiment.cases.get(index) else { break };
            let state = &self.states[index];
            let run = match case.demand {
                None if self.experiment.searches() => self.search(case, state),
                demand => {
                    self.simulate(case, demand.unwrap_or(LoadDemand::Load(DEFAULT_LOAD)), state)
                }
            };
            let is_abandoned = self.stop.load(Relaxed) && !state.has_figures.load(Relaxed);
            if is_abandoned || finished.send((index, run)).is_err() {
                break;
            }
            state.thousandths_done.store(1000, Relaxed);
            state.has_figures.store(false, Release);
        }
    }

    fn search(&self, case: Case, state: &CaseState) -> Record {
        let workforce = Workforce::new(&self.experiment.workers(case));
        let mut search = Search::new(self.experiment.streams_of(case)[0].most_per_sec(&workforce));
        while let Some(rate) = search.next_rate() {
            let run = self.simulate(case, LoadDemand::Rate(rate), state);
            if self.stop.load(Relaxed) {
                return run;
            }
            search.record(rate, run);
        }
        search.finish().expect("a search takes a step")
    }

    fn simulate(&self, case: Case, demand: LoadDemand, state: &CaseState) -> Record {
        let experiment = &self.experiment;
        let Case { cells, schedulers, workers, round_trip, .. } = case;
        let latency = Latency { round_trip, jitter: self.jitter };
        let clients = self.clients.unwrap_or(cells.div_ceil(2));
        let fleet = SimulatedFleet {
            cells,
            schedulers,
            clients,
            workers: experiment.workers(case),
            latency,
        };
        let workforce = Workforce::new(&fleet.workers);
        let plans = experiment.plans(case, demand, &workforce);
        let plan = &plans[0];
        let faults: Vec<_> = experiment
            .chaos()
            .into_iter()
            .flat_map(|chaos| chaos.faults(plan, schedulers, workers))
            .collect();

        state.has_figures.store(false, Relaxed);
        let mut counted = 0;
        let mut interrupted = false;
        let watch = &mut |elapsed: Span, progress: RunProgress| {
            interrupted = self.stop.load(Relaxed);
            if let Some(share) = progress.connecting {
                state.percent_connected.store((100.0 * share) as u64, Relaxed);
                return !interrupted;
            }
            state.has_figures.store(true, Relaxed);
            self.tasks_ended.fetch_add(progress.ended - counted, Relaxed);
            counted = progress.ended;
            let share = match &plan.pacing {
                Pacing::Trace(trace) => progress.ended as f64 / trace.tasks() as f64,
                _ => elapsed.as_secs_f64() / plan.sending_time().as_secs_f64(),
            };
            state.thousandths_done.store((1000.0 * share).min(999.0) as u64, Relaxed);
            !interrupted
        };
        let (simulated, settings) = match self.study.of(experiment, case) {
            Some((study, settings)) => {
                (spadger_sim::study(&fleet, &plans, &study, watch), settings)
            }
            None => (simulate(&fleet, &plans, &faults, watch), RunSettings::default()),
        };

        let seen = Observations {
            workers: workforce.workers,
            capacity: workforce.capacity,
            has_speeds: workforce.has_speeds,
            messages: Some(simulated.messages),
            faults,
            failovers: simulated.failovers,
            waste: simulated.waste,
            interrupted,
            ..Observations::default()
        };
        let settings = RunSettings {
            rtt_secs: Some(round_trip.as_secs_f64()),
            clients: (clients > 1)
                .then(|| plans.iter().map(|plan| plan.most_shards().min(clients as usize)).sum()),
            jitter_secs: Some(self.jitter.as_secs_f64()),
            ..settings
        };
        let streams = plans.into_iter().zip(simulated.measurements).collect();
        experiment.record(case, demand, settings, streams, &seen)
    }

    fn progress(&self) -> String {
        let done = |state: &CaseState| state.thousandths_done.load(Relaxed);
        let percent = self.states.iter().map(done).sum::<u64>() / self.states.len() as u64 / 10;
        let tasks = count(self.tasks_ended.load(Relaxed));
        let mut line = format!("simulating: {percent}%, {tasks} tasks");
        if let Some(current) = self.states.iter().find(|state| done(state) < 1000)
            && !current.has_figures.load(Relaxed)
        {
            line +=
                &format!("; the fleet is {}% connected", current.percent_connected.load(Relaxed));
        }
        line
    }
}

/// Refuses what cannot be simulated, and returns how many runs fit side by side.
fn check(experiment: &Experiment, jitter: Span) -> Result<usize> {
    let is_too_slow = |case: &Case| case.round_trip + jitter * 2 > SLOWEST_WITH_CHAOS;
    if experiment.chaos().is_some() && experiment.cases.iter().any(is_too_slow) {
        return Err(ExperimentError::usage(format!(
            "with --chaos, the mean round trip is at most {SLOWEST_WITH_CHAOS}: slower links do not connect"
        )));
    }
    let link_bytes = if experiment.chaos().is_some() { LINK_BYTES_WITH_CHAOS } else { LINK_BYTES };
    let mut threads = spadger_os::cores().min(experiment.cases.len());
    for case in &experiment.cases {
        let streams = experiment.streams_of(*case);
        for spec in streams.iter().filter(|spec| spec.shape.task.mean() == Span::ZERO) {
            match case.demand.map(|demand| spec.demand(demand)) {
                None => {
                    return Err(ExperimentError::usage(
                        "the simulator has no CPU to run out of, so tasks that take no time need --rate or --in-flight",
                    ));
                }
                Some(LoadDemand::InFlight(_)) if case.round_trip / 2 == Span::ZERO => {
                    return Err(ExperimentError::usage(
                        "a closed loop of instant tasks with --rtt 0 would never move the clock",
                    ));
                }
                _ => {}
            }
        }
        let bytes = (case.size().links() + 10 * u64::from(case.workers)) * link_bytes;
        if let Some(need) = host::memory_shortage(bytes) {
            return Err(host::too_large(case.size(), &need));
        }
        while host::memory_shortage(bytes * threads as u64).is_some() {
            threads -= 1;
        }
        let workforce = Workforce::new(&experiment.workers(*case));
        experiment.check_fits(&workforce)?;
        let plans = || {
            experiment.plans(
                *case,
                case.demand.unwrap_or(LoadDemand::Load(DEFAULT_LOAD)),
                &workforce,
            )
        };
        if let Some(feature) = case.policy.model().and_then(|model| model.lacks(&plans())) {
            let model = case.policy.name();
            return Err(ExperimentError::usage(format!(
                "the model {model} has no {feature}: leave it out of --policy"
            )));
        }
    }
    Ok(threads)
}
