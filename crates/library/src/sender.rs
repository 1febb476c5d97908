//! The end of a job that takes its tasks.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use spadger_jobs::Capacity;

use crate::submitter::{Consignment, LatestTerms, Submitter};
use crate::{Error, Task};

/// Tasks handed over at once. More takes fewer locks; fewer sets the first on their way sooner.
const BATCH: usize = 1024;

/// Adds tasks to a job that [`Client::open`](crate::Client::open) began. Dropping it says that there are no more.
#[derive(Debug)]
pub struct Sender {
    submitter: Arc<Submitter>,
    latest: LatestTerms,
    next_index: u64,
}

impl Sender {
    pub(crate) fn new(submitter: Arc<Submitter>) -> Self {
        Self { submitter, latest: None, next_index: 0 }
    }

    /// Submits a task, and returns its index.
    ///
    /// This waits while the job has [its limit](crate::Job::in_flight) of tasks in flight, so something
    /// else must be taking outcomes meanwhile. If it is dropped while waiting, nothing is sent.
    pub async fn send(&mut self, task: impl Into<Task>) -> Result<u64, Error> {
        let room = poll_fn(|cx| self.poll_room(Some(cx.waker()))).await?;
        self.push(&mut [task.into()].into_iter(), room);
        Ok(self.next_index - 1)
    }

    pub(crate) fn poll_room(&self, waker: Option<&Waker>) -> Poll<Result<Capacity, Error>> {
        let mut state = self.submitter.mailbox.lock();
        if state.engine.is_sealed() {
            drop(state);
            return Poll::Ready(Err(self.submitter.connection.closed()));
        }
        let Some(room) = state.engine.room() else {
            state.sender = waker.cloned();
            return Poll::Pending;
        };
        Poll::Ready(Ok(room))
    }

    /// Submits a batch of `tasks`, as far as there is `room`. Returns whether there may be more.
    #[inline]
    pub(crate) fn push(&mut self, tasks: &mut impl Iterator<Item = Task>, room: Capacity) -> bool {
        let most = room.tasks.min(BATCH);
        let mut consignment = Consignment::with_capacity(tasks.size_hint().0.min(most));
        let (mut count, mut has_more) = (0, true);
        while count < most && consignment.bytes < room.bytes {
            let Some(task) = tasks.next() else {
                has_more = false;
                break;
            };
            self.submitter.pack(self.next_index, task, &mut self.latest, &mut consignment);
            self.next_index += 1;
            count += 1;
        }
        self.submitter.send(consignment, count);
        has_more
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.submitter.mailbox.update(|state| state.engine.seal());
    }
}
