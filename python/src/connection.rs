//! One executor's client, and the one job that all its calls are in.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::future::poll_fn;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use pyo3::exceptions::{PyConnectionError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spadger::{
    Access, Client, Error, Files, Fleet, Job, LiveEvent, LiveOutput, Outcome, Outcomes, Sender,
    Status, Task, Worker, WorkerBuilder, WorkerInfo,
};
use spadger_core::Time;
use spadger_hosts::HostFleet;
use spadger_os::polling::Poller;
use spadger_os::{clock, environment};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use crate::blob::Blob;
use crate::endings::{EndedTask, Value, WorkerNames, describe, exception_in};
use crate::hosts::{Hosts, stop_if_last};
use crate::{lock, warnings};

/// How long closing waits for a local fleet's processes to be gone.
const GONE_WITHIN: Duration = Duration::from_secs(5);

/// The process that has started the library's threads. A fork has none of them.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Any thread may send and wake. Only one takes, cancels, asks for workers and closes.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Connection {
    runtime: Runtime,
    terms: PythonTerms,
    /// Its job, short of the setup.
    job: Job,
    /// This, the sender and the receiver are gone once it is closed.
    client: Mutex<Option<Client>>,
    sender: Mutex<Option<Sender>>,
    receiver: Mutex<Option<Receiver>>,
    /// The hosts that it keeps running, if it has any.
    hosts: Mutex<Option<Arc<HostFleet>>>,
    woken: Arc<Notify>,
    /// The indices of the tasks whose values have been fetched, since the last `take`.
    fetched: Arc<Mutex<Vec<u64>>>,
    names: Mutex<WorkerNames>,
    /// Whether its processes are on this machine. Their results then need no keeping.
    is_local: bool,
}

struct Receiver {
    outcomes: Outcomes,
    notes: LiveOutput,
    /// The names of the workers that may have processes of this executor's.
    used: BTreeSet<String>,
    poller: Poller,
    /// When the last wait ended.
    busy_since: Time,
}

/// Python's `_settings.Local`, `_settings.Remote` and `_settings.Started`.
#[derive(FromPyObject)]
enum PythonPlace {
    Local { slots: u32, command: OsString, resources: Vec<String> },
    Remote { addresses: String, key: Option<PathBuf>, name: String },
    Started { hosts: Py<Hosts>, name: String },
}

/// Python's `_settings.Terms`.
#[derive(FromPyObject)]
struct PythonTerms {
    handler: String,
    retries: u8,
    timeout: Option<Duration>,
    priority: i8,
    slots_per_task: u32,
    require: BTreeMap<String, String>,
    /// Each is a key and a value.
    exclude: Vec<(String, String)>,
    prefer: BTreeMap<String, String>,
    /// Each is `NAME=AMOUNT`.
    needs: Vec<String>,
    /// Files and folders here, each with its name in the scratch folder.
    paths: Vec<(PathBuf, PathBuf)>,
}

#[derive(FromPyObject)]
enum Attached {
    Blob(Py<Blob>),
    Value(Py<Value>),
}

