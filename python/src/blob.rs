//! Bytes that are sent to each worker once.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

/// A copy of some buffers, one after another.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Blob {
    pub(crate) blob: spadger::Blob,
    /// What calls know it by. The same content has the same name.
    #[pyo3(get)]
    pub(crate) name: String,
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
        let name = blob.hash()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { blob: if is_temporary { blob.temporary() } else { blob }, name })
    }
}
