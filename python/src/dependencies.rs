//! The job engine's table of tasks that wait for others, for calls that have futures as arguments.
//!
//! A call cannot wait in the library, as a Rust task does: its futures may be of any executor, and
//! their results have to be pickled again once they have come.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::lock;

type HeldCalls = Vec<Py<PyAny>>;

/// Calls, each under the `id` of its own future. Their inputs are the `id`s of other futures.
#[pyclass(frozen, module = "spadger._native")]
#[derive(Default)]
pub(crate) struct Dependencies(Mutex<spadger_jobs::Dependencies<Py<PyAny>>>);

#[pymethods]
impl Dependencies {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __bool__(&self) -> bool {
        !lock(&self.0).is_empty()
    }

    fn hold(&self, key: u64, call: Py<PyAny>, inputs: Vec<u64>) {
        lock(&self.0).hold(key, call, inputs);
    }

    fn succeed(&self, input: u64) -> HeldCalls {
        without_keys(lock(&self.0).succeed(input))
    }

    fn fail(&self, input: u64) -> HeldCalls {
        without_keys(lock(&self.0).fail(input))
    }

    /// Takes out the call with this key, or all.
    fn remove(&self, key: Option<u64>) -> HeldCalls {
        without_keys(lock(&self.0).remove(key.map_or(0..=u64::MAX, |key| key..=key)))
    }
}

fn without_keys(calls: Vec<(u64, Py<PyAny>)>) -> HeldCalls {
    calls.into_iter().map(|(_, call)| call).collect()
}
