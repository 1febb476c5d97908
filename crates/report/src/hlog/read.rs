//! Reading any tool's interval log.

use std::collections::BTreeMap;

use spadger_loadgen::Latencies;
use spadger_protocol::Span;

use crate::Record;
use crate::collection::{Entry, Key};
use crate::latency::{Encoded, Micros, add, empty_like};
use crate::record::Moment;
use crate::saved::FOREIGN;

const MAX_TAGS: usize = 1024;
/// A longer log's intervals are shown a few at a time.
const MAX_MOMENTS: usize = 512;

/// One line of a log, with its number.
struct Line<'a> {
    number: usize,
    start_secs: f64,
    length_secs: f64,
    histogram: &'a str,
}

/// An entry for each tag. The values are in `unit`.
pub(crate) fn entries(text: &str, file: &str, unit: Span) -> Result<Vec<Entry>, String> {
    let (mut tags, mut last) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        last = number;
        if line.is_empty()
            || line.starts_with('#')
            || line.trim_start_matches('"').starts_with("StartTimestamp")
        {
            continue;
        }
        match interval(line, number) {
            Some((tag, interval)) => tags.entry(tag).or_default().push(interval),
            None if tags.is_empty() => return Err(FOREIGN.into()),
            None if number == text.lines().count() => {
                return Err(format!("it is cut short at line {number}"));
            }
            None => {
                return Err(format!(
                    "line {number} is not a start, a length, a maximum and a histogram"
                ));
            }
        }
        if tags.len() > MAX_TAGS {
            return Err(format!("it has over the limit of {MAX_TAGS} tags"));
        }
    }
    if tags.is_empty() {
        return Err("it has no intervals".into());
    }
    let entry = |(tag, lines): (Option<&str>, Vec<Line<'_>>)| {
        let record = sum(&lines, unit).map_err(|(number, cause)| {
            match number == last && !text.ends_with('\n') {
                true => format!("it is cut short at line {number}"),
                false => format!("line {number} has {cause}"),
            }
        })?;
        let (name, key) =
            tag.map_or((String::new(), Key::Run(0)), |tag| (tag.into(), Key::Tag(tag.into())));
        Ok(Entry {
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

fn interval(line: &str, number: usize) -> Option<(Option<&str>, Line<'_>)> {
    let (tag, rest) = match line.strip_prefix("Tag=") {
        Some(tagged) => tagged.split_once(',').map(|(tag, rest)| (Some(tag), rest))?,
        None => (None, line),
    };
    let [start, length, _max, histogram] = rest.split(',').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let seconds =
        |text: &str| text.parse::<f64>().ok().filter(|seconds| (0.0..1e15).contains(seconds));
    let line =
        Line { number, start_secs: seconds(start)?, length_secs: seconds(length)?, histogram };
    (histogram.starts_with("HIST") || "HIST".starts_with(histogram)).then_some((tag, line))
}

/// One tag's intervals as a record, or the number of the line that is wrong and why.
fn sum(lines: &[Line<'_>], unit: Span) -> Result<Record, (usize, &'static str)> {
    let first = lines.iter().map(|line| line.start_secs).fold(f64::INFINITY, f64::min);
    let (mut total, mut record) = (None, Record { valid: true, ..Record::default() });
    for group in lines.chunks(lines.len().div_ceil(MAX_MOMENTS)) {
        let mut response = None;
        for line in group {
            let decoded =
                Encoded::decode(line.histogram).and_then(|values| in_nanoseconds(values, unit));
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
    (record.job_response_us, record.tasks_per_sec) =
        (Micros::new(&total), total.len() as f64 / record.measured_secs.max(1e-9));
    record.histograms.insert(Record::RESPONSE.into(), Encoded(total));
    Ok(record)
}

fn in_nanoseconds(values: Latencies, unit: Span) -> Result<Latencies, &'static str> {
    if unit == Span(1) {
        return Ok(values);
    }
    let mut scaled = empty_like(&values);
    for sample in values.iter_recorded() {
        let nanos = values
            .median_equivalent(sample.value_iterated_to())
            .checked_mul(unit.0)
            .filter(|&nanos| nanos < 1 << 62);
        nanos
            .and_then(|nanos| scaled.record_n(nanos, sample.count_at_value()).ok())
            .ok_or("values that are too large for this --unit")?;
    }
    Ok(scaled)
}
