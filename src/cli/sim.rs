//! `spadger sim`: the same runs in virtual time, side by side on every core.

mod study;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use spadger_loadgen::{Pacing, Progress};
use spadger_protocol::Span;
use spadger_report::figures::count;
use spadger_report::{Observations, Run, Search, Settings};
use spadger_sim::{Fleet, Latency, simulate};

use self::study::StudyArgs;
use super::experiment::{Case, Defaults, Demand, Experiment, Flags, ProgressLine, Workforce};
use super::failure::{Failure, Fallible};
use super::machine;
use super::signals::Signals;

const DEFAULTS: Defaults = Defaults {
    schedulers: 10,
    workers: 1000,
    slots: 4,
    task: "sleep:exp:100ms",
    width: 10,
    step: (Span::secs(1), Span::secs(5)),
    simulated: true,
};
const DEFAULT_LOAD: f64 = 0.8;
const SLOWEST_WITH_CHAOS: Span = Span::millis(500);
/// What the simulator needs for each pair of a scheduler and a worker, without and with faults.
const LINK_BYTES: (u64, u64) = (400, 2000);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The default fleet is 10 schedulers and 1,000 workers × 4 slots, with sleep:exp:100ms tasks. \
    Given no load, sim runs 10-task jobs at 80%. The same flags and seed give the same bytes."
)]
pub(super) struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The round trip between a scheduler and a worker. Clients sit beside their schedulers
    #[arg(
        long,
        value_name = "T",
        default_value = "1ms",
        allow_hyphen_values = true,
        help_heading = "Network"
    )]
    rtt: Span,
    /// Add an exponential delay with this mean to each one-way trip
    #[arg(
        long,
        value_name = "T",
        default_value = "0s",
        allow_hyphen_values = true,
        help_heading = "Network"
    )]
    jitter: Span,
    /// Taken for the sake of bench's command lines. A simulation waits for every outcome
    #[arg(long, value_name = "T", hide = true)]
    drain: Option<Span>,
    /// Taken for the sake of bench's command lines. A simulation rejects nothing
    #[arg(long, value_name = "T", hide = true)]
    max_wait: Option<Span>,
    #[command(flatten)]
    study: StudyArgs,
}

/// The runs, shared by the threads that work through them.
struct Batch {
    experiment: Experiment,
    latency: Latency,
    study: StudyArgs,
    next: AtomicUsize,
    stop: AtomicBool,
    tasks: AtomicU64,
    /// For each run: how much of it is done, in thousandths, and its result.
    runs: Vec<(AtomicU64, OnceLock<Run>)>,
}

pub(super) async fn run(Args { flags, rtt, jitter, drain, max_wait, study }: Args) -> Fallible {
    let experiment = Experiment::new(flags, &DEFAULTS)?;
    study.check(&experiment)?;
    let threads = check(&experiment, rtt, jitter)?;
    if drain.or(max_wait).is_some() {
        super::note(
            "note: sim waits for every outcome and rejects nothing, so --drain and --max-wait change nothing",
        );
    }
    let runs = experiment.cases.iter().map(|_| Default::default()).collect();
    let (next, stop, tasks) = Default::default();
    let batch = Arc::new(Batch {
        experiment,
        latency: Latency { round_trip: rtt, jitter },
        study,
        next,
        stop,
        tasks,
        runs,
    });

    let (mut signals, mut line, mut workers) =
        (Signals::catch()?, ProgressLine::new(), tokio::task::JoinSet::new());
    for _ in 0..threads {
        let batch = Arc::clone(&batch);
        workers.spawn_blocking(move || batch.work());
    }
    loop {
        tokio::select! {
            ended = workers.join_next() => match ended {
                Some(result) => result.map_err(Failure::run)?,
                None => break,
            },
            _ = signals.next() => batch.stop.store(true, Relaxed),
            () = tokio::time::sleep(Duration::from_millis(100)) => line.show(|| batch.progress()),
        }
    }
    drop(line);

    let Batch { runs, experiment, .. } = Arc::into_inner(batch).expect("every thread has ended");
    let runs: Vec<_> = runs.into_iter().filter_map(|(_, run)| run.into_inner()).collect();
    if runs.is_empty() {
        return Err(Failure::run("interrupted before any load was sent"));
    }
    experiment.deliver("sim", None, runs)
}

