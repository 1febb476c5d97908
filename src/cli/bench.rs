//! `spadger bench`: synthetic load on a real fleet.

mod fleet;
mod measure;

use spadger_link::Timeouts;
use spadger_loadgen::{Pacing, Plan, TaskKind};
use spadger_protocol::Span;
use spadger_report::{Run, Search, Settings};
use spadger_runtime::Key;

use self::fleet::Fleet;
use self::measure::{Measured, measure};
use super::experiment::{Case, Defaults, Demand, Experiment, Flags, ProgressLine, Workforce};
use super::failure::{Failure, Fallible};
use super::keys::NetworkArgs;
use super::signals::Signals;
use super::{machine, values};

pub(super) const DEFAULTS: Defaults = Defaults {
    schedulers: 2,
    workers: 8,
    slots: 1024,
    task: "noop",
    width: 100,
    step: (Span::millis(500), Span::secs(2)),
    simulated: false,
};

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

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The default fleet is 2 schedulers and 8 workers × 1,024 slots, with noop tasks. Given no load, \
    bench finds the peak, and then measures 100-task jobs at a rate that it can hold."
)]
pub(super) struct Args {
    #[command(flatten)]
    flags: Flags,
    /// How long to wait for outcomes after the measured time [default: 5s, or until a trace ends]
    #[arg(long, value_name = "T", allow_hyphen_values = true, help_heading = "Run")]
    drain: Option<Span>,
    /// In an open loop, reject new jobs while the backlog is older than this
    #[arg(long, value_name = "T", default_value = "1s", allow_hyphen_values = true, value_parser = values::positive_span, help_heading = "Run")]
    max_wait: Span,
    /// Event loops [default: one for each core]
    #[arg(long, value_name = "N", value_parser = values::count::<1024>, help_heading = "This machine")]
    threads: Option<u32>,
    /// Load generators [default: as many as the load needs, up to one for each loop]
    #[arg(long, value_name = "N", value_parser = values::count::<1024>, help_heading = "This machine")]
    clients: Option<u32>,
    /// Give each scheduler and worker a process of its own
    #[arg(long, help_heading = "This machine")]
    processes: bool,
    /// Use a running fleet, through any of its schedulers
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", value_delimiter = ',', value_parser = values::address,
        conflicts_with_all = ["schedulers", "workers", "slots", "processes", "chaos"], help_heading = "Network")]
    connect: Vec<String>,
    /// How long a scheduler may be silent before its tasks move to another
    #[arg(long, env = "SPADGER_FAILOVER_TIMEOUT", value_name = "T", default_value_t = Timeouts::DEFAULT.failover,
        value_parser = values::failover_timeout, help_heading = "Network")]
    failover_timeout: Span,
    #[command(flatten)]
    network: NetworkArgs,
}

/// Where the fleet is, and how this process is laid out.
struct Venue {
    key: Key,
    network: NetworkArgs,
    timeouts: Timeouts,
    threads: usize,
    connect: Vec<String>,
    processes: bool,
}

struct Bench {
    experiment: Experiment,
    venue: Venue,
    drain: Option<Span>,
    max_wait: Span,
    clients: Option<u32>,
    signals: Signals,
    line: ProgressLine,
}

