//! A task's result to come, for other tasks to wait for.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::awaited::Awaited;
use crate::value::Wishes;
use crate::{Blob, Outcome, Output, Status, Value};

/// How the error starts of a task that did not run for want of another's result.
const NOT_RUN: &str = "a task that it waits for did not succeed: ";

/// Stands for the result of a task, which [`Task::promise`](crate::Task::promise) has named.
///
/// Other tasks, of any job, can run [after](crate::Task::after) it, [attach](crate::Task::attach_result)
/// its output, or take that as their input with `into`. They hold no slot while they wait. If it does
/// not succeed they do not run: they fail, or are cancelled if it was. The output is kept for as long
/// as the promise or any such task is.
///
/// A handler's answer of over 1 MiB stays on its worker, and the tasks that take it prefer that worker.
/// It comes to this process only once its job's outcomes are asked for, and never if its task is
/// [intermediate](crate::Task::intermediate).
///
/// ```
/// use spadger::{Blobs, Bytes, Fleet, Job, Task, Worker};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), spadger::Error> {
/// let worker = Worker::builder()
///     .handler("shout", async |input: Bytes| str::from_utf8(&input).map(str::to_uppercase))
///     .handler_with_blobs("join", async |glue: Bytes, parts: Blobs| {
///         let part = |name| parts.get(name).ok_or("a part is missing");
///         Ok::<_, &str>([part("first")?, glue, part("second")?].concat())
///     });
/// let client = Fleet::local([worker]).await?.connect().await?;
///
/// let (mut first, mut second) = (Task::from("hello"), Task::from("world"));
/// let both = Task::from(", ")
///     .attach_result("first", &first.promise())
///     .attach_result("second", &second.promise());
/// let _parts = client.submit(Job::handler("shout"), [first, second]);
/// assert_eq!(client.run(Job::handler("join"), both).await?.into_result()?, "HELLO, WORLD");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Promise(Arc<Pledge>);

/// The task's end of a promise. If it is dropped with no outcome, the promise is broken.
#[derive(Debug)]
pub(crate) struct Resolver(Promise);

/// How the tasks that wait for a broken promise end.
#[derive(Clone, Debug)]
pub(crate) struct Broken {
    pub(crate) status: Status,
    pub(crate) cause: String,
}

/// What a task that has succeeded has made.
#[derive(Clone, Debug)]
pub(crate) enum Made {
    Output(Output),
    Value(Value),
}

struct Pledge {
    id: u64,
    /// Stands for the client of its task, once that has been submitted.
    client: OnceLock<Arc<Wishes>>,
    result: Awaited<Result<Made, Broken>>,
    /// Its output as a blob, which its proxies share.
    blob: Arc<OnceLock<Result<Blob, String>>>,
}

impl Promise {
    /// What tells it from every other promise of this process.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Calls `watcher`, which must not block, once the task has ended. That may be at once.
    pub(crate) fn watch(&self, watcher: impl FnOnce(&Self) + Send + 'static) {
        let this = self.clone();
        self.0.result.watch(move |_| watcher(&this));
    }

    /// What the task has made, or why it has made nothing. The task has ended.
    pub(crate) fn result(&self) -> Result<&Made, &Broken> {
        self.0.result.get().expect("its task has ended").as_ref()
    }

    /// This promise or a *proxy* of it, for the client with these `wishes`. A proxy has another
    /// client's value fetched first.
    pub(crate) fn for_client(&self, wishes: &Arc<Wishes>) -> Self {
        if self.0.client.get().is_some_and(|client| Arc::ptr_eq(client, wishes)) {
            return self.clone();
        }
        let resolver = Resolver::with_blob(Arc::clone(&self.0.blob));
        let (own, wishes) = (resolver.promise(), Arc::clone(wishes));
        self.watch(move |promise| match promise.result() {
            Ok(Made::Value(value)) if !value.is_of(&wishes) => {
                value.fetch(move |it| resolver.resolve(it))
            }
            result => resolver.0.0.result.set(result.cloned().map_err(Broken::clone)),
        });
        own
    }

    /// The output of a task that has succeeded, as a blob. This blocks the first time.
    pub(crate) fn blob(&self) -> Result<Blob, String> {
        let output = match self.result().expect("its task has succeeded") {
            Made::Value(value) => return Ok(Blob::of_value(value)),
            Made::Output(output) => output,
        };
        let make = || {
            let blob = Blob::of_output(output).map(Blob::temporary);
            blob.map_err(|cause| format!("cannot read the result that it takes: {cause}"))
        };
        self.0.blob.get_or_init(make).clone()
    }
}

impl Resolver {
    pub(crate) fn new() -> Self {
        Self::with_blob(Arc::default())
    }

    fn with_blob(blob: Arc<OnceLock<Result<Blob, String>>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Promise(Arc::new(Pledge {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            client: OnceLock::new(),
            result: Awaited::new(),
            blob,
        })))
    }

    pub(crate) fn promise(&self) -> Promise {
        self.0.clone()
    }

    /// Notes that its task has been submitted to the client with these `wishes`.
    pub(crate) fn note_client(&self, wishes: &Arc<Wishes>) {
        self.0.0.client.get_or_init(|| Arc::clone(wishes));
    }

    pub(crate) fn resolve(&self, outcome: &Outcome) {
        let made = || {
            outcome
                .value()
                .cloned()
                .map_or_else(|| Made::Output(outcome.output().clone()), Made::Value)
        };
        let status = match outcome.status() {
            Status::Succeeded => return self.0.0.result.set(Ok(made())),
            Status::Cancelled => Status::Cancelled,
            _ => Status::Failed,
        };
        // Down a chain, each task names the first cause.
        let cause = format!("{NOT_RUN}{}", outcome.to_string().trim_start_matches(NOT_RUN));
        self.0.0.result.set(Err(Broken { status, cause }));
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        if self.0.0.result.get().is_none() {
            let cause = format!("{NOT_RUN}it was dropped, or its client was closed");
            self.0.0.result.set(Err(Broken { status: Status::Cancelled, cause }));
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise")
            .field("has_ended", &self.0.result.get().is_some())
            .finish_non_exhaustive()
    }
}
