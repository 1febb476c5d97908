//! Results for other tools: CSV, and HdrHistogram's table of percentiles.

use std::fmt::Write;

use crate::collection::{Entry, Key};
use crate::{Collection, Run};

/// The rows of a percentile table for each halving of the distance to 100%, as the Java tool has.
const TICKS_PER_HALF: u32 = 5;

/// A row for each run, and one for each of its streams.
pub fn csv(collection: &Collection) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut row = |cells: Vec<String>| writer.write_record(cells).expect("memory takes any record");
    let titles = "file,run,stream,valid,offered_per_sec,per_sec,count,mean_us,p50_us,p90_us,p99_us,p999_us,p9999_us,max_us,ideal_mean_us,ideal_p50_us,ideal_p99_us";
    row(titles.split(',').map(Into::into).collect());
    for Entry { file, name, is_run, run, .. } in &collection.entries {
        for run in [run].into_iter().chain(&run.streams) {
            let (us, ideal) = (run.job_response_us, run.ideal_response_us);
            let texts = [file, name, run.settings.stream.as_deref().unwrap_or_default()].map(inert);
            let figures = [
                run.offered_tasks_per_sec,
                Some(run.tasks_per_sec),
                Some(us.count as f64),
                us.mean,
                us.p50,
                us.p90,
                us.p99,
                us.p999,
                us.p9999,
                us.max,
                ideal.mean,
                ideal.p50,
                ideal.p99,
            ];
            let figures =
                figures.map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default());
            row(texts
                .into_iter()
                .chain([if *is_run { run.valid.to_string() } else { String::new() }])
                .chain(figures)
                .collect());
        }
    }
    String::from_utf8(writer.into_inner().expect("memory takes any record"))
        .expect("every cell is text")
}

/// `text` such that a spreadsheet does not take it for a formula.
fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", text.replace(char::is_control, " "))
}

/// The one run's percentiles in milliseconds, as `HistogramLogProcessor` writes them.
pub fn hgrm(collection: &Collection) -> Result<String, String> {
    let untagged: Vec<_> =
        collection.entries.iter().filter(|entry| matches!(entry.key, Key::Run(_))).collect();
    let (([entry], _) | (_, &[entry])) = (&collection.entries[..], &untagged[..]) else {
        return Err(
            "an .hgrm file holds one histogram: choose it with --only, or --merge the files".into(),
        );
    };
    let values = entry.run.histogram(Run::RESPONSE).ok_or("the histogram is empty")?;
    let (millis, decimals) = (|nanos: f64| nanos / 1e6, usize::from(values.sigfig()));

    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let mut so_far = 0;
    for step in values.iter_quantiles(TICKS_PER_HALF) {
        so_far += step.count_since_last_iteration();
        let (value, share) = (millis(step.value_iterated_to() as f64), step.quantile_iterated_to());
        let rarity =
            if share < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - share)) } else { String::new() };
        let _ = writeln!(text, "{value:12.decimals$} {share:2.12} {so_far:10}{rarity}");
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
