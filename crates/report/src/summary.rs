//! One run in full, for the terminal.

use spadger_loadgen::Latencies;

use crate::figures::{count, counted, percent, rate, share, significant, time};
use crate::labels::Label;
use crate::latency::Figure;
use crate::{Record, Settings, Table, histogram, limit, sizes, streams, verdict};

/// Stands for a setting that differs between runs.
pub(crate) const GAP: &str = "…";

/// Everything about one run.
pub(crate) fn summary(run: &Record) -> String {
    let mut text = format!("{}\n", facts(run));
    if !run.streams.is_empty() {
        text += &format!("{}\n", streams::table([(String::new(), run)]));
    }
    match run.histogram(Record::RESPONSE) {
        None => text += "No job succeeded in the measured time, so there are no latencies.\n",
        Some(response) => {
            text += &format!("{}\n", percentiles(run));
            text.extend(sizes::table(run).map(|table| format!("{table}\n")));
            text += &histogram::draw(response).to_string();
        }
    }
    text.extend(sizes::win(run).map(|win| format!("\nThis run beat the ideal: {win}.\n")));
    if let Some(capacity) = &run.capacity {
        text += &format!("\n{}\n{}\n", capacity.table(), sentence(&capacity.verdict()));
    }
    for warning in verdict::warnings(run) {
        text += &format!("\nWarning: {warning}.\n");
    }
    if !run.problems.is_empty() {
        text += "\nThis run is not valid:\n";
        text.extend(
            run.problems
                .iter()
                .map(|problem| format!("  - {}\n", problem.replace(char::is_control, " "))),
        );
    }
    text
}

/// `text` with a capital and a full stop.
pub(crate) fn sentence(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .chain(['.'])
        .collect()
}

/// What a decision costs, in a study.
pub(crate) fn decisions(settings: &Settings) -> Option<String> {
    let (job, task) = (settings.decision_per_job_secs?, settings.decision_per_task_secs?);
    Some(format!("{} a job, and {} a task", time(job * 1e9), time(task * 1e9)))
}

pub(crate) fn fleet(settings: &Settings) -> String {
    fleet_with_gaps(settings, |_| false)
}

pub(crate) fn fleet_with_gaps(settings: &Settings, is_gap: impl Fn(Label) -> bool) -> String {
    let amount = |label, number: u32, noun| {
        if is_gap(label) { format!("{GAP} {noun}s") } else { counted(number.into(), noun) }
    };
    let schedulers = amount(Label::Schedulers, settings.schedulers, "scheduler");
    let workers = amount(Label::Workers, settings.workers, "worker");
    let slots = match settings.slots {
        Some(each) => format!(" × {}", amount(Label::Slots, each, "slot")),
        None if is_gap(Label::Workers) => String::new(),
        None => format!(" with {} in all", counted(settings.total_slots, "slot")),
    };
    let network = match settings.rtt_secs {
        Some(_) if is_gap(Label::RoundTrip) => format!(", simulated round trip {GAP}"),
        Some(rtt) => format!(", simulated round trip {}", time(rtt * 1e9)),
        None => String::new(),
    };
    format!("{schedulers}, {workers}{slots}{network}")
}

pub(crate) fn jobs(settings: &Settings) -> String {
    if let Some(scenario) = &settings.scenario {
        return scenario.clone();
    } else if let Some(trace) = &settings.trace {
        let (jobs, tasks) = (counted(trace.jobs, "job"), counted(trace.tasks, "task"));
        return format!(
            "{}: {jobs}, {tasks}, {} skipped",
            trace.file,
            counted(trace.skipped_rows, "row")
        );
    }
    let [width, task] =
        [&settings.tasks_per_job, &settings.task].map(|text| text.as_deref().unwrap_or_default());
    let shared =
        if settings.same_duration == Some(true) { ", one length for each job" } else { "" };
    let payload = settings
        .payload_bytes
        .filter(|&bytes| bytes > 0)
        .map(|bytes| format!(", {} each", counted(bytes as u64, "byte")));
    let slots = settings
        .slots_per_task
        .filter(|&slots| slots > 1)
        .map_or(String::new(), |slots| format!(" on {slots} slots"));
    let need = settings
        .need
        .as_ref()
        .map_or(String::new(), |need| format!(" with {}", need.join(" and ")));
    format!("{width} × {task}{slots}{need}{shared}{}", payload.unwrap_or_default())
}

