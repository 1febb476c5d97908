//! The words for a run's fleet and its jobs, which the terminal and the page share.

use spadger_core::counted;

use crate::RunSettings;
use crate::figures::time;
use crate::labels::{Labels, ListSetting};

/// Stands for a setting that differs between runs.
const GAP: &str = "…";

/// `text` with a capital and a full stop.
pub fn sentence(text: &str) -> String {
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
pub(crate) fn decisions(settings: &RunSettings) -> Option<String> {
    let (job, task) = (settings.decision_per_job_secs?, settings.decision_per_task_secs?);
    Some(format!("{} a job, and {} a task", time(job * 1e9), time(task * 1e9)))
}

pub(crate) fn fleet(settings: &RunSettings) -> String {
    fleet_with_gaps(settings, |_| false)
}

fn fleet_with_gaps(settings: &RunSettings, is_gap: impl Fn(ListSetting) -> bool) -> String {
    let amount = |label, number: u32, noun| {
        if is_gap(label) { format!("{GAP} {noun}s") } else { counted(number.into(), noun) }
    };
    let schedulers = amount(ListSetting::Schedulers, settings.schedulers, "scheduler");
    let workers = amount(ListSetting::Workers, settings.workers, "worker");
    let slots = match settings.slots {
        Some(each) => format!(" × {}", amount(ListSetting::Slots, each, "slot")),
        None if is_gap(ListSetting::Workers) => String::new(),
        None => format!(" with {} in all", counted(settings.total_slots, "slot")),
    };
    let network = match settings.rtt_secs {
        Some(_) if is_gap(ListSetting::RoundTrip) => format!(", simulated round trip {GAP}"),
        Some(rtt) => format!(", simulated round trip {}", time(rtt * 1e9)),
        None => String::new(),
    };
    let cells = match settings.cells {
        None if !is_gap(ListSetting::Cells) => String::new(),
        cells => format!(" in {}", amount(ListSetting::Cells, cells.unwrap_or(1), "cell")),
    };
    format!("{schedulers}, {workers}{slots}{cells}{network}")
}

pub(crate) fn jobs(settings: &RunSettings) -> String {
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
    let gang = match (settings.gang, settings.nodes) {
        (Some(size), _) => format!(", in gangs of {size}"),
        (_, Some(size)) => format!(", in gangs on {size} workers"),
        _ => String::new(),
    };
    format!("{width} × {task}{slots}{need}{gang}{shared}{}", payload.unwrap_or_default())
}

/// The fleet of all the runs, with a gap for each setting that has a column.
pub(crate) fn shared_fleet(settings: &RunSettings, labels: &Labels) -> String {
    fleet_with_gaps(settings, |label| labels.shows(label))
}

/// Likewise their jobs.
pub(crate) fn shared_jobs(settings: &RunSettings, labels: &Labels) -> String {
    let mut shared = settings.clone();
    if labels.shows(ListSetting::Width) {
        shared.tasks_per_job = Some(GAP.into());
    }
    if labels.shows(ListSetting::Task) {
        shared.task = Some(GAP.into());
    }
    jobs(&shared)
}
