//! How much each worker was used.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spadger_wire::Profile;

/// What a worker, or all of them, did in some stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Used {
    /// Tasks that ended.
    pub tasks: u64,
    /// The slot time that tasks used.
    pub slot_seconds: f64,
}

/// Workers are told apart by their profiles' addresses, which costs less than reading names.
#[derive(Debug, Default)]
pub(crate) struct WorkerUsage {
    workers: Vec<(Arc<Profile>, Used)>,
    places: FxHashMap<usize, usize>,
    /// Outcomes come in runs from one worker.
    last_address: usize,
    last_place: usize,
}

impl WorkerUsage {
    /// The number that stands for the worker.
    #[inline(always)]
    pub(crate) fn place(&mut self, worker: &Arc<Profile>) -> usize {
        let address = Arc::as_ptr(worker).addr();
        if address != self.last_address {
            self.last_place = self.look_up(worker);
            self.last_address = address;
        }
        self.last_place
    }

    #[inline(never)]
    fn look_up(&mut self, worker: &Arc<Profile>) -> usize {
        *self.places.entry(Arc::as_ptr(worker).addr()).or_insert_with(|| {
            self.workers.push((Arc::clone(worker), Used::default()));
            self.workers.len() - 1
        })
    }

    pub(crate) fn add(&mut self, place: usize, used: Used) {
        self.workers[place].1.add(used);
    }

    pub(crate) fn by_name(self) -> BTreeMap<String, Used> {
        let mut named = BTreeMap::<_, Used>::new();
        for (worker, used) in self.workers {
            named.entry(worker.name.clone()).or_default().add(used);
        }
        named
    }
}

impl Used {
    #[inline]
    pub(crate) fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.slot_seconds += more.slot_seconds;
    }
}
