//! The end of a job that gives its outcomes.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::Outcome;
use crate::submitter::Submitter;

/// Submits more of a job's tasks, as far as there is room. It returns false once all have gone.
pub(crate) type Feed = Box<dyn FnMut() -> bool + Send>;

/// A job's outcomes, one for each task. Dropping this cancels the tasks that have not ended.
///
/// It is also a [`Stream`].
#[must_use = "dropping it cancels the job"]
pub struct Outcomes {
    submitter: Arc<Submitter>,
    feed: Option<Feed>,
    /// What can be given out without a look at the mailbox.
    ready: VecDeque<Outcome>,
    taken: u64,
}

/// Cancels a job from elsewhere than where its [`Outcomes`] are taken, such as a signal's handler.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<Submitter>);

impl Canceller {
    /// Does as [`Outcomes::cancel`] does.
    pub fn cancel(&self) {
        self.0.mailbox.mark_cancelled();
        self.0.cancel(None);
    }
}

impl Outcomes {
    pub(crate) fn new(submitter: Arc<Submitter>) -> Self {
        Self { submitter, feed: None, ready: VecDeque::new(), taken: 0 }
    }

    pub(crate) fn fed_by(mut self, feed: Feed) -> Self {
        self.feed = Some(feed);
        self.feed.take_if(|feed| !feed());
        self
    }

    /// The next outcome, or `None` once every task has had its own or the client is closed.
    ///
    /// Nothing is lost if this is dropped while waiting.
    pub async fn next(&mut self) -> Option<Outcome> {
        poll_fn(|cx| self.poll(cx)).await
    }

    /// Cancels every task, and submits no more. Those that were submitted still get an outcome.
    pub fn cancel(&mut self) {
        self.feed = None;
        self.canceller().cancel();
    }

    /// A way to cancel the job from another task or thread.
    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::clone(&self.submitter))
    }

    /// Cancels one task, if it has been submitted and has not ended.
    pub fn cancel_task(&mut self, index: u64) {
        if index < self.submitter.mailbox.lock().engine.added() {
            self.submitter.cancel(Some(index));
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Outcome>> {
        if self.ready.is_empty() && !std::task::ready!(self.refill(cx)) {
            return Poll::Ready(None);
        }
        self.taken += 1;
        let outcome = self.ready.pop_front();
        // A feed looks for room only between batches.
        if self.feed.is_none() || self.ready.is_empty() {
            self.make_room();
        }
        Poll::Ready(outcome)
    }

    fn make_room(&mut self) {
        let mut state = self.submitter.mailbox.lock();
        state.engine.set_taken(self.taken);
        let sender = state.sender.take();
        drop(state);
        if let Some(sender) = sender {
            sender.wake();
        }
    }

    /// Takes what is in the mailbox. It gives false if nothing more will come.
    fn refill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.feed.take_if(|feed| !feed());
        let mut state = self.submitter.mailbox.lock();
        while !state.unfetched.is_empty() {
            let unfetched = std::mem::take(&mut state.unfetched);
            drop(state);
            self.submitter.mailbox.fetch(unfetched);
            state = self.submitter.mailbox.lock();
        }
        let mut ready = Vec::from(std::mem::take(&mut self.ready));
        state.engine.give(&mut ready);
        self.ready = ready.into();
        if !self.ready.is_empty() {
            return Poll::Ready(true);
        }
        if state.is_closed || state.engine.is_over() {
            return Poll::Ready(false);
        }
        state.receiver = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Stream for Outcomes {
    type Item = Outcome;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outcome>> {
        self.get_mut().poll(cx)
    }
}

impl Drop for Outcomes {
    fn drop(&mut self) {
        self.make_room();
        let mut state = self.submitter.mailbox.lock();
        state.is_abandoned = true;
        state.unfetched.clear();
        let is_over = state.engine.is_over();
        drop(state);
        if !is_over {
            self.cancel();
        }
    }
}

impl fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes").field("taken", &self.taken).finish_non_exhaustive()
    }
}
