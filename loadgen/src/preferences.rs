//! Tasks that each prefer workers of their own, as if their data were there.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::seq::IndexedRandom;
use spadger_client::{Spec, Terms};
use spadger_core::{Rng, seeded};
use spadger_wire::{Class, PlacementTerms, Profile};

use crate::{Plan, Shard};

/// The random streams start here, clear of the jobs' and the faults'.
const STREAMS: u64 = 1 << 30;

/// A client takes one set of terms for each job, so this passes a job on a task at a time.
#[derive(Debug)]
pub(crate) struct RandomPreferences {
    count: usize,
    names: Arc<[String]>,
    pub(crate) tasks: VecDeque<Spec>,
    terms: Terms,
    rng: Rng,
}

impl RandomPreferences {
    pub(crate) fn new(plan: &Plan, shard: Shard) -> Option<Self> {
        let (count, names) = plan.shape.prefer_random.clone()?;
        let rng =
            seeded(plan.seed, STREAMS | u64::from(plan.stream.index) << 16 | shard.index as u64);
        Some(Self {
            count: count as usize,
            names,
            tasks: VecDeque::new(),
            terms: Terms::default(),
            rng,
        })
    }

    /// Appends the next task, and returns `shared` with its own preferences added.
    pub(crate) fn next(&mut self, shared: &Terms, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        tasks.push(self.tasks.pop_front()?);
        let mut needs = shared.class.placement.needs.as_deref().cloned().unwrap_or_default();
        let names = self.names.sample(&mut self.rng, self.count);
        needs.preferred.extend(names.map(|name| (Profile::NAME_KEY.into(), name.clone())));
        self.terms = Terms {
            class: Class {
                placement: PlacementTerms {
                    needs: needs.shared(),
                    ..shared.class.placement.clone()
                },
                ..shared.class.clone()
            },
            ..*shared
        };
        Some(&self.terms)
    }
}