pub(crate) fn facts(run: &Record) -> Table {
    let Record { settings, tasks, .. } = run;
    let mut table = Table::new(2);
    table.row(["fleet", &format!("{}, {}", fleet(settings), settings.policy)]);
    table.row(["jobs", &jobs(settings)]);
    if let Some(peak) = run.peak_tasks_per_sec {
        table
            .row(["peak", &format!("{} tasks/s, in a closed loop during the warm-up", rate(peak))]);
    }

    let offered = match (settings.in_flight, run.offered_tasks_per_sec, settings.load) {
        (Some(in_flight), ..) => format!(" with {} in flight", count(in_flight)),
        (_, Some(offered), Some(load)) => {
            format!(" of {} offered ({} load)", rate(offered), percent(load))
        }
        (_, Some(offered), None) => format!(" of {} offered", rate(offered)),
        (None, None, _) => String::new(),
    };
    let window = time(run.measured_secs * 1e9);
    table.row([
        "throughput",
        &format!("{} tasks/s{offered}, over {window}", rate(run.tasks_per_sec)),
    ]);
    if let Some(efficiency) = run.efficiency {
        let share = share(efficiency);
        table.row([
            "efficiency",
            &format!("{share} of the fleet's time went to the work that tasks asked for"),
        ]);
    }

    table.row([
        "tasks",
        &format!("{} submitted, {} succeeded", count(tasks.submitted), count(tasks.succeeded)),
    ]);
    let [failed, lost, rejected, unfinished, retries] =
        [tasks.failed, tasks.lost, tasks.rejected, tasks.unfinished, tasks.retries].map(count);
    table.row(["", &format!("{failed} failed, {lost} lost, {rejected} rejected, {unfinished} unfinished; {retries} retries")]);

    let failovers = run.failovers.unwrap_or(0);
    if !run.faults.is_empty() || failovers > 0 {
        let [schedulers, workers] = ["scheduler", "worker"].map(|role| {
            counted(run.faults.iter().filter(|fault| fault.role == role).count() as u64, role)
        });
        table.row([
            "faults",
            &format!("{schedulers} and {workers} killed; {}", counted(failovers, "failover")),
        ]);
    }
    if let Some(preferred) = run.preferred_share.filter(|_| run.streams.is_empty()) {
        table.row(["locality", &format!("{} ran on a preferred worker", share(preferred))]);
    }
    let costs = [(run.messages_per_task, "messages"), (run.packets_per_task, "packets")];
    let costs: Vec<_> = costs
        .iter()
        .filter_map(|&(each, noun)| Some(format!("{} {noun}", significant(each?))))
        .collect();
    if !costs.is_empty() {
        table.row(["per task", &costs.join(", ")]);
    }
    if let Some((waste, costs)) = run.waste.zip(decisions(settings)) {
        let (busy, idle) = (percent(waste.scheduler_utilization), share(waste.idle_slot_share));
        table.row(["decisions", &format!("{costs}; the busiest scheduler was {busy} busy")]);
        let counts = [
            (waste.conflicts, "conflict"),
            (waste.declined_offers, "declined offer"),
            (waste.expired_offers, "expired offer"),
        ];
        let counts: String = counts
            .iter()
            .filter_map(|&(number, noun)| Some(format!("; {}", counted(number?, noun))))
            .collect();
        table.row(["waste", &format!("{idle} of slot time idle while tasks waited{counts}")]);
    }
    if let Some(slo) = &run.slo {
        table.row(["objective", &slo.to_string()]);
    }
    let (cause, detail) = limit::explain(run);
    let used = limit::used(run);
    table.row(["limited by", &format!("{cause}{detail} ({used})")]);
    table
}

pub(crate) fn percentiles(run: &Record) -> Table {
    let mut table = Table::new(1);
    let mut row = |title: &str, cell: &dyn Fn(Figure) -> String| {
        table.row([title.to_owned()].into_iter().chain(Figure::ALL.map(cell)));
    };
    let of = |name| {
        move |figure: Figure| {
            run.histogram(name).map_or("-".into(), |latencies| time(figure.of(latencies)))
        }
    };
    row("", &Figure::title);
    row("job response", &of(Record::RESPONSE));
    let ideal = if run.ideal_has_same_jobs() { "  ideal" } else { "  ideal, had all succeeded" };
    row(ideal, &of(Record::IDEAL));
    if run.over_ideal(Latencies::mean).is_some() {
        row("  over ideal", &|figure| ratio(run.over_ideal(|latencies| figure.of(latencies))));
    }
    row("job delay", &of(Record::JOB_DELAY));
    row("task delay", &of(Record::TASK_DELAY));
    row("generator lag", &of(Record::LAG));
    table
}

pub(crate) fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| {
        if ratio < 10.0 { format!("{ratio:.3}×") } else { format!("{ratio:.0}×") }
    })
}
