//! The workers that the fleet can get, and the tasks that wait for them.

use std::collections::BTreeMap;

use spadger_machine::Peer;
use spadger_wire::{Class, Progress, Promise};

/// What each scheduler has said.
#[derive(Debug, Default)]
pub(crate) struct Prospects(BTreeMap<Peer, Promise>);

impl Prospects {
    pub(crate) fn set(&mut self, scheduler: Peer, promise: Promise) {
        self.0.insert(scheduler, promise);
    }

    pub(crate) fn forget(&mut self, scheduler: Peer) {
        self.0.remove(&scheduler);
    }

    pub(crate) fn slots(&self) -> u32 {
        self.promise().map_or(0, |promise| promise.slots)
    }

    /// Allocators make their promises to every scheduler, so any one's will do.
    pub(crate) fn promise(&self) -> Option<&Promise> {
        self.0.values().find(|promise| !promise.prospects.is_empty())
    }

    pub(crate) fn could_run(&self, class: &Class) -> bool {
        self.promise().is_some_and(|promise| promise.could_run(class))
    }

    /// Counts the tasks of these `classes` that some prospect could run.
    pub(crate) fn count<'a>(&self, classes: impl Iterator<Item = &'a Class>) -> Vec<(Class, u64)> {
        let mut counts: Vec<(Class, u64)> = Vec::new();
        for class in classes.filter(|class| self.could_run(class)).map(Class::in_brief) {
            match counts.iter().position(|(other, _)| *other == class) {
                Some(index) => counts[index].1 += 1,
                None if Progress::has_room_for(&counts, &class) => counts.push((class, 1)),
                None => counts.last_mut().into_iter().for_each(|(_, tasks)| *tasks += 1),
            }
        }
        counts
    }
}
