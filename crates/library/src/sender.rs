//! The end of a job that takes its tasks.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use spadger_client::{Spec, Terms};
use spadger_wire::Work;

use crate::exchange::{Mailbox, Request, Submission, input_bytes_of};
use crate::task::{Extras, TermsKey};
use crate::{Client, Error, Job, Outcome, Status, Task};

/// Tasks handed over at once. More takes fewer locks; fewer sets the first on their way sooner.
const BATCH: usize = 1024;

/// Adds tasks to a job that [`Client::open`] began. Dropping it says that there are no more.
#[derive(Debug)]
pub struct Sender {
    client: Client,
    mailbox: Arc<Mailbox>,
    job: Job,
    terms: Result<Arc<Terms>, String>,
    /// The terms of the last task that had its own. Those of a run of such tasks are made once.
    latest: Option<(TermsKey, Arc<Terms>)>,
    sent: u64,
}

/// How much more a job may have in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credit {
    tasks: usize,
    bytes: usize,
}

impl Sender {
    pub(crate) fn new(client: Client, mailbox: Arc<Mailbox>, job: Job) -> Self {
        let terms = client.terms(&job, &Default::default()).map(Arc::new);
        Self { client, mailbox, job, terms, latest: None, sent: 0 }
    }

    /// Submits a task, and returns its index.
    ///
    /// This waits while the job has [its limit](Job::in_flight) of tasks in flight, so something
    /// else must be taking outcomes meanwhile. If it is dropped while waiting, nothing is sent.
    pub async fn send(&mut self, task: impl Into<Task>) -> Result<u64, Error> {
        let credit = poll_fn(|cx| self.poll_credit(Some(cx.waker()))).await?;
        self.push(&mut [task.into()].into_iter(), credit);
        Ok(self.sent - 1)
    }

    pub(crate) fn poll_credit(&self, waker: Option<&Waker>) -> Poll<Result<Credit, Error>> {
        let mut state = self.mailbox.lock();
        let tasks = self.job.in_flight - (self.sent - state.taken) as usize;
        let bytes = self.job.max_input_bytes.saturating_sub(state.input_bytes);
        if state.sealed {
            drop(state);
            Poll::Ready(Err(self.client.closed()))
        } else if tasks > 0 && bytes > 0 {
            Poll::Ready(Ok(Credit { tasks, bytes }))
        } else {
            state.sender = waker.cloned();
            Poll::Pending
        }
    }

    /// Submits a batch of `tasks`, as far as `credit` goes. Returns whether there may be more.
    #[inline]
    pub(crate) fn push(&mut self, tasks: &mut impl Iterator<Item = Task>, credit: Credit) -> bool {
        let most = credit.tasks.min(BATCH);
        let end = self.sent + most as u64;
        // Tasks with terms of their own cut the job's tasks into several requests.
        let mut requests = Vec::new();
        let mut batch = Vec::with_capacity(tasks.size_hint().0.min(most));
        let mut refused = Vec::new();
        let mut bytes = 0;
        let mut more = true;
        while self.sent < end && bytes < credit.bytes {
            let Some(mut task) = tasks.next() else {
                more = false;
                break;
            };
            task.share_large_input();
            let own_terms = task.extras.as_ref().filter(|extras| extras.changes_terms());
            let own_terms = own_terms.map(|extras| {
                let blobs: Vec<_> = extras.blobs().cloned().collect();
                self.own_terms(extras).map(|terms| (terms, blobs))
            });
            let tag = self.sent;
            self.sent += 1;
            match (self.job.payload(task, tag), &self.terms, own_terms) {
                (Ok(payload), Ok(terms), own_terms @ (None | Some(Ok(_)))) => {
                    bytes += payload.len();
                    let spec = Spec { tag, work: Work::Real { retries: 0 }, payload };
                    if let Some(Ok((own, blobs))) = own_terms {
                        bytes += input_bytes_of(&blobs);
                        requests.push(plain(Arc::clone(terms), std::mem::take(&mut batch)));
                        requests.push(Submission { terms: own, tasks: vec![spec], blobs });
                    } else {
                        batch.push(spec);
                    }
                }
                (Err(ref cause), ..) | (_, &Err(ref cause), _) | (.., Some(Err(ref cause))) => {
                    refused.push(Outcome::unsent(tag, Status::Failed, Some(cause.clone())));
                }
            }
        }
        let rest = self.terms.clone().ok().map(|terms| plain(terms, batch));
        self.commit(requests.into_iter().chain(rest), bytes, refused);
        more
    }

    fn own_terms(&mut self, extras: &Extras) -> Result<Arc<Terms>, String> {
        if let Some((key, terms)) = &self.latest
            && extras.has_key(key)
        {
            return Ok(Arc::clone(terms));
        }
        let terms = Arc::new(self.client.terms(&self.job, extras)?);
        self.latest = extras.key().map(|key| (key, Arc::clone(&terms)));
        Ok(terms)
    }

    fn commit(
        &self,
        batches: impl Iterator<Item = Submission>,
        bytes: usize,
        mut refused: Vec<Outcome>,
    ) {
        let mut state = self.mailbox.lock();
        state.sent = self.sent;
        state.input_bytes += bytes;
        let wake = !refused.is_empty();
        state.ready.append(&mut refused);
        drop(state);
        if wake {
            self.mailbox.update(|_| {});
        }
        for batch in batches.filter(|batch| !batch.tasks.is_empty()) {
            self.client.exchange().request(&self.mailbox, Request::Submit(batch));
        }
        // A cancel that raced with these tasks may have gone ahead of them.
        if self.mailbox.lock().sealed {
            self.client.exchange().request(&self.mailbox, Request::Cancel(None));
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.mailbox.update(|state| state.sealed = true);
    }
}

/// Tasks with no blobs of their own.
fn plain(terms: Arc<Terms>, tasks: Vec<Spec>) -> Submission {
    Submission { terms, tasks, blobs: Vec::new() }
}
