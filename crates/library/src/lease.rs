//! Which [temporary](crate::Blob::temporary) blobs this process no longer has.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use spadger_wire::{BlobId, limits};

static LEASES: Mutex<Leases> =
    Mutex::new(Leases { alive: BTreeMap::new(), dropped: VecDeque::new() });

/// While any lease on a blob's content lives, workers are not told to drop it.
pub(crate) struct Lease(BlobId);

struct Leases {
    alive: BTreeMap<BlobId, usize>,
    /// The latest blobs that have no lease left.
    dropped: VecDeque<BlobId>,
}

impl Lease {
    pub(crate) fn new(id: BlobId) -> Self {
        let mut leases = lock();
        *leases.alive.entry(id).or_default() += 1;
        leases.dropped.retain(|&other| other != id);
        Self(id)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Leases { alive, dropped } = &mut *lock();
        let count = alive.get_mut(&self.0).expect("each lease is counted");
        *count -= 1;
        if *count == 0 {
            alive.remove(&self.0);
            if dropped.len() == limits::DROPPED_BLOBS {
                dropped.pop_front();
            }
            dropped.push_back(self.0);
        }
    }
}

/// The temporary blobs that were dropped last.
pub(crate) fn dropped() -> Vec<BlobId> {
    lock().dropped.iter().copied().collect()
}

fn lock() -> MutexGuard<'static, Leases> {
    LEASES.lock().unwrap_or_else(PoisonError::into_inner)
}
