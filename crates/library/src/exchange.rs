//! What users' threads and the client's event loop share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use spadger_client::{Spec, Terms};

use crate::job::ErrorReader;
use crate::live::LiveSender;
use crate::{Blob, Outcome};

/// The inputs that one job may have in flight.
pub(crate) const MAX_INPUT_BYTES: usize = 32 << 20;

/// What tasks' own blobs count towards [`MAX_INPUT_BYTES`]. Those in memory may come to 1 GiB: only
/// this process holds them, and even large ones should fill many slots.
pub(crate) fn input_bytes_of(blobs: &[Blob]) -> usize {
    blobs.iter().filter(|blob| blob.is_in_memory()).map(|blob| blob.len() as usize / 32).sum()
}

/// One client's requests, on their way to its event loop.
#[derive(Debug, Default)]
pub(crate) struct Exchange(Mutex<Inbox>);

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    pub(crate) requests: Vec<(Arc<Mailbox>, Request)>,
    /// Gives the client a turn.
    pub(crate) waker: Option<Waker>,
    pub(crate) closed: bool,
    /// Why the fleet takes no more of the client's tasks, if it does not.
    pub(crate) dismissal: Option<String>,
    /// The workers that the client has found sick, by name, each with the cause.
    pub(crate) sick: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) enum Request {
    Submit(Submission),
    /// The task with this index, or all.
    Cancel(Option<u64>),
}

#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) terms: Arc<Terms>,
    /// Their tags are their indices.
    pub(crate) tasks: Vec<Spec>,
    /// Those that each of its tasks lists, beside its job's.
    pub(crate) blobs: Vec<Blob>,
}

/// One job's outcomes, on their way back, and the room that they make.
#[derive(Debug, Default)]
pub(crate) struct Mailbox(Mutex<MailboxState>);

#[derive(Debug, Default)]
pub(crate) struct MailboxState {
    pub(crate) ready: Vec<Outcome>,
    pub(crate) sent: u64,
    /// How many tasks it can come to, if that was known when it began.
    pub(crate) most_tasks: Option<u32>,
    /// What finds the errors in its answers, if they can have any.
    pub(crate) error_reader: Option<ErrorReader>,
    /// Outcomes that the user has taken.
    pub(crate) taken: u64,
    /// The inputs of the tasks that have not ended.
    pub(crate) input_bytes: usize,
    /// No more tasks will be sent.
    pub(crate) sealed: bool,
    /// No more outcomes will come.
    pub(crate) closed: bool,
    /// Where its commands' output goes as it comes, if anywhere.
    pub(crate) live: Option<LiveSender>,
    /// The blobs that all its tasks list.
    pub(crate) blobs: Arc<[Blob]>,
    pub(crate) sender: Option<Waker>,
    pub(crate) receiver: Option<Waker>,
}

impl Exchange {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn request(&self, mailbox: &Arc<Mailbox>, request: Request) {
        let mut inbox = self.lock();
        if inbox.closed {
            return mailbox.close();
        }
        if let Some((job, Request::Submit(last))) = inbox.requests.last_mut()
            && let Request::Submit(more) = &request
            && Arc::ptr_eq(job, mailbox)
            && Arc::ptr_eq(&last.terms, &more.terms)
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

impl MailboxState {
    /// Whether the user can get no further until a task has ended.
    pub(crate) fn is_awaited(&self) -> bool {
        self.receiver.is_some() || (self.sender.is_some() && self.input_bytes >= MAX_INPUT_BYTES)
    }
}

impl Mailbox {
    pub(crate) fn lock(&self) -> MutexGuard<'_, MailboxState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and wakes whichever ends are waiting.
    pub(crate) fn update(&self, change: impl FnOnce(&mut MailboxState)) {
        let mut state = self.lock();
        change(&mut state);
        let wakers = [state.sender.take(), state.receiver.take()];
        drop(state);
        for waker in wakers.into_iter().flatten() {
            waker.wake();
        }
    }

    pub(crate) fn close(&self) {
        self.update(|state| {
            state.sealed = true;
            state.closed = true;
        });
    }
}
