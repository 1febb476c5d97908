//! How calls have ended, as Python is told.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::mpsc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyString};
use spadger::{Outcome, Output, Status};

/// How an answer starts that has one result and nothing else, and one that is a stowed value. See `_wire.py`.
const PLAIN_ANSWER: &[u8] = b"\0\x01\0\0\0\0\0\0\0\0\0";
const STOWED: &[u8] = b"\0\xfe\xff\xff\xff";

/// A task's index, its status, what goes with that, its seconds of running, and its worker.
///
/// With "returned" goes the result's pickle, with "stowed" a stowed value, with "kept" a [`Value`],
/// with "answered" any other answer, and otherwise the cause.
pub(crate) type EndedTask<'py> =
    (u64, Bound<'py, PyString>, Bound<'py, PyAny>, f64, Option<Py<PyString>>);

/// A result that its worker keeps. It is freed once this is dropped, and the calls that list it have ended.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Value {
    pub(crate) value: spadger::Value,
    /// What calls know it by.
    #[pyo3(get)]
    pub(crate) name: String,
}

/// The names of the workers that have run calls, each made only once.
#[derive(Default)]
pub(crate) struct WorkerNames(BTreeMap<String, Py<PyString>>);

#[pymethods]
impl Value {
    /// Whether `read` can be called.
    #[getter]
    fn is_fetched(&self) -> bool {
        self.value.fetched().is_some()
    }

    /// Fetches it, and waits up to `seconds` for that.
    fn wait(&self, py: Python<'_>, seconds: f64) {
        let (sender, fetched) = mpsc::channel();
        self.value.fetch(move |_| sender.send(()).unwrap_or(()));
        py.detach(move || fetched.recv_timeout(Duration::from_secs_f64(seconds)).unwrap_or(()));
    }

    /// How its call has ended in the end.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<EndedTask<'py>> {
        describe(
            py,
            self.value.fetched().expect("it is read only once fetched"),
            &mut WorkerNames::default(),
        )
    }
}

pub(crate) fn describe<'py>(
    py: Python<'py>,
    outcome: &Outcome,
    names: &mut WorkerNames,
) -> PyResult<EndedTask<'py>> {
    let cause = |status: &str, cause: String| {
        (PyString::new(py, status), PyBytes::new(py, cause.as_bytes()).into_any())
    };
    let (status, data) = match outcome.status() {
        Status::Succeeded if let Some(value) = outcome.value() => {
            let value = Value { value: value.clone(), name: format!("value-{}", outcome.index()) };
            (PyString::new(py, "kept"), Bound::new(py, value)?.into_any())
        }
        Status::Succeeded => read_answer(py, outcome.output())
            .unwrap_or_else(|error| cause("lost", format!("its answer cannot be read: {error}"))),
        Status::TimedOut => cause("timed out", outcome.to_string()),
        Status::Cancelled => cause("cancelled", outcome.to_string()),
        Status::Lost => cause("lost", outcome.to_string()),
        Status::Unplaced => cause("unplaced", outcome.to_string()),
        _ => cause("failed", outcome.to_string()),
    };
    let worker = outcome.worker().map(|name| names.get(py, name));
    Ok((outcome.index(), status, data, outcome.run_time().as_secs_f64(), worker))
}

/// The summary of the exception in an answer, if it has one. `_wire.py` gives the form.
pub(crate) fn exception_in(answer: &[u8]) -> Option<String> {
    let (&length, rest) = answer.split_first()?;
    let summary = rest.get(..length.into()).filter(|summary| !summary.is_empty())?;
    Some(String::from_utf8_lossy(summary).into())
}

fn read_answer<'py>(
    py: Python<'py>,
    answer: &Output,
) -> PyResult<(Bound<'py, PyString>, Bound<'py, PyAny>)> {
    let mut start = [0; STOWED.len()];
    if answer.reader().read_exact(&mut start).is_ok() && start == STOWED {
        // Its arrays are to be writable, where they lie.
        let read = |bytes: &mut [u8]| Ok(py.detach(|| answer.reader().read_exact(bytes))?);
        return Ok((
            PyString::new(py, "stowed"),
            PyByteArray::new_with(py, answer.len() as usize, read)?.into_any(),
        ));
    }
    let answer = answer.to_bytes()?;
    let (status, data) = match answer.strip_prefix(PLAIN_ANSWER) {
        Some(pickled) => (pyo3::intern!(py, "returned"), pickled),
        None => (pyo3::intern!(py, "answered"), &answer[..]),
    };
    Ok((status.clone(), PyBytes::new(py, data).into_any()))
}

impl WorkerNames {
    fn get(&mut self, py: Python<'_>, name: &str) -> Py<PyString> {
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), PyString::new(py, name).unbind());
        }
        self.0[name].clone_ref(py)
    }
}
