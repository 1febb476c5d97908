//! Whether a run is valid, and what limited it.

use spadger_protocol::Policy;

use crate::figures::{count, counted, percent, rate, time};
use crate::raw_results::RawResults;
use crate::{Run, Settings};

/// The share of the ideal's throughput that counts as holding the rate.
const HELD: f64 = 0.95;
/// The use at which slots or cores count as the limit.
const SATURATED: f64 = 0.85;

pub(crate) fn interruption(raw: &RawResults<'_>) -> Option<String> {
    let measured = time(raw.measurement.window.0 as f64);
    raw.seen.interrupted.then(|| format!("interrupted after {measured} of measured time"))
}

pub(crate) fn problems(raw: &RawResults<'_>) -> Vec<String> {
    let tasks = raw.measurement.tasks;
    let mut problems = Vec::from_iter(interruption(raw));
    let must_keep_up = !raw.settings.best_effort;
    if must_keep_up && holds_rate(raw) == Some(false) {
        let overload = raw.offered_load.filter(|&load| load > 1.0);
        problems.push(format!(
            "the rate was not held: {} tasks were due, {} sent, and {} a second finished{}",
            count(tasks.submitted),
            count(tasks.sent),
            rate(raw.tasks_per_sec()),
            overload.map_or(String::new(), |load| format!(
                "; it needs {} of the slots' time",
                percent(load)
            )),
        ));
    }
    if raw.settings.in_flight.is_some() && tasks.submitted == 0 && !raw.seen.interrupted {
        problems.push(
            "no task ended in the measured time, so none was due: give a longer --duration".into(),
        );
    }
    let stuck_since_warmup = raw.measurement.outstanding.saturating_sub(tasks.unfinished);
    let shed = [
        (tasks.rejected, "rejected, because the backlog was older than --max-wait"),
        (tasks.unfinished, "unfinished at the end, so the tail is a lower bound"),
        (stuck_since_warmup, "from the warm-up still unfinished at the end"),
    ];
    let failed = [
        (tasks.lost, "lost with a worker, with no retry left"),
        (tasks.failed, "failed or timed out"),
        (tasks.misplaced, "placed on a worker without what is required"),
    ];
    for (number, fate) in shed.into_iter().filter(|_| must_keep_up).chain(failed) {
        problems.extend((number > 0).then(|| format!("{} {fate}", counted(number, "task"))));
    }
    problems
}

/// The ideal's throughput allows for long tasks, wide jobs and a start from empty. Where it is above
/// what was due, it is working off a backlog that fast workers never had.
pub(crate) fn holds_rate(raw: &RawResults<'_>) -> Option<bool> {
    let load = raw.offered_load?;
    let measurement = &raw.measurement;
    let leeway = 2.0 * f64::from(raw.widest_job);
    let due = measurement.tasks.submitted;
    let possible = raw.ideal.ended_in_window.map_or(due, |ended| ended.min(due)) as f64;
    let kept_up =
        raw.seen.interrupted || measurement.successes_in_window as f64 + leeway >= HELD * possible;
    Some(measurement.tasks.rejected == 0 && load <= 1.0 + 1e-9 && kept_up)
}

/// What the run ran into first, if anything.
pub(crate) fn limit(raw: &RawResults<'_>, rate_held: Option<bool>) -> Option<&'static str> {
    let measurement = &raw.measurement;
    let cpu = raw.seen.cpu.map_or(0.0, |cpu| cpu.busiest_loop.max(cpu.machine.unwrap_or(0.0)));
    let lag = measurement.generator_lag.mean();
    let lagging = lag > 1e6 && 2.0 * lag > measurement.task_delay.mean();
    if raw.slot_utilization() >= SATURATED {
        Some("slots")
    } else if raw
        .seen
        .waste
        .is_some_and(|waste| waste.scheduler_utilization >= SATURATED || rate_held == Some(false))
    {
        Some("scheduler")
    } else if lagging && measurement.pushed_back < measurement.window / 2 {
        Some("generator")
    } else if cpu >= SATURATED {
        Some("cpu")
    } else if measurement.outstanding >= raw.settings.total_slots {
        // Tasks that never ended are missing from the slots' use.
        Some("slots")
    } else if raw.offered.is_none() && raw.settings.trace.is_none() {
        Some("in-flight")
    } else {
        (rate_held == Some(false)).then_some("fleet")
    }
}

/// The limit in a word or two, and the rest of the sentence.
pub(crate) fn explain(run: &Run) -> (&str, String) {
    let lag = time(1e3 * run.generator_lag_us.mean.unwrap_or(0.0));
    match run.limited_by.as_deref() {
        None => ("nothing", " but the offered load".into()),
        Some("generator") => ("the generator", format!(", which ran {lag} late")),
        Some("cpu") => ("CPU", String::new()),
        Some("scheduler") => ("scheduling", ": slots stood idle while tasks waited".into()),
        Some("in-flight") if has_deep_queue(&run.settings) => {
            ("round trips", ", which slots wait out: add slots".into())
        }
        Some("in-flight") => ("round trips", ": raise --in-flight, or add slots".into()),
        Some("fleet") => ("the fleet", ": its round trips, or another host's CPU".into()),
        Some(other) => (other, String::new()),
    }
}

/// Whether more tasks in flight would only wait, since no slot asks for one ahead of time.
fn has_deep_queue(settings: &Settings) -> bool {
    settings.policy == Policy::Sparrow.name() && settings.in_flight > Some(2 * settings.total_slots)
}

/// The use of slots and CPU, in words.
pub(crate) fn used(run: &Run) -> String {
    let shares = [
        ("slots", Some(run.slot_utilization)),
        ("CPU", run.cpu_utilization),
        ("busiest loop", run.busiest_loop_utilization),
    ];
    let used =
        shares.into_iter().filter_map(|(what, share)| Some(format!("{what} {}", percent(share?))));
    used.collect::<Vec<_>>().join(", ")
}
