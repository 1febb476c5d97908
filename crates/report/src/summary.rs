//! One run in full, for the terminal.

use spadger_core::{count, counted, printable};
use spadger_loadgen::Latencies;

use crate::figures::{percent, rate, ratio, share, significant, time};
use crate::latency::Figure;
use crate::phrases::{decisions, fleet, jobs, sentence};
use crate::{Record, Table, histogram, limit, sizes, streams, verdict};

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
        text.extend(run.problems.iter().map(|problem| format!("  - {}\n", printable(problem))));
    }
    text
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
