//! Several runs in one table, for the terminal.

use spadger_loadgen::Latencies;

use crate::figures::{percent, rate, significant, time};
use crate::latency::Figure;
use crate::summary::{fleet, jobs, ratio};
use crate::{Run, Settings, Table, streams};

type Label = (&'static str, fn(&Settings) -> String);

/// The settings that take lists. Those that differ between the runs get a column.
const LABELS: [Label; 6] = [
    ("policy", |settings| settings.policy.clone()),
    ("schedulers", |settings| settings.schedulers.to_string()),
    ("workers", |settings| settings.workers.to_string()),
    ("probes", |settings| settings.probe_ratio.to_string()),
    ("load", |settings| settings.load.map(percent).unwrap_or_default()),
    ("rate", |settings| settings.rate.map(rate).unwrap_or_default()),
];

type Reading = dyn Fn(&Run) -> Option<f64>;

struct Column {
    title: String,
    value: Box<Reading>,
    show: fn(f64) -> String,
}

/// A row for each combination. With repeats, that is the median, above the least and the most.
pub fn comparison(runs: &[Run]) -> String {
    let Some(first) = runs.first() else { return String::new() };
    let varies = |label: fn(&Settings) -> String| {
        runs.iter().any(|run| label(&run.settings) != label(&first.settings))
    };
    let labels: Vec<_> =
        LABELS.iter().filter(|(title, label)| *title == "policy" || varies(*label)).collect();
    let mut columns = columns();
    columns.retain(|column| runs.iter().any(|run| (column.value)(run).is_some()));

    let mut table = Table::new(1);
    let titles = labels
        .iter()
        .map(|(title, _)| *title)
        .chain(columns.iter().map(|column| column.title.as_str()));
    table.row(titles.chain(["limit"]));
    let mut problems = String::new();
    let label =
        |run: &Run| labels.iter().map(|(_, label)| label(&run.settings)).collect::<Vec<_>>();
    for repeats in runs.chunk_by(|a, b| label(a) == label(b)) {
        let cells =
            |pick: fn(&[f64]) -> f64| columns.iter().map(move |column| column.cell(repeats, pick));
        let limit = repeats[0].limited_by.clone().unwrap_or("-".into());
        table.row(label(&repeats[0]).into_iter().chain(cells(median)).chain([limit]));
        if repeats.len() > 1 {
            let heading = |title: &str| {
                [title.to_owned()].into_iter().chain(vec![String::new(); labels.len() - 1])
            };
            table.row(heading("  min").chain(cells(|sorted| sorted[0])));
            table.row(heading("  max").chain(cells(|sorted| sorted[sorted.len() - 1])));
        }
        for run in repeats {
            let name = format!("{}, seed {}", label(run).join(" "), run.settings.seed);
            problems
                .extend(run.problems().iter().map(|problem| format!("  - {name}: {problem}\n")));
        }
    }

    let mut facts = Table::new(2);
    if !varies(fleet) {
        facts.row(["fleet", &fleet(&first.settings)]);
    }
    facts.row(["jobs", &jobs(&first.settings)]);
    let repeated = runs.iter().any(|run| run.settings.seed != first.settings.seed);
    facts.row([
        "times",
        if repeated {
            "job response; the median of the repeats, then their spread"
        } else {
            "job response"
        },
    ]);
    let verdict = if problems.is_empty() { "" } else { "\nThese runs are not valid:\n" };
    let name = |run: &Run| {
        label(run)
            .into_iter()
            .chain(repeated.then(|| format!("seed {}", run.seed)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let streams = if first.streams.is_empty() {
        String::new()
    } else {
        format!("\n{}", streams::table(runs.iter().map(|run| (name(run), run))))
    };
    format!("{facts}\n{table}{streams}{verdict}{problems}")
}

fn columns() -> Vec<Column> {
    let column = |title: &str, value: fn(&Run) -> Option<f64>, show| Column {
        title: title.into(),
        value: Box::new(value),
        show,
    };
    let response = |figure: Figure| Column {
        title: figure.title(),
        value: Box::new(move |run| Some(figure.of(run.histogram(Run::RESPONSE)?))),
        show: time,
    };
    vec![
        column("tasks/s", |run| Some(run.tasks_per_sec), rate),
        response(Figure::Mean),
        response(Figure::Percentile(50.0)),
        response(Figure::Percentile(99.0)),
        response(Figure::Percentile(99.9)),
        column("mean/ideal", |run| run.over_ideal(Latencies::mean), |value| ratio(Some(value))),
        column("msgs/task", |run| run.messages_per_task, significant),
        column("peak", |run| run.peak_tasks_per_sec, rate),
    ]
}

impl Column {
    fn cell(&self, repeats: &[Run], pick: fn(&[f64]) -> f64) -> String {
        let mut values: Vec<_> = repeats.iter().filter_map(&self.value).collect();
        values.sort_by(f64::total_cmp);
        if values.is_empty() { "-".into() } else { (self.show)(pick(&values)) }
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
