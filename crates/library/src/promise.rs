//! A task's result to come, for other tasks to wait for.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{Blob, Outcome, Output, Status};

/// How the error starts of a task that did not run for want of another's result.
const NOT_RUN: &str = "a task that it waits for did not succeed: ";

/// Stands for the result of a task, which [`Task::promise`](crate::Task::promise) has named.
///
/// Other tasks, of any job, can run [after](crate::Task::after) it, [attach](crate::Task::attach_result)
/// its output, or take that as their input with `into`. They hold no slot while they wait. If it does
/// not succeed they do not run: they fail, or are cancelled if it was. The output is kept for as long
/// as the promise or any such task is.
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

type Watcher = Box<dyn FnOnce(&Promise) + Send>;

struct Pledge {
    id: u64,
    result: OnceLock<Result<Output, Broken>>,
    blob: OnceLock<Result<Blob, String>>,
    watchers: Mutex<Vec<Watcher>>,
}

impl Promise {
    /// What tells it from every other promise of this process.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Calls `watcher`, which must not block, once the task has ended. That may be at once.
    pub(crate) fn watch(&self, watcher: impl FnOnce(&Self) + Send + 'static) {
        let mut watchers = self.watchers();
        if self.0.result.get().is_none() {
            return watchers.push(Box::new(watcher));
        }
        drop(watchers);
        watcher(self);
    }

    /// The task's output, or why there is none. The task has ended.
    pub(crate) fn result(&self) -> Result<&Output, &Broken> {
        self.0.result.get().expect("its task has ended").as_ref()
    }

    /// The output of a task that has succeeded, as a blob. This blocks the first time.
    pub(crate) fn blob(&self) -> Result<Blob, String> {
        let make = || {
            let output = self.result().expect("its task has succeeded");
            let blob = Blob::of_output(output).map(Blob::temporary);
            blob.map_err(|cause| format!("cannot read the result that it takes: {cause}"))
        };
        self.0.blob.get_or_init(make).clone()
    }

    /// Only the first result counts.
    fn resolve(&self, result: Result<Output, Broken>) {
        let _ = self.0.result.set(result);
        let watchers = std::mem::take(&mut *self.watchers());
        watchers.into_iter().for_each(|watcher| watcher(self));
    }

    fn watchers(&self) -> MutexGuard<'_, Vec<Watcher>> {
        self.0.watchers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Resolver {
    pub(crate) fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Promise(Arc::new(Pledge {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            result: OnceLock::new(),
            blob: OnceLock::new(),
            watchers: Mutex::default(),
        })))
    }

    pub(crate) fn promise(&self) -> Promise {
        self.0.clone()
    }

    pub(crate) fn resolve(&self, outcome: &Outcome) {
        let status = match outcome.status() {
            Status::Succeeded => return self.0.resolve(Ok(outcome.output().clone())),
            Status::Cancelled => Status::Cancelled,
            _ => Status::Failed,
        };
        // Down a chain, each task names the first cause.
        let cause = format!("{NOT_RUN}{}", outcome.to_string().trim_start_matches(NOT_RUN));
        self.0.resolve(Err(Broken { status, cause }));
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        if self.0.0.result.get().is_none() {
            let cause = format!("{NOT_RUN}it was dropped, or its client was closed");
            self.0.resolve(Err(Broken { status: Status::Cancelled, cause }));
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