/// Refuses what cannot be simulated, and returns how many runs fit side by side.
fn check(experiment: &Experiment, rtt: Span, jitter: Span) -> Fallible<usize> {
    if experiment.chaos().is_some() && rtt + jitter * 2 > SLOWEST_WITH_CHAOS {
        return Err(Failure::usage(format!(
            "with --chaos, the mean round trip is at most {SLOWEST_WITH_CHAOS}: slower links do not connect"
        )));
    }
    let link_bytes = if experiment.chaos().is_some() { LINK_BYTES.1 } else { LINK_BYTES.0 };
    let mut threads = spadger_runtime::cores().min(experiment.cases.len());
    for case in &experiment.cases {
        for load in experiment.loads.iter().filter(|load| load.shape.task.mean() == Span::ZERO) {
            match case.demand.map(|demand| load.demand(demand)) {
                None => {
                    return Err(Failure::usage(
                        "the simulator has no CPU to run out of, so tasks that take no time need --rate or --in-flight",
                    ));
                }
                Some(Demand::InFlight(_)) if rtt / 2 == Span::ZERO => {
                    return Err(Failure::usage(
                        "a closed loop of instant tasks with --rtt 0 would never move the clock",
                    ));
                }
                _ => {}
            }
        }
        let bytes = (u64::from(case.schedulers) + 10) * u64::from(case.workers) * link_bytes;
        if let Some(need) = machine::memory_shortage(bytes) {
            return Err(machine::too_large(case.schedulers, case.workers, &need));
        }
        while machine::memory_shortage(bytes * threads as u64).is_some() {
            threads -= 1;
        }
        let workforce = Workforce::new(&experiment.workers(*case));
        experiment.check_fits(&workforce)?;
        let plans = || {
            experiment.plans(*case, case.demand.unwrap_or(Demand::Load(DEFAULT_LOAD)), &workforce)
        };
        if let Some(feature) = case.policy.model().and_then(|model| model.lacks(&plans())) {
            let model = case.policy.name();
            return Err(Failure::usage(format!(
                "the model {model} has no {feature}: leave it out of --policy"
            )));
        }
    }
    Ok(threads)
}

impl Batch {
    fn work(&self) {
        while !self.stop.load(Relaxed) {
            let index = self.next.fetch_add(1, Relaxed);
            let Some(((done, result), &case)) =
                self.runs.get(index).zip(self.experiment.cases.get(index))
            else {
                break;
            };
            result.get_or_init(|| match case.demand {
                None if self.experiment.searches() => self.search(case, done),
                demand => self.simulate(case, demand.unwrap_or(Demand::Load(DEFAULT_LOAD)), done),
            });
            done.store(1000, Relaxed);
        }
    }

    fn search(&self, case: Case, done: &AtomicU64) -> Run {
        let mut search = Search::new(
            Workforce::new(&self.experiment.workers(case)).most_per_sec(&self.experiment.loads[0]),
        );
        while let Some(rate) = search.next_rate() {
            let run = self.simulate(case, Demand::Rate(rate), done);
            if self.stop.load(Relaxed) {
                return run;
            }
            search.record(rate, run);
        }
        search.finish().expect("a search takes a step")
    }

    fn simulate(&self, case: Case, demand: Demand, done: &AtomicU64) -> Run {
        let (experiment, Case { schedulers, workers, .. }) = (&self.experiment, case);
        let fleet = Fleet { schedulers, workers: experiment.workers(case), latency: self.latency };
        let workforce = Workforce::new(&fleet.workers);
        let plans = experiment.plans(case, demand, &workforce);
        let plan = &plans[0];
        let faults: Vec<_> = experiment
            .chaos()
            .into_iter()
            .flat_map(|chaos| chaos.faults(plan, schedulers, workers))
            .collect();

        let (mut counted, mut interrupted) = (0, false);
        let watch = &mut |elapsed: Span, progress: Progress| {
            self.tasks.fetch_add(
                progress.ended - std::mem::replace(&mut counted, progress.ended),
                Relaxed,
            );
            let share = match &plan.pacing {
                Pacing::Trace(trace) => progress.ended as f64 / trace.tasks() as f64,
                _ => elapsed.as_secs_f64() / plan.sending_time().as_secs_f64(),
            };
            done.store((1000.0 * share).min(999.0) as u64, Relaxed);
            interrupted = self.stop.load(Relaxed);
            !interrupted
        };
        let (simulated, settings) = match self.study.of(experiment, case) {
            Some((study, settings)) => {
                (spadger_sim::study(&fleet, &plans, &study, watch), settings)
            }
            None => (simulate(&fleet, &plans, &faults, watch), Settings::default()),
        };

        let [rtt_secs, jitter_secs] =
            [self.latency.round_trip, self.latency.jitter].map(|span| Some(span.as_secs_f64()));
        let (messages, failovers, workers) =
            (Some(simulated.messages), simulated.failovers, workforce.workers);
        let seen = Observations {
            workers,
            capacity: workforce.capacity,
            messages,
            faults,
            failovers,
            waste: simulated.waste,
            interrupted,
            ..Observations::default()
        };
        let settings = Settings { rtt_secs, jitter_secs, ..settings };
        experiment.run(
            (case, demand),
            settings,
            plans.into_iter().zip(simulated.measurements).collect(),
            &seen,
        )
    }

    fn progress(&self) -> String {
        let done = self.runs.iter().map(|(done, _)| done.load(Relaxed)).sum::<u64>()
            / self.runs.len() as u64;
        format!("simulating: {}%, {} tasks", done / 10, count(self.tasks.load(Relaxed)))
    }
}
