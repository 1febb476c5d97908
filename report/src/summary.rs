//! One run in full, for the terminal.

use spadger_loadgen::{Latencies, Victim};

use crate::figures::{count, counted, percent, rate, significant, time};
use crate::{Run, Settings, Table, histogram};

/// One column of the percentile table.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Figure {
    Mean,
    Percentile(f64),
    Max,
}

const COLUMNS: [Figure; 7] = {
    use Figure::{Max, Mean, Percentile as P};
    [Mean, P(50.0), P(90.0), P(99.0), P(99.9), P(99.99), Max]
};

impl Figure {
    pub(crate) fn title(self) -> String {
        match self {
            Self::Mean => "mean".into(),
            Self::Percentile(percentile) => format!("p{percentile}"),
            Self::Max => "max".into(),
        }
    }

    /// In nanoseconds.
    pub(crate) fn of(self, latencies: &Latencies) -> f64 {
        match self {
            Self::Mean => latencies.mean(),
            Self::Percentile(percentile) => latencies.value_at_percentile(percentile) as f64,
            Self::Max => latencies.max() as f64,
        }
    }
}

/// Everything about one run.
pub fn summary(run: &Run) -> String {
    let mut text = format!("{}\n", facts(run));
    if run.response.is_empty() {
        text += "No job succeeded in the measured time, so there are no latencies.\n";
    } else {
        text += &format!("{}\n{}", percentiles(run), histogram::draw(&run.response));
    }
    let problems = run.problems();
    if !problems.is_empty() {
        text += "\nThis run is not valid:\n";
        text.extend(problems.iter().map(|problem| format!("  - {problem}\n")));
    }
    text
}

pub(crate) fn fleet(settings: &Settings) -> String {
    let workers = counted(settings.workers.into(), "worker");
    let slots = match settings.slots {
        Some(each) => format!("× {}", counted(each.into(), "slot")),
        None => format!("with {} in all", counted(settings.total_slots, "slot")),
    };
    let network = settings
        .rtt_secs
        .map_or(String::new(), |rtt| format!(", simulated round trip {}", time(rtt * 1e9)));
    format!("{}, {workers} {slots}{network}", counted(settings.schedulers.into(), "scheduler"))
}

pub(crate) fn jobs(settings: &Settings) -> String {
    if let Some(trace) = &settings.trace {
        let (jobs, tasks) = (counted(trace.jobs, "job"), counted(trace.tasks, "task"));
        return format!(
            "{}: {jobs}, {tasks}, {} skipped",
            trace.file,
            counted(trace.skipped, "row")
        );
    }
    let [width, task] =
        [&settings.tasks_per_job, &settings.task].map(|text| text.as_deref().unwrap_or_default());
    let shared = if settings.same_duration { ", one length for each job" } else { "" };
    let payload = (settings.payload_bytes > 0)
        .then(|| format!(", {} each", counted(settings.payload_bytes as u64, "byte")));
    format!("{width} × {task}{shared}{}", payload.unwrap_or_default())
}

fn facts(run: &Run) -> Table {
    let Run { settings, seen, measurement, .. } = run;
    let mut table = Table::new(2);
    table.row(["fleet", &format!("{}, {}", fleet(settings), settings.policy)]);
    table.row(["jobs", &jobs(settings)]);
    if let Some(peak) = seen.peak_tasks_per_sec {
        table
            .row(["peak", &format!("{} tasks/s, in a closed loop during the warm-up", rate(peak))]);
    }

    let offered = match (settings.in_flight, run.offered, settings.load) {
        (Some(in_flight), ..) => format!(" with {} in flight", count(in_flight)),
        (_, Some(offered), Some(load)) => {
            format!(" of {} offered ({} load)", rate(offered), percent(load))
        }
        (_, Some(offered), None) => format!(" of {} offered", rate(offered)),
        (None, None, _) => String::new(),
    };
    let window = time(measurement.window.0 as f64);
    table.row([
        "throughput",
        &format!("{} tasks/s{offered}, over {window}", rate(run.tasks_per_sec())),
    ]);

    let tasks = measurement.tasks;
    table.row([
        "tasks",
        &format!("{} submitted, {} succeeded", count(tasks.submitted), count(tasks.succeeded)),
    ]);
    let [failed, lost, rejected, unfinished, retries] =
        [tasks.failed, tasks.lost, tasks.rejected, tasks.unfinished, tasks.retries].map(count);
    table.row(["", &format!("{failed} failed, {lost} lost, {rejected} rejected, {unfinished} unfinished; {retries} retries")]);

    if !seen.faults.is_empty() || seen.failovers > 0 {
        let schedulers =
            seen.faults.iter().filter(|fault| matches!(fault.victim, Victim::Scheduler(_))).count()
                as u64;
        let (workers, failovers) = (
            counted(seen.faults.len() as u64 - schedulers, "worker"),
            counted(seen.failovers, "failover"),
        );
        table.row([
            "faults",
            &format!("{} and {workers} killed; {failovers}", counted(schedulers, "scheduler")),
        ]);
    }
    let costs = [(seen.messages, "messages"), (seen.packets, "packets")];
    let costs: Vec<_> = costs
        .iter()
        .filter_map(|&(total, noun)| Some(format!("{} {noun}", significant(run.per_task(total)?))))
        .collect();
    if !costs.is_empty() {
        table.row(["per task", &costs.join(", ")]);
    }
    table.row(["limited by", &run.limit().explain(run)]);
    table
}

fn percentiles(run: &Run) -> Table {
    let mut table = Table::new(1);
    let mut row = |title: &str, cell: &dyn Fn(Figure) -> String| {
        table.row([title.to_owned()].into_iter().chain(COLUMNS.map(cell)));
    };
    row("", &Figure::title);
    row("job response", &|figure| time(figure.of(&run.response)));
    row("  ideal", &|figure| time(figure.of(&run.ideal.response)));
    if run.over_ideal(Latencies::mean).is_some() {
        row("  over ideal", &|figure| ratio(run.over_ideal(|latencies| figure.of(latencies))));
    }
    row("job delay", &|figure| time(figure.of(&run.measurement.job_delay)));
    row("task delay", &|figure| time(figure.of(&run.measurement.task_delay)));
    row("generator lag", &|figure| time(figure.of(&run.measurement.generator_lag)));
    table
}

pub(crate) fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| {
        if ratio < 10.0 { format!("{ratio:.3}×") } else { format!("{ratio:.0}×") }
    })
}
