//! Bytes that are sent to each worker once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use spadger_library::internal::BlobExt;
use spadger_wire::{BlobId, limits};

use crate::lock;

static TEMPORARY: Mutex<Temporary> =
    Mutex::new(Temporary { alive: BTreeMap::new(), dropped: VecDeque::new() });

/// A copy of some buffers, one after another.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Blob {
    pub(crate) blob: spadger::Blob,
    /// What calls know it by. The same content has the same name.
    #[pyo3(get)]
    pub(crate) name: String,
    /// Whether workers should not keep it once it has been dropped here.
    is_temporary: bool,
}

struct Temporary {
    /// With how many objects have that content.
    alive: BTreeMap<BlobId, usize>,
    /// The latest that have none left.
    dropped: VecDeque<BlobId>,
}

#[pymethods]
impl Blob {
    #[new]
    #[pyo3(signature = (pieces, is_temporary = false))]
    fn new(py: Python<'_>, pieces: Vec<PyBuffer<u8>>, is_temporary: bool) -> PyResult<Self> {
        let mut bytes = vec![0; pieces.iter().map(|piece| piece.len_bytes()).sum()];
        let mut start = 0;
        for piece in &pieces {
            let end = start + piece.len_bytes();
            piece.copy_to_slice(py, &mut bytes[start..end])?;
            start = end;
        }
        let blob = py.detach(|| spadger::Blob::new(bytes));
        let name = blob.id().hash[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        if is_temporary {
            let mut temporary = lock(&TEMPORARY);
            *temporary.alive.entry(blob.id()).or_default() += 1;
            temporary.dropped.retain(|&id| id != blob.id());
        }
        Ok(Self { blob, name, is_temporary })
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if !self.is_temporary {
            return;
        }
        let (Temporary { alive, dropped }, id) = (&mut *lock(&TEMPORARY), self.blob.id());
        let count = alive.entry(id).or_insert(1);
        *count -= 1;
        if *count == 0 {
            alive.remove(&id);
            if dropped.len() == limits::DROPPED_BLOBS {
                dropped.pop_front();
            }
            dropped.push_back(id);
        }
    }
}

/// The temporary blobs that have been dropped most lately.
pub(crate) fn dropped() -> Vec<BlobId> {
    lock(&TEMPORARY).dropped.iter().copied().collect()
}
