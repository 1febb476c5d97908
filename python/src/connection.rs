//! One executor's client, and the one job that all its calls are in.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use pyo3::exceptions::{PyConnectionError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spadger::{Client, Error, Fleet, Job, Outcome, Outcomes, Sender, Status, Task, Worker};
use spadger_library::internal::{Access, Attached, ClientExt, JobExt, TaskExt, WorkerExt};
use spadger_protocol::{Need, Needs, Profile};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use crate::blob::Blob;
use crate::warnings;

/// How long closing waits for a local fleet's processes to be gone.
const GONE_WITHIN: Duration = Duration::from_secs(5);

/// The process that has started the library's threads. A fork has none of them.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Any thread may send and wake. Only one takes, cancels, asks for workers and closes.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Connection {
    runtime: Runtime,
    sender: Mutex<Option<Sender>>,
    receiver: Mutex<Option<Receiver>>,
    woken: Notify,
    needs: Needs,
}

struct Receiver {
    client: Client,
    outcomes: Outcomes,
}

/// Python's `_settings.Local` and `_settings.Remote`.
#[derive(FromPyObject)]
enum Place {
    Local { slots: u32, interpreter: OsString, command: OsString, resources: Vec<String> },
    Remote { addresses: String, key: Option<PathBuf>, name: String },
}

/// Python's `_settings.Terms`.
#[derive(FromPyObject)]
struct Terms {
    handler: String,
    retries: u8,
    timeout: Option<Duration>,
    priority: i8,
    require: BTreeMap<String, String>,
    /// Each is a key and a value.
    exclude: Vec<(String, String)>,
    prefer: BTreeMap<String, String>,
    /// Each is `NAME=AMOUNT`.
    needs: Vec<String>,
    /// Files and folders here, each with its name in the scratch folder.
    paths: Vec<(PathBuf, PathBuf)>,
    blobs: BTreeMap<String, Py<Blob>>,
}

/// A task's index, its status, its answer or else the cause, its seconds of running, its attempts,
/// and its worker if it raised an exception there.
type Ended = (u64, &'static str, Py<PyBytes>, f64, u32, Option<String>);

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, place: Place, terms: Terms) -> PyResult<Self> {
        if *OWNER.get_or_init(std::process::id) != std::process::id() {
            return Err(PyRuntimeError::new_err(
                "this process is a fork of one that has used Spadger, and so cannot: \
                 start it with multiprocessing's `spawn` or `forkserver` method",
            ));
        }
        warnings::keep();
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let job = py.detach(|| terms.job()).map_err(to_exception)?;
        let needs = job.needs().clone();
        let open = async {
            let client = place.fleet(&terms.handler).await?.connect().await?;
            client.check(&job)?;
            let (sender, outcomes) = client.open(job);
            Ok((sender, Receiver { client, outcomes }))
        };
        let (sender, receiver) = py.detach(|| runtime.block_on(open)).map_err(to_exception)?;
        Ok(Self {
            runtime,
            sender: Mutex::new(Some(sender)),
            receiver: Mutex::new(Some(receiver)),
            woken: Notify::new(),
            needs,
        })
    }

    /// Submits a task, and returns its index. It never waits, and fails if the connection has ended.
    fn send(
        &self,
        input: &[u8],
        blobs: Vec<Py<Blob>>,
        retries: Option<u8>,
        prefetch: bool,
        avoided: Option<String>,
    ) -> PyResult<u64> {
        let mut task = Task::from(input);
        for Blob { name, blob } in blobs.iter().map(Py::get) {
            task = task.attach(name, blob);
        }
        if let Some(retries) = retries {
            task = task.with_retries(retries);
        }
        if let Some(worker) = avoided {
            task = task.avoiding(worker);
        }
        if !prefetch {
            task = task.without_prefetch();
        }
        let mut sender = lock(&self.sender);
        let sender = sender.as_mut().ok_or(Error::Closed).map_err(to_exception)?;
        sender
            .send(task)
            .now_or_never()
            .expect("the job has no limit in flight")
            .map_err(to_exception)
    }

    /// The tasks that have ended. It waits for one, for `wake`, or for `timeout` seconds.
    fn take(&self, py: Python<'_>, timeout: f64) -> PyResult<Vec<Ended>> {
        let outcomes = self.receive(py, async |Receiver { client, outcomes }| {
            let closed = || client.dismissal().map_or(Error::Closed, Error::Dismissed);
            let first = tokio::select! {
                biased;
                outcome = outcomes.next() => outcome.ok_or_else(closed)?,
                () = self.woken.notified() => return Ok(Vec::new()),
                () = tokio::time::sleep(Duration::from_secs_f64(timeout)) => return Ok(Vec::new()),
            };
            let rest = std::iter::from_fn(|| outcomes.next().now_or_never()?);
            Ok([first].into_iter().chain(rest).collect())
        })?;
        Ok(outcomes.iter().map(|outcome| describe(py, outcome)).collect())
    }

    /// Ends the wait in `take`, or else the next one.
    fn wake(&self) {
        self.woken.notify_one();
    }

    /// Stops a task. It still ends as any does.
    fn cancel(&self, index: u64) {
        if let Some(receiver) = &mut *lock(&self.receiver) {
            receiver.outcomes.cancel_task(index);
        }
    }

    /// The name and the handlers of each worker that the fleet has now, and how many of this
    /// executor's calls it can run at once.
    fn workers(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<String>, u64)>> {
        let profiles = self.receive(py, async |receiver| Ok(receiver.client.workers().await))?;
        let describe = |worker: &Profile| {
            (worker.name.clone(), worker.handlers.clone(), worker.most_at_once(&self.needs))
        };
        Ok(profiles.iter().map(|worker| describe(worker)).collect())
    }

    /// Stops the tasks that are left, and any local fleet.
    fn close(&self, py: Python<'_>) {
        let sender = lock(&self.sender).take();
        let Some(receiver) = lock(&self.receiver).take() else { return };
        let close = async {
            receiver.client.close().await;
            let gone = receiver.client.gone();
            drop((sender, receiver));
            let _ = tokio::time::timeout(GONE_WITHIN, gone).await;
        };
        py.detach(|| self.runtime.block_on(close));
    }
}

