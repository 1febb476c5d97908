//! The lines of an interval log, with their times put right for the tool that wrote them.

use std::collections::BTreeMap;

use super::SIGNATURE;
use crate::saved::FOREIGN;

const MAX_TAGS: usize = 1024;
/// No interval is this long, so a length of more is the end's time since 1970.
const LONGEST_SECS: f64 = 1e9;
/// No date is this late, so a start of more counts milliseconds.
const LATEST_SECS: f64 = 1e11;
/// A histogram that was given no times starts at the largest that there is, which is past this.
const UNSET_SECS: f64 = 1e15;

/// One interval.
pub(super) struct IntervalLine<'a> {
    pub(super) number: usize,
    pub(super) start_secs: f64,
    pub(super) length_secs: f64,
    pub(super) histogram: &'a str,
}

pub(super) type ByTag<'a> = BTreeMap<Option<&'a str>, Vec<IntervalLine<'a>>>;

pub(super) fn by_tag(text: &str) -> Result<ByTag<'_>, String> {
    let (mut tags, mut legend_has_ends, mut is_ours) = (ByTag::new(), false, false);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            is_ours |= line.contains(SIGNATURE);
            continue;
        }
        if line.trim_start_matches('"').starts_with("StartTimestamp") {
            legend_has_ends = line.contains("EndTimestamp");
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
    tags.values_mut().for_each(|lines| correct_times(lines, legend_has_ends));
    if is_ours {
        fit_tagged_lines(&mut tags);
    }
    Ok(tags)
}

fn interval(line: &str, number: usize) -> Option<(Option<&str>, IntervalLine<'_>)> {
    let (tag, rest) = match line.strip_prefix("Tag=") {
        Some(tagged) => tagged.split_once(',').map(|(tag, rest)| (Some(tag), rest))?,
        None => (None, line),
    };
    let [start, length, _max, histogram] = rest.split(',').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let seconds = |text: &str| text.parse::<f64>().ok().filter(|seconds| seconds.is_finite());
    let (start_secs, length_secs) = match (seconds(start)?, seconds(length)?) {
        (start, _) if start.abs() >= UNSET_SECS => (0.0, 0.0),
        // The length is below zero if only the end was not set.
        (start, length) if length < UNSET_SECS => (start, length.max(0.0)),
        _ => return None,
    };
    // Those of doubles begin with `DHIST`. A line may be cut short anywhere.
    let encoded = histogram.strip_prefix('D').unwrap_or(histogram);
    (encoded.starts_with("HIST") || "HIST".starts_with(encoded))
        .then_some((tag, IntervalLine { number, start_secs, length_secs, histogram }))
}

/// Makes one tag's times a start and a length in seconds.
///
/// The legend alone does not tell. Old Java and C logs say `EndTimestamp` above lengths, some C logs
/// have ends there, and old Go logs have ends in milliseconds under `Interval_Length`.
fn correct_times(lines: &mut [IntervalLine<'_>], legend_has_ends: bool) {
    let (first, last) = (&lines[0], &lines[lines.len() - 1]);
    // Ends move on as starts do, and lengths stay much the same.
    let keeps_pace =
        last.length_secs - first.length_secs >= (last.start_secs - first.start_secs) / 2.0;
    let has_ends = (legend_has_ends || first.length_secs > LONGEST_SECS)
        && keeps_pace
        && lines.iter().all(|line| line.length_secs >= line.start_secs);
    if has_ends {
        let unit_secs = if first.start_secs > LATEST_SECS { 1e-3 } else { 1.0 };
        for line in lines {
            line.length_secs = (line.length_secs - line.start_secs) * unit_secs;
            line.start_secs *= unit_secs;
        }
    }
}

/// Gives each tagged line of our own logs the time of its run's untagged lines, which stand before it.
///
/// The first release gave it the time before the first job ended too, and so a lower rate.
fn fit_tagged_lines(tags: &mut ByTag<'_>) {
    let mut lines: Vec<_> = tags
        .iter_mut()
        .flat_map(|(tag, lines)| lines.iter_mut().map(|line| (tag.is_some(), line)))
        .collect();
    lines.sort_by_key(|(_, line)| line.number);
    for run in lines.chunk_by_mut(|(was_tagged, _), (is_tagged, _)| !was_tagged || *is_tagged) {
        let (untagged, tagged) = run.split_at_mut(run.partition_point(|(is_tagged, _)| !is_tagged));
        let (Some((_, first)), Some((_, last))) = (untagged.first(), untagged.last()) else {
            continue;
        };
        for (_, line) in tagged {
            line.start_secs = first.start_secs;
            line.length_secs = last.start_secs + last.length_secs - first.start_secs;
        }
    }
}
