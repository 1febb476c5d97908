//! Reading the input of a map into [records](crate::records).

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::lock;
use crate::records::RecordWriter;

/// One read ends at about this size.
const MOST_BYTES: usize = 256 << 10;

/// The items that have been read. Another thread can take them while the input waits for its next,
/// since that may come only once their calls have been made.
#[pyclass(frozen, module = "spadger._native")]
#[derive(Default)]
pub(crate) struct Items(Mutex<UntakenItems>);

#[derive(Default)]
struct UntakenItems {
    count: usize,
    records: Vec<u8>,
}

#[pymethods]
impl Items {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Reads up to `most` more, and returns whether the input has ended. An item for which `dumps`
    /// gives `None` is left out, and ends the read.
    fn read(
        &self,
        mut input: Bound<'_, PyIterator>,
        most: usize,
        dumps: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let mut writer = RecordWriter::default();
        for _ in 0..most {
            let Some(item) = input.next() else { return Ok(true) };
            if !writer.make(&item?, dumps)? {
                break;
            }
            let mut untaken = lock(&self.0);
            writer.append_to(&mut untaken.records);
            untaken.count += 1;
            if untaken.records.len() >= MOST_BYTES {
                break;
            }
        }
        Ok(false)
    }

    /// How many have been read since the last call, and their records.
    fn take(&self) -> (usize, Vec<u8>) {
        let UntakenItems { count, records } = std::mem::take(&mut *lock(&self.0));
        (count, records)
    }
}