/// A task's index, and a note from its process.
type Note = (u64, Py<PyBytes>);

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, place: PythonPlace, terms: PythonTerms) -> PyResult<Self> {
        refuse_fork()?;
        warnings::keep();
        environment::freeze();
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let job = py.detach(|| terms.job(&BTreeMap::new())).map_err(to_exception)?;
        let hosts = match &place {
            PythonPlace::Started { hosts, .. } => hosts.get().fleet().ok(),
            _ => None,
        };
        let is_local = matches!(place, PythonPlace::Local { .. });
        let connect = async {
            let client = place.fleet(&terms.handler).await?.connect().await?;
            client.check(&job).map(|()| client)
        };
        let client = py.detach(|| runtime.block_on(connect)).map_err(to_exception)?;
        Ok(Self {
            runtime,
            terms,
            job,
            client: Mutex::new(Some(client)),
            sender: Mutex::default(),
            receiver: Mutex::default(),
            hosts: Mutex::new(hosts),
            woken: Arc::default(),
            fetched: Arc::default(),
            names: Mutex::default(),
            is_local,
        })
    }

    /// Opens the job, whose processes start with `files` and with the environment as it is now.
    fn open(&self, py: Python<'_>, files: BTreeMap<String, Py<Blob>>) -> PyResult<()> {
        refuse_fork()?;
        environment::freeze();
        let open = || {
            let (client, mut job) = (self.client()?, self.terms.job(&files)?);
            if let Some(patience) = lock(&self.hosts).as_ref().and_then(|hosts| hosts.patience()) {
                job = job.wait_for_worker(patience);
            }
            if !self.is_local {
                job = job.keep_answers();
            }
            client.check(&job).map(|()| client.open_live(job, true))
        };
        let (sender, outcomes, notes) = py.detach(open).map_err(to_exception)?;
        *lock(&self.sender) = Some(sender);
        *lock(&self.receiver) = Some(Receiver {
            outcomes,
            notes,
            used: BTreeSet::new(),
            poller: Poller::for_this_process(),
            busy_since: clock::now(),
        });
        Ok(())
    }

    /// Submits a task, and returns its index. It never waits, and fails if the connection has ended.
    ///
    /// With `is_bound` it runs only on `worker`, and otherwise elsewhere if it can.
    fn send(
        &self,
        input: &[u8],
        blobs: Vec<Attached>,
        retries: Option<u8>,
        prefetch: bool,
        worker: Option<String>,
        is_bound: bool,
    ) -> PyResult<u64> {
        let mut task = Task::from(input);
        for attached in blobs {
            task = match attached {
                Attached::Blob(it) => task.attach(&it.get().name, &it.get().blob),
                Attached::Value(it) => task.attach_value(&it.get().name, &it.get().value),
            };
        }
        if let Some(retries) = retries {
            task = task.retries(retries);
        }
        if let Some(worker) = worker {
            task = if is_bound { bound_to(worker, task) } else { task.avoid(worker) };
        }
        if !prefetch {
            task = task.prefetch(false);
        }
        self.submit(task)
    }

    /// Has a value brought here.
    fn fetch(&self, value: &Value) {
        let (fetched, woken) = (Arc::clone(&self.fetched), Arc::clone(&self.woken));
        value.value.fetch(move |outcome| {
            lock(&fetched).push(outcome.index());
            woken.notify_one();
        });
    }

    /// The notes that have come, the tasks that have ended, and the tasks whose values have been
    /// fetched. It waits for any of them, for `wake`, or for `timeout` seconds.
    fn take<'py>(
        &self,
        py: Python<'py>,
        timeout: f64,
    ) -> PyResult<(Vec<Note>, Vec<EndedTask<'py>>, Vec<u64>)> {
        let take = || {
            let mut receiver = lock(&self.receiver);
            let Receiver { outcomes, notes, used, poller, busy_since } = receiver.as_mut()?;
            poller.note_work(*busy_since..clock::now());
            let keep_looking = poll_fn(|cx| {
                let now = clock::now();
                if poller.is_polling(now) {
                    poller.offer_core(now);
                    cx.waker().wake_by_ref();
                }
                Poll::Pending
            });
            let (mut events, mut ended) = (Vec::new(), Vec::new());
            let wait = async {
                tokio::select! {
                    biased;
                    outcome = outcomes.next() => ended.push(outcome?),
                    Some(event) = notes.next() => events.push(event),
                    () = self.woken.notified() => {}
                    () = tokio::time::sleep(Duration::from_secs_f64(timeout)) => {}
                    () = keep_looking => {}
                }
                Some(())
            };
            self.runtime.block_on(wait)?;
            *busy_since = clock::now();
            ended.extend(std::iter::from_fn(|| outcomes.next().now_or_never()?));
            events.extend(notes.take_ready());
            // Only a farewell succeeds with no answer.
            let calls = ended.iter().filter(|it| {
                it.status() != Status::Succeeded || !it.output().is_empty() || it.value().is_some()
            });
            for worker in calls.filter_map(Outcome::worker) {
                if !used.contains(worker) {
                    used.insert(worker.into());
                }
            }
            Some((events, ended))
        };
        let (events, ended) = py.detach(take).ok_or_else(|| to_exception(self.closed()))?;
        let mut notes = Vec::new();
        for (index, event) in events {
            if let LiveEvent::Printed { stderr, .. } = event
                && !stderr.is_empty()
            {
                notes.push((index, PyBytes::new(py, &stderr.to_bytes()?).unbind()));
            }
        }
        let mut names = lock(&self.names);
        let ended = ended.iter().map(|outcome| describe(py, outcome, &mut names));
        Ok((notes, ended.collect::<PyResult<_>>()?, std::mem::take(&mut lock(&self.fetched))))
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

    /// Has the idle processes exit. It returns the indices of tasks that end once those have.
    fn end_processes(&self) -> PyResult<Vec<u64>> {
        let used = lock(&self.receiver).as_mut().map(|it| std::mem::take(&mut it.used));
        let farewell = Task::from("").retries(0).prefetch(false);
        used.into_iter().flatten().map(|it| self.submit(bound_to(it, farewell.clone()))).collect()
    }

    /// The name and the handlers of each worker that the fleet has now, and how many of this
    /// executor's calls it can run at once.
    fn workers(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<String>, u64)>> {
        let client = self.client().map_err(to_exception)?;
        let workers = py.detach(|| self.runtime.block_on(client.workers()));
        let describe = |worker: &WorkerInfo| {
            (worker.name().into(), worker.handlers().into(), worker.capacity_for(&self.job))
        };
        Ok(workers.iter().map(describe).collect())
    }

    /// The slots that the fleet would add for calls that wait.
    fn promised_slots(&self, py: Python<'_>) -> PyResult<u64> {
        let client = self.client().map_err(to_exception)?;
        Ok(py.detach(|| self.runtime.block_on(client.promised_slots())))
    }

    /// Stops the tasks that are left, and any fleet that is only for them.
    fn close(&self, py: Python<'_>) {
        if is_fork() {
            return;
        }
        let job = (lock(&self.sender).take(), lock(&self.receiver).take());
        let Some(client) = lock(&self.client).take() else { return };
        let close = async {
            client.close().await;
            let gone = client.gone();
            drop((job, client));
            let _ = tokio::time::timeout(GONE_WITHIN, gone).await;
        };
        py.detach(|| {
            self.runtime.block_on(close);
            stop_if_last(lock(&self.hosts).take());
        });
    }
}

