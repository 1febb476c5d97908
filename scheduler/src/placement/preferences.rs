//! Which of a pool's waiting tasks would still rather be at which workers.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use spadger_protocol::{Needs, Profile};

/// Tasks, by their place in the pool, under the hash of each label that they prefer. Two labels
/// with one hash would only cost some locality.
#[derive(Debug, Default)]
pub(super) struct Preferences(BTreeSet<(u64, i64)>);

impl Preferences {
    pub(super) fn add(&mut self, place: i64, needs: &Needs) {
        self.0.extend(needs.preferred.iter().map(|(key, value)| (hash((key, value)), place)));
    }

    pub(super) fn remove(&mut self, place: i64, needs: &Needs) {
        for (key, value) in &needs.preferred {
            self.0.remove(&(hash((key, value)), place));
        }
    }

    /// The first place whose tasks prefer `worker`.
    pub(super) fn first(&self, worker: &Profile) -> Option<i64> {
        let first = |label| self.0.range((label, i64::MIN)..=(label, i64::MAX)).next();
        worker.all_labels().map(hash).filter_map(first).map(|&(_, place)| place).min()
    }
}

fn hash(label: (&str, &str)) -> u64 {
    FxBuildHasher.hash_one(label)
}
