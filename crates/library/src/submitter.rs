//! Turning a job's tasks into requests to the client, at once or when the results that they wait for have come.

use std::ops::RangeInclusive;
use std::sync::Arc;

use spadger_client::{Spec, Terms};
use spadger_jobs::Capacity;
use spadger_wire::Work;

use crate::connection::ClientCore;
use crate::exchange::{JobRequest, Submission, input_bytes_of};
use crate::live::LiveSender;
use crate::mailbox::Mailbox;
use crate::promise::Broken;
use crate::task::{Extras, ResultUse, TermsKey};
use crate::{Job, Outcome, Promise, Status, Task};

#[derive(Debug)]
pub(crate) struct Submitter {
    pub(crate) connection: Arc<ClientCore>,
    pub(crate) mailbox: Arc<Mailbox>,
    job: Job,
    terms: Result<Arc<Terms>, String>,
}

/// The terms of the last task that had its own, so that those of a run of such tasks are made once.
pub(crate) type LatestTerms = Option<(TermsKey, Arc<Terms>)>;

/// Tasks that are handed to the client together.
#[derive(Default)]
pub(crate) struct Consignment {
    /// The bytes of their inputs.
    pub(crate) bytes: usize,
    /// The latest run of tasks that have their job's terms.
    plain: Vec<Spec>,
    /// What came before that run.
    submissions: Vec<Submission>,
    refused: Vec<Outcome>,
    held: Vec<(u64, Task)>,
}

impl Consignment {
    pub(crate) fn with_capacity(tasks: usize) -> Self {
        Self { plain: Vec::with_capacity(tasks), ..Self::default() }
    }
}

impl Submitter {
    pub(crate) fn new(
        connection: Arc<ClientCore>,
        job: Job,
        most_tasks: Option<u32>,
        live: Option<LiveSender>,
    ) -> Self {
        let terms = connection.terms(&job, &Extras::default()).map(Arc::new);
        Self { connection, mailbox: Arc::new(Mailbox::new(&job, most_tasks, live)), job, terms }
    }

    /// Adds the task with this index to `consignment`.
    #[inline]
    pub(crate) fn pack(
        &self,
        index: u64,
        mut task: Task,
        latest: &mut LatestTerms,
        consignment: &mut Consignment,
    ) {
        if let Some(extras) = &mut task.extras {
            if let Some(resolver) = extras.resolver.take() {
                resolver.note_client(&self.connection.wishes);
                self.mailbox.lock().resolvers.insert(index, (resolver, extras.is_intermediate));
            }
            if !extras.awaited.is_empty() {
                return consignment.held.push((index, task));
            }
        }
        task.prepare_blobs();
        if let Err(cause) = self.try_to_pack(index, task, latest, consignment) {
            consignment.refused.push(Outcome::unsent(index, Status::Failed, Some(cause)));
        }
    }

    #[inline]
    fn try_to_pack(
        &self,
        tag: u64,
        task: Task,
        latest: &mut LatestTerms,
        consignment: &mut Consignment,
    ) -> Result<(), String> {
        self.terms.as_ref()?;
        let own = match task.extras.as_ref().filter(|extras| extras.changes_terms()) {
            None => None,
            Some(extras) => Some(Submission {
                terms: self.own_terms(extras, latest)?,
                tasks: Vec::with_capacity(1),
                blobs: extras.blobs().cloned().collect(),
                has_own_needs: extras.has_own_needs(),
            }),
        };
        let payload = self.job.payload(task, tag)?;
        consignment.bytes += payload.len();
        let spec = Spec { tag, work: Work::Real { retries: 0 }, payload };
        let Some(mut own) = own else {
            consignment.plain.push(spec);
            return Ok(());
        };
        consignment.bytes += input_bytes_of(&own.blobs);
        own.tasks.push(spec);
        consignment.submissions.extend(self.plain(std::mem::take(&mut consignment.plain)));
        consignment.submissions.push(own);
        Ok(())
    }

