//! What users' threads and the client's event loop share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use spadger_client::{Spec, Terms};

use crate::Blob;
use crate::mailbox::Mailbox;

/// What tasks' own blobs count towards a job's input in flight. Those in memory may come to 32 times that: only
/// this process holds them, and even large ones should fill many slots.
pub(crate) fn input_bytes_of(blobs: &[Blob]) -> usize {
    blobs.iter().filter(|blob| blob.is_in_memory()).map(|blob| blob.len() as usize / 32).sum()
}

/// One client's requests, on their way to its event loop.
#[derive(Debug, Default)]
pub(crate) struct Exchange(Mutex<ExchangeState>);

#[derive(Debug, Default)]
pub(crate) struct ExchangeState {
    pub(crate) requests: Vec<(Arc<Mailbox>, JobRequest)>,
    /// Gives the client a turn.
    pub(crate) waker: Option<Waker>,
    pub(crate) closed: bool,
    /// Why the fleet takes no more of the client's tasks, if it does not.
    pub(crate) dismissal: Option<String>,
    /// The workers that the client has found sick, by name, each with the cause.
    pub(crate) sick: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) enum JobRequest {
    Submit(Submission),
    /// The task with this index, or all.
    Cancel(Option<u64>),
}

#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) terms: Arc<Terms>,
    /// Their tags are their indices.
    pub(crate) tasks: Vec<Spec>,
    /// The blobs that each of its tasks lists, beside its job's.
    pub(crate) blobs: Vec<Blob>,
    /// Whether its tasks need more of a worker than their job does.
    pub(crate) has_own_needs: bool,
}

impl Exchange {
    pub(crate) fn lock(&self) -> MutexGuard<'_, ExchangeState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn request(&self, mailbox: &Arc<Mailbox>, request: JobRequest) {
        let mut inbox = self.lock();
        if inbox.closed {
            return mailbox.close();
        }
        if let Some((job, JobRequest::Submit(last))) = inbox.requests.last_mut()
            && let JobRequest::Submit(more) = &request
            && Arc::ptr_eq(job, mailbox)
            && Arc::ptr_eq(&last.terms, &more.terms)
            && last.blobs.iter().map(Blob::source).eq(more.blobs.iter().map(Blob::source))
            && let [task] = &more.tasks[..]
        {
            return last.tasks.push(task.clone());
        }
        inbox.requests.push((Arc::clone(mailbox), request));
        let waker = inbox.waker.clone().filter(|_| inbox.requests.len() == 1);
        drop(inbox);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
