//! The page of some runs. It has no script, and loads nothing.

use maud::{DOCTYPE, Markup, html};
use spadger_core::{count, counted};
use spadger_loadgen::Latencies;

use crate::chart::ZOOM;
use crate::collection::CollectedRecord;
use crate::figures::{micros, rate, ratio, share};
use crate::html::{figure, key_figures, offline_page};
use crate::labels::Labels;
use crate::phrases::{fleet, jobs, sentence, shared_fleet, shared_jobs};
use crate::plots::{self, Curve, PARTS};
use crate::{
    Collection, Record, Report, Table, comparison, limit, ranking, sizes, streams, summary, verdict,
};

const LONE_CHART: (u32, u32) = (720, 380);
/// Runs that get a section of their own.
const DETAILED: usize = 100;

/// The page's plot with this name, as a file of its own.
pub fn svg(collection: &Collection, name: &str) -> Result<String, String> {
    if collection.entries.iter().all(|entry| entry.record.histogram(Record::RESPONSE).is_none()) {
        return Err("no job succeeded, so there is nothing to plot".into());
    }
    let plots = plots::all(collection);
    match plots.iter().find(|plot| plot.id == name) {
        Some(plot) => Ok(plot.chart.svg(LONE_CHART, true)),
        None => {
            let names: Vec<_> = plots.iter().map(|plot| plot.id).collect();
            Err(format!("these runs have no plot `{name}`: choose from {}", names.join(", ")))
        }
    }
}