pub(super) async fn run(args: Args) -> Fallible {
    let Args {
        flags,
        drain,
        max_wait,
        threads,
        clients,
        processes,
        connect,
        failover_timeout,
        network,
    } = args;
    let experiment = Experiment::new(flags, &DEFAULTS)?;
    let key = match (connect.is_empty(), &network.key) {
        (true, None) => Key::generate().map_err(Failure::run)?,
        (true, Some(_)) => network.fleet_key()?,
        (false, _) => network.any_key()?,
    };
    let threads = threads.map_or_else(spadger_runtime::cores, |threads| threads as usize);
    if !connect.is_empty() && experiment.has_own_workers() {
        return Err(Failure::usage(
            "with --connect, the workers are the fleet's: take [[workers]] out of the scenario",
        ));
    }
    let most = key.tenant().max_priority;
    if let Some(load) = experiment.loads.iter().find(|load| load.priority > most) {
        return Err(Failure::usage(format!(
            "the priority {} is above this key's highest, {most}",
            load.priority
        )));
    }
    for case in experiment.cases.iter().filter(|_| connect.is_empty()) {
        machine::check_fleet_fits(
            case.schedulers,
            case.workers,
            clients.map_or(threads, |clients| clients as usize) * experiment.loads.len(),
            processes,
        )?;
        experiment.check_fits(&Workforce::new(&experiment.workers(*case)))?;
    }
    if let Some(advice) = machine::socket_buffer_advice() {
        super::note(&format!("note: {advice}"));
    }

    let timeouts = Timeouts { failover: failover_timeout, ..Timeouts::DEFAULT };
    let venue = Venue { key, network, timeouts, threads, connect, processes };
    let mut bench = Bench {
        experiment,
        venue,
        drain,
        max_wait,
        clients,
        signals: Signals::catch()?,
        line: ProgressLine::new(),
    };
    let mut runs = Vec::new();
    let result = bench.run_all(&mut runs).await;
    let Bench { experiment, line, signals, .. } = bench;
    drop((line, signals));
    if runs.is_empty() {
        return Err(result
            .err()
            .unwrap_or_else(|| Failure::run("interrupted before any load was sent")));
    }
    let status = experiment.deliver("bench", Some(machine::hardware()), runs)?;
    result.map(|()| status)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    FindPeak,
    /// The case with this index.
    Measure(usize),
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
    /// Adds each run to `runs` as it ends, so that an interruption or an error keeps the earlier ones.
    async fn run_all(&mut self, runs: &mut Vec<Run>) -> Fallible<()> {
        let cases = self.experiment.cases.clone();
        let mut peaks = Vec::new();
        for repeats in cases
            .chunk_by(|a, b| *a == Case { seed: a.seed, ..*b })
            .filter(|repeats| repeats[0].demand.is_none())
        {
            let in_flight = self.peak_in_flight(repeats[0]);
            let Some(trial) = self.trial(repeats[0], in_flight, Purpose::FindPeak).await? else {
                return Ok(());
            };
            if trial.measured.seen.interrupted {
                runs.push(self.report(trial, None));
                return Ok(());
            }
            peaks.extend(repeats.iter().map(|_| self.peak(&trial)));
        }

        // Runs are compared at one rate, so it is one that all of them can hold.
        let rate = peaks.iter().map(|peak| peak.sustainable).fold(f64::INFINITY, f64::min);
        for (index, &case) in cases.iter().enumerate() {
            if self.experiment.searches() {
                let (run, interrupted) = self.search(case, index, &peaks[index]).await?;
                runs.extend(run);
                if interrupted {
                    break;
                }
                continue;
            }
            let demand = case.demand.unwrap_or_else(|| Demand::Rate(round_down(rate)));
            let Some(trial) = self.trial(case, demand, Purpose::Measure(index)).await? else {
                break;
            };
            let interrupted = trial.measured.seen.interrupted;
            runs.push(self.report(trial, peaks.get(index).map(|peak| peak.tasks_per_sec)));
            if interrupted {
                break;
            }
        }
        Ok(())
    }

    /// Finds the highest rate that meets the objective. It also returns whether it was interrupted.
    async fn search(
        &mut self,
        case: Case,
        index: usize,
        peak: &Peak,
    ) -> Fallible<(Option<Run>, bool)> {
        let mut search = Search::new(peak.ceiling);
        while let Some(rate) = search.next_rate() {
            let Some(trial) = self.trial(case, Demand::Rate(rate), Purpose::Measure(index)).await?
            else {
                return Ok((None, true));
            };
            let interrupted = trial.measured.seen.interrupted;
            let run = self.report(trial, Some(peak.tasks_per_sec));
            if interrupted {
                return Ok((Some(run), true));
            }
            self.line.say(&search.record(rate, run));
        }
        Ok((search.finish(), false))
    }

    /// Enough to fill every slot. Tasks that take time get no more, or they would take long to drain.
    fn peak_in_flight(&self, case: Case) -> Demand {
        let shape = &self.experiment.loads[0].shape;
        let slots = if shape.task.mean() == Span::ZERO {
            PEAK_IN_FLIGHT
        } else {
            case.workers.saturating_mul(self.experiment.slots)
        };
        Demand::InFlight(slots.saturating_mul(4).min(PEAK_IN_FLIGHT).max(2 * shape.width.max))
    }

    /// One run on a fresh fleet, or `None` if it was interrupted before the fleet was ready.
    async fn trial(
        &mut self,
        case: Case,
        demand: Demand,
        purpose: Purpose,
    ) -> Fallible<Option<Trial>> {
        let chaos = self.experiment.chaos().filter(|_| purpose != Purpose::FindPeak);
        let workers = self.experiment.workers(case);
        let plans = self.experiment.plans(case, demand, &Workforce::new(&workers));
        let streams: Vec<_> =
            plans.iter().map(|plan| (&plan.stream.tenant, self.clients(plan))).collect();
        let start =
            Fleet::start(&self.venue, (case.schedulers, workers), &streams, chaos.is_some());
        let Some(mut fleet) = self.signals.unless(start).await.transpose()? else {
            return Ok(None);
        };
        self.experiment.check_fits(&fleet.workforce)?;

        // Only now are a running fleet's workers known.
        let mut plans = self.experiment.plans(case, demand, &fleet.workforce);
        for plan in &mut plans {
            plan.drain = self.drain.unwrap_or(if demand == Demand::Trace {
                Span::FOREVER
            } else {
                Span::secs(5)
            });
            plan.max_wait = matches!(plan.pacing, Pacing::Open { .. }).then_some(self.max_wait);
            if purpose == Purpose::FindPeak {
                (plan.warmup, plan.duration, plan.drain) = (PEAK_WARMUP, PEAK_DURATION, Span::ZERO);
            }
        }
        let faults = chaos
            .into_iter()
            .flat_map(|chaos| chaos.faults(&plans[0], case.schedulers, case.workers));
        let title = match (purpose, self.experiment.cases.len()) {
            (Purpose::FindPeak, _) => "finding the peak".into(),
            (Purpose::Measure(_), 1) => "running".into(),
            (Purpose::Measure(index), runs) => format!("run {} of {runs}", index + 1),
        };
        let measured =
            measure(&mut fleet, &plans, faults, &mut self.signals, &mut self.line, &title).await;
        let (case, clients) =
            (Case { schedulers: fleet.schedulers, ..case }, fleet.generators.len());
        let most_per_sec = fleet.workforce.most_per_sec(&self.experiment.loads[0]);
        fleet.stop().await;
        Ok(Some(Trial { case, demand, clients, most_per_sec, plans, measured: measured? }))
    }

    fn clients(&self, plan: &Plan) -> usize {
        let (wanted, most) = match plan.pacing {
            Pacing::Open { tasks_per_sec, .. } => {
                ((tasks_per_sec / RATE_PER_CLIENT).ceil() as usize, usize::MAX)
            }
            // Each needs room for its widest job.
            Pacing::Closed { in_flight } => {
                (usize::MAX, (in_flight / u64::from(plan.shape.width.max)) as usize)
            }
            Pacing::Trace(_) => (1, usize::MAX),
        };
        self.clients
            .map_or(wanted.clamp(1, self.venue.threads), |clients| clients as usize)
            .min(most)
    }

    fn peak(&self, trial: &Trial) -> Peak {
        let (measurement, task) = (&trial.measured.measurements[0], &trial.plans[0].shape.task);
        let tasks_per_sec =
            measurement.successes_in_window as f64 / measurement.window.as_secs_f64();
        let mut capacity = trial.most_per_sec;
        if matches!(task, TaskKind::Spin(_)) && self.venue.connect.is_empty() {
            capacity = capacity.min(spadger_runtime::cores() as f64 / task.mean().as_secs_f64());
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

    fn report(&self, trial: Trial, peak_tasks_per_sec: Option<f64>) -> Run {
        let Trial {
            case,
            demand,
            clients,
            plans,
            measured: Measured { measurements, mut seen },
            ..
        } = trial;
        let settings = Settings {
            connect: Some(self.venue.connect.clone()).filter(|addresses| !addresses.is_empty()),
            threads: Some(self.venue.threads),
            clients: Some(clients),
            processes: self.venue.connect.is_empty().then_some(self.venue.processes),
            failover_timeout_secs: Some(self.venue.timeouts.failover.as_secs_f64()),
            ..Settings::default()
        };
        seen.peak_tasks_per_sec = peak_tasks_per_sec;
        self.experiment.run(
            (case, demand),
            settings,
            plans.into_iter().zip(measurements).collect(),
            &seen,
        )
    }
}

struct Trial {
    case: Case,
    demand: Demand,
    clients: usize,
    most_per_sec: f64,
    plans: Vec<Plan>,
    measured: Measured,
}

/// To two significant figures.
fn round_down(rate: f64) -> f64 {
    let unit = 10f64.powi(rate.log10().floor() as i32 - 1);
    (rate / unit).floor() * unit
}