impl Connection {
    fn client(&self) -> Result<Client, Error> {
        lock(&self.client).clone().ok_or(Error::Closed)
    }

    /// Why it has ended.
    fn closed(&self) -> Error {
        self.client().ok().and_then(|it| it.dismissal()).map_or(Error::Closed, Error::Dismissed)
    }

    fn submit(&self, task: Task) -> PyResult<u64> {
        let mut sender = lock(&self.sender);
        let sender = sender.as_mut().ok_or(Error::Closed).map_err(to_exception)?;
        let sent = sender.send(task).now_or_never().expect("the job has no limit in flight");
        sent.map_err(to_exception)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // In a fork, ending them would wait for threads that are not there.
        if is_fork() {
            use std::mem::{forget, take};
            forget((take(&mut self.client), take(&mut self.sender), take(&mut self.receiver)));
            forget(take(&mut self.hosts));
        }
    }
}

impl PythonPlace {
    async fn fleet(self, handler: &str) -> Result<Fleet, Error> {
        match self {
            Self::Local { slots, command, resources } => {
                let worker = Worker::builder().slots(slots).client_handler(handler, command);
                Fleet::local([parse_all(worker, &resources, WorkerBuilder::parse_resource)?]).await
            }
            Self::Remote { addresses, key, name } => {
                let fleet = Fleet::at(&addresses).client_name(name);
                Ok(match key {
                    Some(key) => fleet.key_file(key),
                    None => fleet,
                })
            }
            Self::Started { hosts, name } => {
                Ok(Fleet::started(hosts.get().fleet()?.nodes()?).client_name(name))
            }
        }
    }
}

impl PythonTerms {
    /// Python decides how many tasks are in flight, so the job sets no limit.
    fn job(&self, blobs: &BTreeMap<String, Py<Blob>>) -> Result<Job, Error> {
        let mut files = Files::open(self.paths.clone(), Access::Shared)?;
        for (name, blob) in blobs {
            files.attach(name, &blob.get().blob);
        }
        let mut job = Job::client_handler(&self.handler)
            .files(files)
            .errors_in_answers(exception_in)
            .in_flight(usize::MAX)
            .input_in_flight(usize::MAX)
            .give_up_together()
            .retries(self.retries)
            .slots_per_task(self.slots_per_task)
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
        parse_all(job, &self.needs, Job::parse_need)
    }
}

pub(crate) fn is_fork() -> bool {
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

pub(crate) fn refuse_fork() -> PyResult<()> {
    if !is_fork() {
        return Ok(());
    }
    Err(PyRuntimeError::new_err(
        "this process is a fork of one that has used Spadger, and so cannot: \
         start it with multiprocessing's `spawn` or `forkserver` method",
    ))
}

fn bound_to(worker: String, task: Task) -> Task {
    task.require("name", worker).wait_for_worker(Duration::ZERO)
}

/// Adds each of `texts` to `settings`.
fn parse_all<T>(
    settings: T,
    texts: &[String],
    add: fn(T, &str) -> Result<T, Error>,
) -> Result<T, Error> {
    texts.iter().try_fold(settings, |settings, text| {
        add(settings, text).map_err(|cause| Error::Invalid(format!("{text}: {cause}")))
    })
}

pub(crate) fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Io(error) => error.into(),
        Error::Key(_) | Error::Invalid(_) => PyValueError::new_err(error.to_string()),
        _ => PyConnectionError::new_err(error.to_string()),
    }
}
