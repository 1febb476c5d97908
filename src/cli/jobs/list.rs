//! Listing the jobs that the schedulers know of, each with why it waits.

use std::collections::{BTreeMap, BTreeSet};

use spadger_wire::{ClientEntry, Occupant};

use super::job::{ListedJob, Reason};
use super::waiting::Explainer;
use crate::cli::observer::Observation;
use crate::cli::stored::Found;

/// The jobs that the schedulers have listed, the oldest first.
pub(in crate::cli) fn list(view: &Observation) -> Vec<ListedJob> {
    list_with(view, Vec::new())
}

/// The same, with these `stored` jobs in place of the clients that their keepers run them with.
pub(in crate::cli) fn list_with(view: &Observation, stored: Vec<Found>) -> Vec<ListedJob> {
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
    let mut granted = BTreeMap::<_, u64>::new();
    for entry in entries.values().flatten() {
        for &(job, tasks) in entry.progress.iter().flat_map(|progress| &progress.granted) {
            *granted.entry((entry.id, job)).or_default() += u64::from(tasks);
        }
    }
    let merge = |((_, id), entries): (_, Vec<_>)| {
        (id, ListedJob::new(&entries, occupants.get(&Some(id)).map_or(&[], Vec::as_slice)))
    };
    let clients: Vec<_> = entries.into_iter().map(merge).collect();
    let running: BTreeMap<_, _> = clients.iter().map(|(id, job)| (*id, job.running)).collect();
    let full_quotas: BTreeMap<_, _> =
        clients.iter().filter_map(|(id, job)| Some((*id, job.hold.clone()?))).collect();
    let mut jobs: Vec<_> = clients.into_iter().map(|(_, job)| job).collect();
    let accounts: BTreeSet<_> = stored.iter().filter_map(|found| found.job.client).collect();
    for found in stored {
        let client = found.job.client;
        let granted = client.and_then(|client| granted.get(&(client, found.job.serial)).copied());
        let of_client = client.and_then(|client| running.get(&client).copied());
        let full_quota = client.and_then(|client| full_quotas.get(&client));
        let (sent, is_preemptible) = (found.job.outstanding, found.job.class.attempt.preemptible);
        let mut job = ListedJob::of_stored(found, granted.unwrap_or(0), of_client.unwrap_or(0));
        let waits_at_fleet = u64::from(sent) > job.running && !is_preemptible;
        if full_quota.is_some()
            && waits_at_fleet
            && matches!(job.hold, None | Some((Reason::Turn, _)))
        {
            job.hold = full_quota.cloned();
        }
        jobs.push(job);
    }

    let explainer = Explainer::new(view, &jobs);
    let explanations: Vec<_> = jobs.iter().map(|job| explainer.explain(job)).collect();
    for (job, explanation) in jobs.iter_mut().zip(explanations) {
        (job.waiting_reason, job.waiting_for) = explanation.unzip();
    }
    let is_idle = |job: &ListedJob| job.running + job.waiting + job.kept == 0;
    jobs.retain(|job| !(job.is_account && (is_idle(job) || accounts.contains(&job.client.1))));
    jobs.sort_by(|a, b| b.age_secs.total_cmp(&a.age_secs));
    jobs
}
