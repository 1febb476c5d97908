//! How much each worker was used.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spadger_protocol::Profile;

/// What one worker did in the measured time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorkerUse {
    /// Tasks that ended there.
    pub tasks: u64,
    /// The slot time that tasks used.
    pub slot_seconds: f64,
}

/// Workers are told apart by their profiles' addresses, which costs less than reading names.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    workers: Vec<(Arc<Profile>, WorkerUse)>,
    places: FxHashMap<usize, usize>,
    /// Outcomes come in runs from one worker.
    last: usize,
}

impl Usage {
    /// The number that stands for the worker.
    #[inline]
    pub(crate) fn place(&mut self, worker: &Arc<Profile>) -> usize {
        if !self.workers.get(self.last).is_some_and(|(last, _)| Arc::ptr_eq(last, worker)) {
            self.last = *self.places.entry(Arc::as_ptr(worker).addr()).or_insert_with(|| {
                self.workers.push((Arc::clone(worker), WorkerUse::default()));
                self.workers.len() - 1
            });
        }
        self.last
    }

    pub(crate) fn add(&mut self, place: usize, used: WorkerUse) {
        self.workers[place].1.add(used);
    }

    pub(crate) fn by_name(self) -> BTreeMap<String, WorkerUse> {
        let mut named = BTreeMap::<_, WorkerUse>::new();
        for (worker, used) in self.workers {
            named.entry(worker.name.clone()).or_default().add(used);
        }
        named
    }
}

impl WorkerUse {
    #[inline]
    pub(crate) fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.slot_seconds += more.slot_seconds;
    }
}
