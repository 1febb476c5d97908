//! Results for other tools: CSV, and HdrHistogram's table of percentiles.

use std::fmt::Write;

use hdrhistogram::Histogram;
use spadger_core::printable;

use crate::collection::{CollectedRecord, MergeKey};
use crate::{Collection, Record};

/// The rows of a percentile table for each halving of the distance to 100%, as the Java tool has.
const TICKS_PER_HALF: u32 = 5;

/// A column's title, and its cell for a run or a stream. Columns are only ever added, at the end.
type CsvColumn = (&'static str, fn(&CollectedRecord, &Record) -> Option<String>);

const COLUMNS: [CsvColumn; 33] = [
    ("file", |entry, _| Some(inert(&entry.file))),
    ("run", |entry, _| Some(inert(&entry.name))),
    ("stream", |_, record| record.settings.stream.as_deref().map(inert)),
    ("policy", |_, record| Some(inert(&record.policy))),
    ("schedulers", |entry, record| cell(entry.is_run.then_some(record.settings.schedulers))),
    ("workers", |entry, record| cell(entry.is_run.then_some(record.settings.workers))),
    ("probe_ratio", |entry, record| cell(entry.is_run.then_some(record.settings.probe_ratio))),
    ("load", |_, record| cell(record.settings.load)),
    ("seed", |entry, record| cell(entry.is_run.then_some(record.seed))),
    ("valid", |entry, record| cell(entry.counts_tasks.then_some(record.valid))),
    ("offered_tasks_per_sec", |_, record| cell(record.offered_tasks_per_sec)),
    ("tasks_per_sec", |entry, record| cell(entry.counts_tasks.then_some(record.tasks_per_sec))),
    ("count", |_, record| cell(Some(record.job_response_us.count))),
    ("mean_us", |_, record| cell(record.job_response_us.mean)),
    ("p50_us", |_, record| cell(record.job_response_us.p50)),
    ("p90_us", |_, record| cell(record.job_response_us.p90)),
    ("p99_us", |_, record| cell(record.job_response_us.p99)),
    ("p999_us", |_, record| cell(record.job_response_us.p999)),
    ("p9999_us", |_, record| cell(record.job_response_us.p9999)),
    ("max_us", |_, record| cell(record.job_response_us.max)),
    ("ideal_mean_us", |_, record| cell(record.ideal_response_us.mean)),
    ("ideal_p50_us", |_, record| cell(record.ideal_response_us.p50)),
    ("ideal_p99_us", |_, record| cell(record.ideal_response_us.p99)),
    ("efficiency", |_, record| cell(record.efficiency)),
    ("run_time_ratio", |_, record| cell(record.run_time_ratio)),
    ("limited_by", |_, record| record.limited_by.as_deref().map(inert)),
    ("task", |_, record| record.settings.task.as_deref().map(inert)),
    ("tasks_per_job", |_, record| record.settings.tasks_per_job.as_deref().map(inert)),
    ("slots", |_, record| cell(record.settings.slots)),
    ("in_flight", |_, record| cell(record.settings.in_flight)),
    ("rtt_secs", |_, record| cell(record.settings.rtt_secs)),
    ("order", |_, record| record.settings.order.as_deref().map(inert)),
    ("cells", |entry, record| cell(entry.is_run.then_some(record.settings.cells.unwrap_or(1)))),
];

fn cell(value: Option<impl ToString>) -> Option<String> {
    Some(value?.to_string())
}

/// A row for each run, and one for each of its streams.
pub fn csv(collection: &Collection) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.map(|(title, _)| title)).expect("memory takes any record");
    for entry in &collection.entries {
        for record in [&entry.record].into_iter().chain(&entry.record.streams) {
            let cells = COLUMNS.map(|(_, cell)| cell(entry, record).unwrap_or_default());
            writer.write_record(cells).expect("memory takes any record");
        }
    }
    String::from_utf8(writer.into_inner().expect("memory takes any record"))
        .expect("every cell is text")
}

