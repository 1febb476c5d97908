//! Reading any tool's interval log.

use spadger_core::Span;
use spadger_loadgen::Latencies;

use super::lines::{self, IntervalLine};
use crate::Record;
use crate::collection::{CollectedRecord, MergeKey};
use crate::encoding::{Decoded, decode};
use crate::latency::{EncodedHistogram, Micros, add, empty_like};
use crate::record::Moment;

/// A longer log's intervals are shown a few at a time.
const MAX_MOMENTS: usize = 512;
const NO_UNIT: &str = "a histogram of doubles: say what they count with --unit s, ms, us or ns";

/// An entry for each tag. The values are in `unit`, if the user gave one.
pub(crate) fn entries(
    text: &str,
    file: &str,
    unit: Option<Span>,
) -> Result<Vec<CollectedRecord>, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let tags = lines::by_tag(&text)?;
    if tags.is_empty() {
        return Err("it has no intervals".into());
    }
    let entry = |(tag, lines): (Option<&str>, Vec<IntervalLine<'_>>)| {
        let record = sum(&lines, unit).map_err(|(number, cause)| {
            match number == text.lines().count() && !text.ends_with('\n') && cause != NO_UNIT {
                true => format!("it is cut short at line {number}"),
                false => format!("line {number} has {cause}"),
            }
        })?;
        let (name, key) = tag.map_or((String::new(), MergeKey::Run(0)), |tag| {
            (tag.into(), MergeKey::Tag(tag.into()))
        });
        Ok(CollectedRecord {
            file: file.into(),
            line: name.clone(),
            name,
            key,
            is_run: false,
            counts_tasks: false,
            record,
            label: String::new(),
        })
    };
    tags.into_iter().map(entry).collect()
}

/// One tag's intervals as a record, or the number of the line that is wrong and why.
fn sum(lines: &[IntervalLine<'_>], unit: Option<Span>) -> Result<Record, (usize, &'static str)> {
    let first = lines.iter().map(|line| line.start_secs).fold(f64::INFINITY, f64::min);
    let (mut total, mut record) = (None, Record { valid: true, ..Record::default() });
    for group in lines.chunks(lines.len().div_ceil(MAX_MOMENTS)) {
        let mut response = None;
        for line in group {
            let decoded = decode(line.histogram).and_then(|decoded| in_nanoseconds(decoded, unit));
            decoded
                .and_then(|values| add(&mut total, &values).and(add(&mut response, &values)))
                .map_err(|cause| (line.number, cause))?;
            record.measured_secs =
                record.measured_secs.max(line.start_secs + line.length_secs - first);
        }
        let length = group.iter().map(|line| line.length_secs).sum();
        record.timeline.extend(
            response.map(|response| Moment::new(group[0].start_secs - first, length, &response)),
        );
    }
    record.timeline.sort_by(|a, b| a.start_secs.total_cmp(&b.start_secs));
    let total = total.expect("a tag has a line");
    record.job_response_us = Micros::new(&total);
    if record.measured_secs > 0.0 {
        record.tasks_per_sec = total.len() as f64 / record.measured_secs;
    } else {
        // Its writer was given no times, so it has neither a rate nor a timeline.
        record.timeline.clear();
    }
    record.histograms.insert(Record::RESPONSE.into(), EncodedHistogram(total));
    Ok(record)
}

fn in_nanoseconds(decoded: Decoded, unit: Option<Span>) -> Result<Latencies, &'static str> {
    let Decoded { values, ratio } = decoded;
    let factor = match (ratio, unit) {
        (None, None | Some(Span(1))) => return Ok(values),
        // Doubles are used for fractions, and so are hardly ever nanoseconds.
        (Some(_), None) => return Err(NO_UNIT),
        (ratio, Some(unit)) => ratio.unwrap_or(1.0) * unit.0 as f64,
    };
    let mut scaled = empty_like(&values);
    for sample in values.iter_recorded() {
        let nanos = Span(values.median_equivalent(sample.value_iterated_to())).scale(factor).0;
        if nanos >= 1 << 62 || scaled.record_n(nanos, sample.count_at_value()).is_err() {
            return Err("values that are too large for this --unit");
        }
    }
    Ok(scaled)
}
