//! A job's unsuccessful attempts, grouped by cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use spadger_jobs::AttemptLog;

/// The most tasks that are named for one cause.
const EXAMPLES: usize = 5;

#[derive(Debug, Default)]
pub(super) struct Failures {
    /// The first of some causes that differ only in what they quote.
    pub(super) cause: u32,
    /// The tasks that ended so.
    pub(super) tasks: u64,
    /// The attempts that ended so, and were made again.
    pub(super) repeated: u64,
    pub(super) workers: BTreeSet<u32>,
    /// The first few, each after whether it was tried again.
    pub(super) examples: BTreeSet<(bool, u64)>,
}

impl Failures {
    pub(super) fn by_cause(log: &AttemptLog) -> Vec<Self> {
        let (mut all, mut by_wording) = (Vec::new(), BTreeMap::new());
        let place_of = |cause| {
            let unquoted: Vec<_> = log.causes.text(cause).split('"').step_by(2).collect();
            *by_wording.entry(unquoted).or_insert_with(|| {
                all.push(Self { cause, ..Self::default() });
                all.len() - 1
            })
        };
        let places: Vec<_> = (0..log.causes.count() as u32).map(place_of).collect();
        for attempt in &log.attempts {
            let Some(cause) = attempt.cause else { continue };
            let group = &mut all[places[cause as usize]];
            group.tasks += u64::from(!attempt.is_repeated);
            group.repeated += u64::from(attempt.is_repeated);
            group.workers.extend(attempt.worker);
            group.examples.insert((attempt.is_repeated, attempt.task));
            if group.examples.len() > EXAMPLES {
                group.examples.pop_last();
            }
        }
        all.sort_by_key(|group| Reverse((group.tasks, group.repeated)));
        all
    }
}
