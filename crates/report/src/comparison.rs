//! Several runs in one table.

use spadger_core::{count, printable};
use spadger_loadgen::Latencies;

use crate::efficiency::{self, LengthSweep};
use crate::figures::{percent, rate, ratio, share, significant, time};
use crate::labels::Labels;
use crate::latency::Figure;
use crate::phrases::{decisions, shared_fleet, shared_jobs};
use crate::statistics::median;
use crate::{Record, Table, ranking, sizes, streams, verdict};

type FigureOf = dyn Fn(&Record) -> Option<f64>;

struct ComparisonColumn {
    title: String,
    value: Box<FigureOf>,
    show: fn(f64) -> String,
}

/// Chooses one figure from those of the repeats.
type Pick = fn(Vec<f64>) -> Option<f64>;

/// A row for each combination. With repeats, that is the median, above the least and the most.
pub(crate) fn table(runs: &[Record]) -> Table {
    let labels = Labels::new(runs);
    let mut columns = columns();
    let mut table = Table::new(1);
    columns.retain(|column| runs.iter().any(|run| (column.value)(run).is_some()));
    if runs.iter().any(|run| run.waste.is_some()) {
        // Two columns go, so that those of the waste fit.
        columns.retain(|column| !matches!(&*column.title, "p99.9" | "msgs/task"));
    }
    let titles = labels
        .titles()
        .map(|title| -> &str { title })
        .chain(columns.iter().map(|column| column.title.as_str()));
    table.row(titles.chain(["limit"]));
    for repeats in runs.chunk_by(|a, b| labels.cells(a) == labels.cells(b)) {
        let cells = |pick: Pick| columns.iter().map(move |column| column.cell(repeats, pick));
        let limit = repeats[0].limited_by.clone().unwrap_or("-".into());
        table.row(labels.cells(&repeats[0]).into_iter().chain(cells(median)).chain([limit]));
        if repeats.len() > 1 {
            let heading = |title: &str| {
                [title.to_owned()].into_iter().chain(vec![String::new(); labels.titles().len() - 1])
            };
            table.row(heading("  min").chain(cells(|values| values.into_iter().reduce(f64::min))));
            table.row(heading("  max").chain(cells(|values| values.into_iter().reduce(f64::max))));
        }
    }
    table
}

/// Several runs, for the terminal.
pub(crate) fn comparison(runs: &[Record]) -> String {
    let Some(first) = runs.first() else { return String::new() };
    let labels = Labels::new(runs);
    let mut facts = Table::new(2);
    facts.row(["fleet", &shared_fleet(&first.settings, &labels)]);
    facts.row(["jobs", &shared_jobs(&first.settings, &labels)]);
    if let Some(costs) = decisions(&first.settings) {
        facts.row(["decisions", &costs]);
    }
    facts.row([
        "times",
        if labels.repeated {
            "job response; the median of the repeats, then their spread"
        } else {
            "job response"
        },
    ]);

    let mut text = format!("{facts}\n{}", table(runs));
    if !first.streams.is_empty() {
        text += &format!("\n{}", streams::table(runs.iter().map(|run| (labels.of(run), run))));
    }
    // Response by job size is worth its rows only for a mixed workload, or to explain a win over the ideal.
    let is_mixed = first.settings.trace.is_some() || first.settings.scenario.is_some();
    if is_mixed || runs.iter().any(|run| run.is_better_than_ideal() == Some(true)) {
        let by_size = sizes::comparison(runs.iter().map(|run| (labels.of(run), run)));
        text.extend(by_size.map(|table| format!("\n{table}")));
    }
    text.extend(ranking::plot(runs).map(|plot| format!("\n{plot}")));
    let mut list = |heading: &str, items: &dyn Fn(&Record) -> Vec<String>| {
        let labels = &labels;
        let lines = runs.iter().flat_map(|run| {
            items(run).into_iter().map(move |item| format!("{}: {item}", labels.of(run)))
        });
        let lines: String = lines.map(|line| format!("  - {}\n", printable(&line))).collect();
        text.extend((!lines.is_empty()).then(|| format!("\n{heading}:\n{lines}")));
    };
    list("These runs beat the ideal", &|run| Vec::from_iter(sizes::win(run)));
    list("The objective", &|run| run.slo.iter().map(ToString::to_string).collect());
    list("Warnings", &verdict::warnings);
    list("These runs are not valid", &|run| run.problems.clone());
    let sweeps = efficiency::length_sweeps(runs);
    let shortest_tasks = sweeps.iter().map(LengthSweep::conclusion);
    for conclusion in ranking::conclusions(runs).into_iter().chain(shortest_tasks) {
        text += &format!("\n{}\n", printable(&conclusion));
    }
    text
}

fn columns() -> Vec<ComparisonColumn> {
    let column = |title: &str, value: fn(&Record) -> Option<f64>, show| ComparisonColumn {
        title: title.into(),
        value: Box::new(value),
        show,
    };
    let response = |figure: Figure| ComparisonColumn {
        title: figure.title(),
        value: Box::new(move |run| Some(figure.of(run.histogram(Record::RESPONSE)?))),
        show: time,
    };
    let whole: fn(f64) -> String = |number| count(number as u64);
    vec![
        column("capacity", |run| run.capacity.as_ref()?.tasks_per_sec, rate),
        column("tasks/s", |run| Some(run.tasks_per_sec), rate),
        column("efficiency", |run| run.efficiency, share),
        response(Figure::Mean),
        response(Figure::Percentile(50.0)),
        response(Figure::Percentile(99.0)),
        response(Figure::Percentile(99.9)),
        column("mean/ideal", |run| run.over_ideal(Latencies::mean), |value| ratio(Some(value))),
        column("msgs/task", |run| run.messages_per_task, significant),
        column("idle", |run| Some(run.waste?.idle_slot_share), share),
        column("deciding", |run| Some(run.waste?.scheduler_utilization), percent),
        column("conflicts", |run| Some(run.waste?.conflicts? as f64), whole),
        column("declined", |run| Some(run.waste?.declined_offers? as f64), whole),
        column("expired", |run| Some(run.waste?.expired_offers? as f64), whole),
        column("peak", |run| run.peak_tasks_per_sec, rate),
    ]
}

impl ComparisonColumn {
    fn cell(&self, repeats: &[Record], pick: Pick) -> String {
        pick(repeats.iter().filter_map(&self.value).collect()).map_or("-".into(), self.show)
    }
}
