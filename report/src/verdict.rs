//! Whether a run is valid, and what limited it.

use crate::Run;
use crate::figures::{count, counted, percent, rate, time};

/// The share of the ideal's throughput that counts as holding the rate.
const HELD: f64 = 0.95;
/// The use at which slots or cores count as the limit.
const SATURATED: f64 = 0.85;

/// What a run ran into first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Slots,
    Generator,
    Cpu,
    /// A closed loop that used up neither slots nor CPU.
    InFlight,
    /// The rate was not held, with slots and local CPU to spare.
    Fleet,
    Nothing,
}

pub(crate) fn problems(run: &Run) -> Vec<String> {
    let (tasks, mut problems) = (run.measurement.tasks, Vec::new());
    if run.seen.interrupted {
        problems.push(format!(
            "interrupted after {} of measured time",
            time(run.measurement.window.0 as f64)
        ));
    }
    if !holds_rate(run) {
        let overload = run.offered_load.filter(|&load| load > 1.0);
        problems.push(format!(
            "the rate was not held: {} tasks were due, {} sent, and {} a second finished{}",
            count(tasks.submitted),
            count(tasks.sent),
            rate(run.tasks_per_sec()),
            overload.map_or(String::new(), |load| format!(
                "; it needs {} of the slots' time",
                percent(load)
            )),
        ));
    }
    if run.settings.in_flight.is_some() && tasks.submitted == 0 && !run.seen.interrupted {
        problems.push(
            "no task ended in the measured time, so none was due: give a longer --duration".into(),
        );
    }
    let stuck_since_warmup = run.measurement.outstanding.saturating_sub(tasks.unfinished);
    for (number, fate) in [
        (tasks.rejected, "rejected, because the backlog was older than --max-wait"),
        (tasks.unfinished, "unfinished at the end, so the tail is a lower bound"),
        (stuck_since_warmup, "from the warm-up still unfinished at the end"),
        (tasks.lost, "lost with a worker, with no retry left"),
        (tasks.failed, "failed or timed out"),
    ] {
        problems.extend((number > 0).then(|| format!("{} {fate}", counted(number, "task"))));
    }
    problems
}

/// The ideal's throughput allows for long tasks, wide jobs and a start from empty.
fn holds_rate(run: &Run) -> bool {
    let Some(load) = run.offered_load else { return true };
    let (measurement, leeway) = (&run.measurement, 2.0 * f64::from(run.widest_job));
    let possible = run.ideal.ended_in_window.unwrap_or(measurement.tasks.submitted) as f64;
    let kept_up =
        run.seen.interrupted || measurement.successes_in_window as f64 + leeway >= HELD * possible;
    measurement.tasks.rejected == 0 && load <= 1.0 + 1e-9 && kept_up
}

pub(crate) fn limit(run: &Run) -> Limit {
    let measurement = &run.measurement;
    let cpu = run.seen.cpu.map_or(0.0, |cpu| cpu.busiest_loop.max(cpu.machine.unwrap_or(0.0)));
    let lag = measurement.generator_lag.mean();
    let lagging = lag > 1e6 && 2.0 * lag > measurement.task_delay.mean();
    if run.slot_utilization() >= SATURATED {
        Limit::Slots
    } else if lagging && measurement.pushed_back < measurement.window / 2 {
        Limit::Generator
    } else if cpu >= SATURATED {
        Limit::Cpu
    } else if measurement.outstanding >= run.settings.total_slots {
        // Tasks that never ended are missing from the slots' use.
        Limit::Slots
    } else if run.settings.in_flight.is_some() {
        Limit::InFlight
    } else if holds_rate(run) {
        Limit::Nothing
    } else {
        Limit::Fleet
    }
}

impl Limit {
    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::Slots => Some("slots"),
            Self::Generator => Some("generator"),
            Self::Cpu => Some("cpu"),
            Self::InFlight => Some("in-flight"),
            Self::Fleet => Some("fleet"),
            Self::Nothing => None,
        }
    }

    pub(crate) fn explain(self, run: &Run) -> String {
        let cause = match self {
            Self::Slots => "slots".into(),
            Self::Generator => format!(
                "the generator, which ran {} late",
                time(run.measurement.generator_lag.mean())
            ),
            Self::Cpu => "CPU".into(),
            Self::InFlight => "round trips: raise --in-flight, or add slots".into(),
            Self::Fleet => "the fleet: its round trips, or another host's CPU".into(),
            Self::Nothing => "nothing but the offered load".into(),
        };
        let mut use_of = vec![format!("slots {}", percent(run.slot_utilization()))];
        if let Some(cpu) = run.seen.cpu {
            use_of.extend(cpu.machine.map(|share| format!("CPU {}", percent(share))));
            use_of.push(format!("busiest loop {}", percent(cpu.busiest_loop)));
        }
        format!("{cause} ({})", use_of.join(", "))
    }
}