    /// Hands over a consignment, of which so many tasks are new to the job.
    pub(crate) fn send(self: &Arc<Self>, consignment: Consignment, new_tasks: usize) {
        let Consignment { bytes, plain, submissions, mut refused, held } = consignment;
        self.mailbox.lock().engine.add(Capacity { tasks: new_tasks, bytes });
        if !refused.is_empty() {
            self.mailbox.deliver(&mut refused, 0);
        }
        for submission in submissions.into_iter().chain(self.plain(plain)) {
            self.request(JobRequest::Submit(submission));
        }
        held.into_iter().for_each(|(index, task)| self.hold(index, task));
        // A cancel that raced with these tasks may have gone ahead of them.
        if self.mailbox.lock().is_cancelled {
            self.cancel(None);
        }
    }

    /// Cancels the task with this index, or all.
    pub(crate) fn cancel(self: &Arc<Self>, index: Option<u64>) {
        let has_held = self.mailbox.lock().has_held;
        let Some(errands) = has_held.then(|| self.connection.errands().ok()).flatten() else {
            return self.request(JobRequest::Cancel(index));
        };
        // On that thread, a task is either still held or has been submitted, and never between.
        let this = Arc::clone(self);
        let _ = errands.send(Box::new(move || {
            let indices: RangeInclusive<u64> = index.map_or(0..=u64::MAX, |index| index..=index);
            let held = this.mailbox.lock().engine.dependencies.remove(indices);
            this.end_unsent(held, Status::Cancelled, None);
            this.request(JobRequest::Cancel(index));
        }));
    }

    fn hold(self: &Arc<Self>, index: u64, mut task: Task) {
        let errands = match self.connection.errands() {
            Ok(errands) => errands,
            Err(cause) => return self.end_unsent(vec![(index, task)], Status::Failed, Some(cause)),
        };
        let mut promises = Vec::new();
        for (promise, result_use) in task.extras.iter_mut().flat_map(|extras| &mut extras.awaited) {
            if !matches!(result_use, ResultUse::None) {
                *promise = promise.for_client(&self.connection.wishes);
            }
            promises.push(promise.clone());
        }
        let mut state = self.mailbox.lock();
        state.has_held = true;
        state.engine.dependencies.hold(index, task, promises.iter().map(Promise::id));
        drop(state);
        for promise in promises {
            let (this, errands) = (Arc::downgrade(self), errands.clone());
            promise.watch(move |promise| {
                let promise = promise.clone();
                let release =
                    move || this.upgrade().into_iter().for_each(|it| it.release(&promise));
                let _ = errands.send(Box::new(release));
            });
        }
    }

    /// Submits or ends the tasks that have waited for a promise whose task has ended. This blocks.
    fn release(self: &Arc<Self>, promise: &Promise) {
        if let Err(Broken { status, cause }) = promise.result() {
            let failed = self.mailbox.lock().engine.dependencies.fail(promise.id());
            return self.end_unsent(failed, *status, Some(cause.clone()));
        }
        let ready = self.mailbox.lock().engine.dependencies.succeed(promise.id());
        let (mut consignment, mut latest) = (Consignment::default(), None);
        for (index, mut task) in ready {
            let task = task.take_results().map_or_else(Task::failed, |()| task);
            self.pack(index, task, &mut latest, &mut consignment);
        }
        self.send(consignment, 0);
    }

    fn end_unsent(&self, tasks: Vec<(u64, Task)>, status: Status, cause: Option<String>) {
        let end = |(index, _)| Outcome::unsent(index, status, cause.clone());
        self.mailbox.deliver(&mut tasks.into_iter().map(end).collect(), 0);
    }

    fn own_terms(&self, extras: &Extras, latest: &mut LatestTerms) -> Result<Arc<Terms>, String> {
        if let Some((key, terms)) = latest
            && extras.has_key(key)
        {
            return Ok(Arc::clone(terms));
        }
        let terms = Arc::new(self.connection.terms(&self.job, extras)?);
        *latest = extras.key().map(|key| (key, Arc::clone(&terms)));
        Ok(terms)
    }

    /// The submission of tasks that have their job's terms, if there are any.
    fn plain(&self, tasks: Vec<Spec>) -> Option<Submission> {
        let terms = self.terms.as_ref().ok().filter(|_| !tasks.is_empty())?;
        Some(Submission {
            terms: Arc::clone(terms),
            tasks,
            blobs: Vec::new(),
            has_own_needs: false,
        })
    }

    fn request(&self, request: JobRequest) {
        self.connection.exchange.request(&self.mailbox, request);
    }
}
