//! Files that processes on one machine map, in place of sending each other large values.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use spadger_exec::OwnFolder;

use crate::connection::is_fork;

static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A folder for such files. It is removed once this is dropped, or the process has ended.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Folder {
    own: Option<OwnFolder>,
    #[pyo3(get)]
    path: PathBuf,
}

/// A file's bytes, as a buffer that can be written to. What is written stays in this process.
///
/// Python's `mmap` would hold a descriptor, and a program may have thousands of results.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Mapping(MmapRaw);

#[pymethods]
impl Folder {
    #[new]
    fn new(py: Python<'_>) -> io::Result<Self> {
        let own = OwnFolder::default();
        Ok(Self { path: py.detach(|| own.path())?, own: Some(own) })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if is_fork() {
            std::mem::forget(self.own.take());
        }
    }
}

/// Reading 16 MB in place of mapping them would take five times as long.
#[allow(unsafe_code)]
#[pymethods]
impl Mapping {
    #[new]
    fn new(path: PathBuf) -> io::Result<Self> {
        // SAFETY: this package maps only files that are whole, and that nothing writes to again. Rust
        // makes no reference to the bytes, but in `is_same_as`.
        let map = unsafe { MmapOptions::new().map_copy(&File::open(path)?) }?;
        MAPPED_BYTES.fetch_add(map.len(), Ordering::Relaxed);
        Ok(Self(map.into()))
    }

    /// The bytes of all that are alive.
    #[staticmethod]
    fn total() -> usize {
        MAPPED_BYTES.load(Ordering::Relaxed)
    }

    /// Whether `other` has just these bytes.
    fn is_same_as(&self, other: PyBuffer<u8>) -> bool {
        let len = self.0.len();
        // SAFETY: both have `len` bytes, and stay in place for as long as they are borrowed.
        other.is_c_contiguous()
            && other.len_bytes() == len
            && unsafe { libc::memcmp(self.0.as_ptr().cast(), other.buf_ptr(), len) } == 0
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let map = &this.get().0;
        let (start, len) = (map.as_mut_ptr().cast(), map.len() as ffi::Py_ssize_t);
        // SAFETY: Python gives a view to fill in. That takes a reference to `this`, which keeps the map.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// As `bytes(buffer)`, but in huge pages, as NumPy's arrays are. For 32 MB that takes 3 ms
/// in place of 10, if the kernel has such pages at hand.
#[allow(unsafe_code)]
#[pyfunction]
pub(crate) fn copy_to_bytes(py: Python<'_>, buffer: PyBuffer<u8>) -> PyResult<Bound<'_, PyAny>> {
    const HUGE_PAGE: usize = 2 << 20;
    if !buffer.is_c_contiguous() {
        return Err(PyBufferError::new_err("the buffer is not contiguous"));
    }
    let len = buffer.len_bytes();
    // SAFETY: the new object has room for `len` bytes, which are all written before anything else can
    // see it. The advice is for whole pages within it, and changes no content.
    unsafe {
        let bytes = ffi::PyBytes_FromStringAndSize(std::ptr::null(), len as ffi::Py_ssize_t);
        let bytes = Bound::from_owned_ptr_or_err(py, bytes)?;
        let start = ffi::PyBytes_AsString(bytes.as_ptr());
        let skipped = start.align_offset(HUGE_PAGE).min(len);
        let whole = (len - skipped) / HUGE_PAGE * HUGE_PAGE;
        libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE);
        std::ptr::copy_nonoverlapping(buffer.buf_ptr().cast(), start, len);
        Ok(bytes)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPPED_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