/// Whether a file that starts with `text` is one that [`csv()`] wrote.
pub fn starts_csv(text: &str) -> bool {
    // Later releases may add columns.
    text.starts_with(&COLUMNS.map(|(title, _)| title)[..4].join(","))
}

/// Whether a file that starts with `text` is one that [`hgrm`] wrote.
pub fn starts_hgrm(text: &str) -> bool {
    text.split_whitespace().take(3).eq(["Value", "Percentile", "TotalCount"])
}

/// `text` such that a spreadsheet does not take it for a formula.
fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

/// The one run's percentiles in milliseconds, as `HistogramLogProcessor` writes them.
pub fn hgrm(collection: &Collection) -> Result<String, String> {
    let untagged: Vec<_> =
        collection.entries.iter().filter(|entry| matches!(entry.key, MergeKey::Run(_))).collect();
    let (([entry], _) | (_, &[entry])) = (&collection.entries[..], &untagged[..]) else {
        return Err(
            "an .hgrm file holds one histogram: choose it with --only, or --merge the files".into(),
        );
    };
    let values = entry.record.histogram(Record::RESPONSE).ok_or("the histogram is empty")?;
    let (millis, decimals) = (|nanos: f64| nanos / 1e6, usize::from(values.sigfig()));

    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    for PercentileRow { value, percentile, count } in rows(values) {
        let (value, share) = (millis(value as f64), percentile / 100.0);
        let rarity =
            if share < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - share)) } else { String::new() };
        // Java rounds a half up, and Rust would not always.
        let share = (percentile * 1e10).round() / 1e12;
        let _ = writeln!(text, "{value:12.decimals$} {share:2.12} {count:10}{rarity}");
    }
    let [mean, deviation, max] = [values.mean(), values.stdev(), values.max() as f64].map(millis);
    let sub_buckets = (2 * 10u64.pow(values.sigfig().into())).next_power_of_two();
    let _ = writeln!(
        text,
        "#[Mean    = {mean:12.decimals$}, StdDeviation   = {deviation:12.decimals$}]"
    );
    let _ = writeln!(text, "#[Max     = {max:12.decimals$}, Total count    = {:12}]", values.len());
    let _ =
        writeln!(text, "#[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]", values.buckets());
    Ok(text)
}

/// A row of a percentile table: `count` values are at most `value`.
#[derive(Debug, PartialEq)]
struct PercentileRow {
    value: u64,
    percentile: f64,
    count: u64,
}

/// The steps are taken in percent, where they are exact. `Histogram::iter_quantiles` adds tenths,
/// so it passes over a value that has exactly 30% at or below it.
fn rows(values: &Histogram<u64>) -> Vec<PercentileRow> {
    let mut rows = Vec::new();
    let (mut percentile, mut count) = (0.0, 0);
    for recorded in values.iter_recorded() {
        let value = recorded.value_iterated_to();
        count += recorded.count_at_value();
        if count == values.len() {
            rows.push(PercentileRow { value, percentile, count });
            rows.push(PercentileRow { value, percentile: 100.0, count });
            break;
        }
        while percentile <= 100.0 * count as f64 / values.len() as f64 {
            rows.push(PercentileRow { value, percentile, count });
            let halvings = (100.0 / (100.0 - percentile)).log2().floor();
            percentile += 50.0 / halvings.exp2() / f64::from(TICKS_PER_HALF);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_that_falls_exactly_on_a_value_takes_that_value() {
        let mut values = Histogram::new(3).unwrap();
        (1..=1000).for_each(|value| values.record(value).unwrap());
        let rows = rows(&values);
        let first: Vec<_> = rows[..12].iter().map(|row| row.value).collect();
        assert_eq!(first, [1, 100, 200, 300, 400, 500, 550, 600, 650, 700, 750, 775]);
        assert_eq!(
            rows.last(),
            Some(&PercentileRow { value: 1000, percentile: 100.0, count: 1000 })
        );
    }
}
