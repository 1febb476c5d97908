//! Listing the jobs that the schedulers know of, each with why it waits.

use std::collections::BTreeMap;

use spadger_wire::{ClientEntry, Occupant};

use super::job::ListedJob;
use super::waiting::Explainer;
use crate::cli::observer::Observation;

/// The jobs that the schedulers have listed, the oldest first.
pub(in crate::cli) fn list(view: &Observation) -> Vec<ListedJob> {
    let mut entries = BTreeMap::<_, Vec<&ClientEntry>>::new();
    let mut occupants = BTreeMap::<_, Vec<&Occupant>>::new();
    for (_, census) in view.censuses() {
        for entry in &census.listed {
            entries.entry((entry.tenant, entry.id)).or_default().push(entry);
        }
    }
    for occupant in view.occupants() {
        occupants.entry(occupant.client).or_default().push(occupant);
    }
    let merge = |((_, id), entries): (_, Vec<_>)| {
        ListedJob::new(&entries, occupants.get(&Some(id)).map_or(&[], Vec::as_slice))
    };
    let mut jobs: Vec<_> = entries.into_iter().map(merge).collect();
    jobs.sort_by(|a, b| b.age_secs.total_cmp(&a.age_secs));

    let explainer = Explainer::new(view, &jobs);
    let explanations: Vec<_> = jobs.iter().map(|job| explainer.explain(job)).collect();
    for (job, explanation) in jobs.iter_mut().zip(explanations) {
        (job.waiting_reason, job.waiting_for) = explanation.unzip();
    }
    jobs
}
