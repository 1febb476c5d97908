//! The HdrHistogram interval log: compressed V2, in nanoseconds.
//!
//! Job response is untagged, because other tools read only untagged lines by default. Each run's
//! whole histograms follow its intervals, tagged `job_delay` or, among several runs, `run2.job_delay`.

mod lines;
mod read;

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use spadger_core::Span;

pub(crate) use self::read::entries;
use crate::Record;
use crate::latency::EncodedHistogram;

/// The comment that tells our logs from other tools'.
const SIGNATURE: &str =
    "[Spadger job response, in nanoseconds; each line's maximum is in milliseconds]";

/// Whether a file that starts with `text` is a log that [`text`] wrote.
pub fn starts_log(text: &str) -> bool {
    text.starts_with('#') && text.contains(SIGNATURE)
}

/// The log of the runs, one after another.
pub fn text(runs: &[Record]) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes, runs).expect("counts fit the encoding");
    String::from_utf8(bytes).expect("a log is text")
}

fn write(mut output: impl Write, runs: &[Record]) -> io::Result<()> {
    let start_of = |run: &Record| Span::from_secs_f64(run.started_unix_secs.unwrap_or(0.0));
    let began = runs.first().map_or(Span::ZERO, start_of);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment(SIGNATURE)
        .with_start_time(UNIX_EPOCH + Duration::from(began))
        .with_base_time(UNIX_EPOCH + Duration::from(began))
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut output, &mut serializer)?;

    let mut end = Span::ZERO;
    for (number, run) in (1..).zip(runs) {
        let start = end.max(start_of(run) - began);
        // The whole histograms cover the same time as the intervals, so that their rates agree.
        let mut covered = None;
        for interval in run.intervals.intervals().filter(|interval| !interval.response.is_empty()) {
            let at = start + interval.start;
            log.write_histogram(&interval.response, at.into(), interval.length.into(), None)
                .map_err(io::Error::other)?;
            covered.get_or_insert(at..at).end = at + interval.length;
        }
        let measured = start..start + Span::from_secs_f64(run.measured_secs);
        let covered = covered.unwrap_or(measured.clone());
        end = measured.end.max(covered.end);
        let prefix = if runs.len() > 1 { format!("run{number}.") } else { String::new() };
        // A single run's response stands untagged already.
        for (name, EncodedHistogram(latencies)) in
            run.histograms.iter().filter(|(name, _)| runs.len() > 1 || *name != Record::RESPONSE)
        {
            let tag = format!("{prefix}{name}");
            let length = covered.end - covered.start;
            log.write_histogram(latencies, covered.start.into(), length.into(), Tag::new(&tag))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}