/// Whether a file that starts with `text` is a plot that [`svg`] wrote.
pub fn starts_svg(text: &str) -> bool {
    let (width, height) = LONE_CHART;
    let view = format!("0 0 {} {}", width * ZOOM, height * ZOOM);
    text.starts_with(&format!(r#"<svg width="{width}" height="{height}" viewBox="{view}""#))
}

/// Whether a file that starts with `text` is a page that [`html()`] wrote.
pub fn starts_html(text: &str) -> bool {
    text.starts_with(DOCTYPE.0) && text.contains("<title>Spadger: ")
}

/// The whole page.
pub fn html(collection: &Collection) -> String {
    let (entries, curves) = (&collection.entries, plots::curves(collection));
    let runs = entries.iter().filter(|entry| entry.is_run);
    let with_streams = runs.clone().take(DETAILED).filter(|entry| !entry.record.streams.is_empty());
    let with_streams: Vec<_> = with_streams
        .map(|entry| {
            (if entries.len() > 1 { entry.label.clone() } else { String::new() }, &entry.record)
        })
        .collect();
    let headline = headline(entries);
    let body = html! {
        header.failed[runs.clone().any(|entry| !entry.record.passed())] {
            h1 { (headline) }
            (subtitle(collection))
        }
        @match (&entries[..], collection.report()) {
            ([only], _) => (figures(only)),
            (_, Some(report)) => (comparison::table(&report.runs).html()),
            _ => (collection.table().html()),
        }
        @for conclusion in collection.report().iter().flat_map(|report| ranking::conclusions(&report.runs)) { p { (conclusion) } }
        @for sweep in collection.length_sweeps() { p { (sweep.conclusion()) } }
        (findings(entries))
        @if !with_streams.is_empty() { (streams::table(with_streams).html()) }
        @if let Some(by_size) = collection.by_size() { (by_size.html()) }
        @if curves.len() < entries.len() {
            p { "The plots of single runs show " (curves.len()) " of the " (count(entries.len() as u64)) "." }
        }
        div.plots { @for plot in plots::all(collection) { (figure(&plot, html! { @if plot.id == "parts" { (parts(&curves).html()) } })) } }
        @if runs.clone().next().is_some() { h2 { "In full" } }
        @for entry in runs.take(DETAILED) { (details(entry, entries.len() == 1)) }
        @if !collection.reports.is_empty() { h2 { "To repeat it" } }
        @for report in &collection.reports { (provenance(report)) }
    };
    offline_page(&headline, body)
}

fn headline(entries: &[CollectedRecord]) -> String {
    let failed =
        entries.iter().filter(|entry| entry.is_run && !entry.record.passed()).count() as u64;
    let [CollectedRecord { record, is_run: true, .. }] = entries else {
        let noun = if entries.iter().all(|entry| entry.is_run) { "run" } else { "histogram" };
        return match (counted(entries.len() as u64, noun), failed) {
            (all, 0) if noun == "run" => format!("{all}, all valid"),
            (all, 0) => all,
            (all, _) => format!("{all}, of which {} did not pass", count(failed)),
        };
    };
    let (finished, offered) =
        (rate(record.tasks_per_sec), rate(record.offered_tasks_per_sec.unwrap_or(0.0)));
    match (record.rate_held, &record.capacity, &record.slo) {
        (_, Some(capacity), _) => sentence(&capacity.verdict()).trim_end_matches('.').into(),
        (Some(false), ..) => format!("The rate was not held: {finished} of {offered} tasks/s"),
        _ if !record.valid => "This run is not valid".into(),
        (.., Some(slo)) if !slo.met => format!("The objective was not met at {finished} tasks/s"),
        (Some(true), ..) => format!("The rate was held: {finished} tasks/s"),
        (None, ..) => format!("{finished} tasks/s"),
    }
}

fn subtitle(collection: &Collection) -> Markup {
    if let Some(report) = collection.report() {
        let labels = Labels::new(&report.runs);
        let settings = &report.runs[0].settings;
        let fleet = shared_fleet(settings, &labels);
        let notes = settings.trace.iter().flat_map(|trace| &trace.notes);
        return html! {
            p { (fleet) "; " (shared_jobs(settings, &labels)) }
            @for note in notes { p { (sentence(note)) } }
        };
    }
    let describe = |entry: &CollectedRecord| match entry.is_run {
        true => format!("{}; {}", fleet(&entry.record.settings), jobs(&entry.record.settings)),
        false => entry.file.clone(),
    };
    let mut lines: Vec<_> = collection.entries.iter().map(describe).collect();
    lines.dedup();
    html! { @for line in lines.iter().take(4) { p { (line) } } }
}

fn figures(CollectedRecord { record, is_run, .. }: &CollectedRecord) -> Markup {
    let (response, ideal) = (record.job_response_us, record.ideal_response_us);
    let beside = |ideal: Option<f64>| {
        ideal
            .filter(|&ideal| ideal > 0.0 && record.ideal_has_same_jobs())
            .map(|ideal| format!("ideal {}", micros(Some(ideal))))
    };
    let mut figures = vec![
        ("p50", micros(response.p50), beside(ideal.p50)),
        ("p99", micros(response.p99), beside(ideal.p99)),
    ];
    if let Some(over) = record.over_ideal(Latencies::mean) {
        figures.push((
            "mean, over the ideal's",
            ratio(Some(over)),
            Some(format!("{} against {}", micros(response.mean), micros(ideal.mean))),
        ));
    } else if *is_run && ideal.mean == Some(0.0) {
        figures.push((
            "mean, above the ideal's",
            micros(response.mean),
            Some("ideally these tasks take no time".into()),
        ));
    }
    if let Some(efficiency) = record.efficiency {
        figures.push(("efficiency", share(efficiency), None));
    }
    if *is_run {
        figures.push(("limited by", limit::explain(record).0.into(), Some(limit::used(record))));
    } else {
        figures.extend([
            ("p99.9", micros(response.p999), None),
            ("max", micros(response.max), None),
            ("values", count(response.count), None),
        ]);
    }
    key_figures(figures)
}

fn findings(entries: &[CollectedRecord]) -> Markup {
    let each = |entry: &CollectedRecord| {
        let whose = if entries.len() > 1 { format!("{}: ", entry.label) } else { String::new() };
        let slo = entry.record.slo.iter().map(|slo| format!("the objective {slo}"));
        let win = sizes::win(&entry.record).map(|win| format!("this run beat the ideal: {win}"));
        slo.chain(win)
            .chain(entry.record.problems.iter().cloned())
            .chain(verdict::warnings(&entry.record))
            .map(|finding| format!("{whose}{finding}"))
            .collect::<Vec<_>>()
    };
    let findings: Vec<_> = entries.iter().flat_map(each).take(DETAILED).collect();
    html! { @if !findings.is_empty() { ul { @for finding in findings { li { (finding) } } } } }
}

fn parts(curves: &[Curve<'_>]) -> Table {
    let mut table = Table::new(1);
    table.row(
        [""].into_iter().chain(PARTS.map(|(title, _)| title.split(' ').next().unwrap_or_default())),
    );
    for (number, (label, time)) in (1u32..)
        .zip(curves.iter().filter_map(|(label, record)| Some((label, record.task_time_us?))))
    {
        table.row(
            [format!("{number}. {label}")]
                .into_iter()
                .chain(PARTS.map(|(_, of)| micros(Some(of(&time))))),
        );
    }
    table
}

fn details(CollectedRecord { label, record, .. }: &CollectedRecord, is_alone: bool) -> Markup {
    html! {
        details open[is_alone] {
            summary { (label) }
            table.facts { @for row in summary::facts(record).rows { tr { @for cell in row { td.text { (cell) } } } } }
            @if record.histogram(Record::RESPONSE).is_some() { (summary::percentiles(record).html()) }
            @if let Some(by_size) = sizes::table(record).filter(|_| !is_alone) { (by_size.html()) }
            @if let Some(capacity) = &record.capacity { (capacity.table().html()) }
        }
    }
}

fn provenance(report: &Report) -> Markup {
    let machine = report.hardware.as_ref().map_or("in virtual time".into(), |hardware| {
        let cpu = hardware.cpu.as_deref().unwrap_or("an unknown processor");
        format!("on {} of {cpu}, under {}", counted(hardware.cores as u64, "core"), hardware.os)
    });
    html! { pre { code { (report.command_line) } } footer { "Spadger " (report.version) ", " (machine) "." } }
}