impl Connection {
    /// Runs `wait` without the GIL.
    fn receive<T: Send>(
        &self,
        py: Python<'_>,
        wait: impl AsyncFnOnce(&mut Receiver) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let result = py.detach(|| {
            let mut receiver = lock(&self.receiver);
            self.runtime.block_on(wait(receiver.as_mut().ok_or(Error::Closed)?))
        });
        result.map_err(to_exception)
    }
}

impl Place {
    async fn fleet(self, handler: &str) -> Result<Fleet, Error> {
        match self {
            Self::Local { slots, interpreter, command, resources } => {
                let python = spadger_runtime::Python { interpreter, command, shares_output: true };
                let worker = Worker::builder().slots(slots).resources(&parse_all(&resources)?);
                Fleet::local([worker.python(handler, python)]).await
            }
            Self::Remote { addresses, key, name } => {
                let fleet = Fleet::at(&addresses).client_name(name);
                Ok(match key {
                    Some(key) => fleet.key_file(key),
                    None => fleet,
                })
            }
        }
    }
}

impl Terms {
    /// Python decides how many tasks are in flight, so the job sets no limit.
    fn job(&self) -> Result<Job, Error> {
        let mut files = Attached::walk(self.paths.clone())
            .and_then(|entries| Attached::files(entries, Access::Shared, u64::MAX))
            .map_err(Error::Invalid)?;
        for (name, blob) in &self.blobs {
            files.add_named(name.clone(), &blob.get().blob);
        }
        let mut job = Job::python(&self.handler, files)
            .with_error_reader(exception_in)
            .in_flight(usize::MAX)
            .without_input_limit()
            .retries(self.retries)
            .priority(self.priority);
        if let Some(timeout) = self.timeout {
            job = job.timeout(timeout);
        }
        for (key, value) in &self.require {
            job = job.require(key, value);
        }
        for (key, value) in &self.exclude {
            job = job.exclude(key, value);
        }
        for (key, value) in &self.prefer {
            job = job.prefer(key, value);
        }
        for need in parse_all::<Need>(&self.needs)? {
            job = job.with_need(need);
        }
        Ok(job)
    }
}

fn parse_all<T: FromStr<Err = String>>(texts: &[String]) -> Result<Vec<T>, Error> {
    let parse =
        |text: &String| text.parse().map_err(|cause| Error::Invalid(format!("{text}: {cause}")));
    texts.iter().map(parse).collect()
}

fn describe(py: Python<'_>, outcome: &Outcome) -> Ended {
    let cause = |status| (status, outcome.to_string().into());
    let (status, bytes) = match outcome.status() {
        Status::Succeeded => match outcome.output().to_bytes() {
            Ok(answer) => ("answered", answer),
            Err(error) => ("lost", format!("its answer cannot be read: {error}").into()),
        },
        Status::TimedOut => cause("timed out"),
        Status::Cancelled => cause("cancelled"),
        Status::Lost => cause("lost"),
        Status::Unplaced => cause("unplaced"),
        _ => cause("failed"),
    };
    let has_raised = status == "answered" && exception_in(&bytes).is_some();
    let worker = outcome.worker().filter(|_| has_raised).map(String::from);
    let bytes = PyBytes::new(py, &bytes).unbind();
    (outcome.index(), status, bytes, outcome.run_time().as_secs_f64(), outcome.attempts(), worker)
}

/// The summary of the exception in an answer, if it has one. `_wire.py` gives the form.
fn exception_in(answer: &[u8]) -> Option<String> {
    let (&length, rest) = answer.split_first()?;
    let summary = rest.get(..length.into()).filter(|summary| !summary.is_empty())?;
    Some(String::from_utf8_lossy(summary).into())
}

fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Io(error) => error.into(),
        Error::Key(_) | Error::Invalid(_) => PyValueError::new_err(error.to_string()),
        _ => PyConnectionError::new_err(error.to_string()),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
