//! One set of figures from generators that ran side by side.

use std::collections::BTreeMap;

use crate::collection::{CollectedRecord, MergeKey};
use crate::latency::{EncodedHistogram, Micros, add};
use crate::record::Moment;
use crate::{Collection, Record};

impl Collection {
    /// Adds up the files' first runs, their second runs and so on, and likewise each tag.
    pub fn merge(files: Vec<Self>) -> Result<Self, String> {
        let runs = |file: &Self| {
            file.entries.iter().filter(|entry| matches!(entry.key, MergeKey::Run(_))).count()
        };
        if let Some(pair) = files.windows(2).find(|pair| runs(&pair[0]) != runs(&pair[1])) {
            let [a, b] = [&pair[0], &pair[1]]
                .map(|file| format!("{} has {}", file.entries[0].file, runs(file)));
            return Err(format!("only files with as many runs can be merged: {a}, and {b}"));
        }
        let Self { entries, reports, .. } = Self::join(files);
        let mut groups: Vec<Vec<CollectedRecord>> = Vec::new();
        for entry in entries {
            match groups.iter_mut().find(|group| group[0].key == entry.key) {
                Some(group) => group.push(entry),
                None => groups.push(vec![entry]),
            }
        }
        Ok(Self::new(groups.iter().map(|group| merge(group)).collect::<Result<_, _>>()?, reports))
    }
}

/// Only what can be added up is kept. An interval's percentiles cannot, but its maximum can.
fn merge(group: &[CollectedRecord]) -> Result<CollectedRecord, String> {
    let (mut record, mut response, mut moments) =
        (Record::default(), None, BTreeMap::<u64, Moment>::new());
    let length_secs = group
        .iter()
        .filter_map(|entry| Some(entry.record.timeline.first()?.length_secs))
        .fold(1e-3, f64::max);
    for CollectedRecord { record: part, file, .. } in group {
        add(&mut response, &part.histograms[Record::RESPONSE].0)
            .map_err(|cause| format!("{file} has {cause}"))?;
        record.tasks_per_sec += part.tasks_per_sec;
        record.measured_secs = record.measured_secs.max(part.measured_secs);
        for moment in &part.timeline {
            let index = ((moment.start_secs + moment.length_secs / 2.0) / length_secs) as u64;
            let blank =
                Moment { start_secs: index as f64 * length_secs, length_secs, ..Moment::default() };
            let sum = moments.entry(index).or_insert(blank);
            sum.tasks_per_sec += moment.tasks_per_sec * moment.length_secs / length_secs;
            sum.max_us = sum.max_us.into_iter().chain(moment.max_us).reduce(f64::max);
        }
    }
    let response = response.expect("a group has an entry");
    (record.job_response_us, record.timeline) =
        (Micros::new(&response), moments.into_values().collect());
    record.histograms.insert(Record::RESPONSE.into(), EncodedHistogram(response));
    if group.iter().any(|entry| entry.counts_tasks != group[0].counts_tasks) {
        return Err(
            "a report cannot be merged with a log, because it counts tasks and a log counts jobs"
                .into(),
        );
    }
    if let Some(other) = group.iter().find(|entry| entry.record.policy != group[0].record.policy) {
        let [a, b] =
            [&group[0], other].map(|entry| format!("{} has {}", entry.file, entry.record.policy));
        return Err(format!("only runs of one policy can be merged: {a} where {b}"));
    }
    record.valid = group.iter().all(|entry| entry.record.valid);
    let file = if record.valid { "merged" } else { "merged (not all valid)" }.into();
    Ok(CollectedRecord { file, is_run: false, record, ..group[0].clone() })
}
