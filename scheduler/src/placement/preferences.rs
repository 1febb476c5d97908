//! Tasks that prefer some workers: how they probe, how long they wait, and which go where afterwards.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use spadger_core::Span;
use spadger_wire::{Class, Needs, ProbeRatio, Profile};

use crate::batch::AttachmentKey;
use crate::books::Books;

/// A task has a probe for each label that it prefers, whatever its class's ratio.
#[inline]
pub(super) fn probe_ratio(class: &Class) -> ProbeRatio {
    let preferred = class.preference().map_or(0, |needs| needs.preferred.len());
    class.placement.probe_ratio.at_least(preferred as u8)
}

/// How long tasks of `class` wait for a preferred worker, if they prefer any.
#[inline]
pub(super) fn preference_wait(
    key: AttachmentKey,
    class: &Class,
    books: &mut Books,
) -> Option<Span> {
    let wait = class.preference()?.prefer_wait;
    if books.candidates(key, class).is_empty() {
        return Some(Span::ZERO);
    }
    // With less, not even an idle worker could ask in time.
    Some(wait.max(books.workers().mean_round_trip() * 2))
}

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
