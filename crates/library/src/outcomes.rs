//! The end of a job that gives its outcomes.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::exchange::{Mailbox, Request};
use crate::{Client, Outcome};

/// Submits more of a job's tasks, as far as there is room. It returns false once all have gone.
pub(crate) type Feed = Box<dyn FnMut() -> bool + Send>;

/// A job's outcomes, one for each task. Dropping this cancels the tasks that have not ended.
///
/// It is also a [`Stream`].
#[must_use = "dropping it cancels the job"]
pub struct Outcomes {
    client: Client,
    mailbox: Arc<Mailbox>,
    feed: Option<Feed>,
    /// What can be given out without a look at the mailbox.
    ready: VecDeque<Outcome>,
    /// For a job that is in order: the outcomes from the next index on.
    early: Option<VecDeque<Option<Outcome>>>,
    taken: u64,
}

/// Cancels a job from elsewhere than where its [`Outcomes`] are taken, such as a signal's handler.
#[derive(Clone, Debug)]
pub struct Canceller {
    client: Client,
    mailbox: Arc<Mailbox>,
}

impl Canceller {
    /// Does as [`Outcomes::cancel`] does.
    pub fn cancel(&self) {
        self.mailbox.update(|state| state.sealed = true);
        self.client.exchange().request(&self.mailbox, Request::Cancel(None));
    }
}

impl Outcomes {
    pub(crate) fn new(client: Client, mailbox: Arc<Mailbox>, in_order: bool) -> Self {
        let early = in_order.then(VecDeque::new);
        Self { client, mailbox, feed: None, ready: VecDeque::new(), early, taken: 0 }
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
        Canceller { client: self.client.clone(), mailbox: Arc::clone(&self.mailbox) }
    }

    /// Cancels one task, if it has been submitted and has not ended.
    pub fn cancel_task(&mut self, index: u64) {
        if index < self.mailbox.lock().sent {
            self.client.exchange().request(&self.mailbox, Request::Cancel(Some(index)));
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Outcome>> {
        while self.ready.is_empty() {
            if !std::task::ready!(self.refill(cx)) {
                return Poll::Ready(None);
            }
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
        let mut state = self.mailbox.lock();
        state.taken = self.taken;
        let sender = state.sender.take();
        drop(state);
        if let Some(sender) = sender {
            sender.wake();
        }
    }

    /// Takes what is in the mailbox. It gives false if nothing more will come.
    fn refill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.feed.take_if(|feed| !feed());
        let mut state = self.mailbox.lock();
        if state.ready.is_empty() {
            if state.closed || (state.sealed && state.sent == self.taken) {
                return Poll::Ready(false);
            }
            state.receiver = Some(cx.waker().clone());
            return Poll::Pending;
        }
        // The two ends swap buffers, and neither allocates.
        self.ready =
            std::mem::replace(&mut state.ready, std::mem::take(&mut self.ready).into()).into();
        drop(state);

        if let Some(early) = &mut self.early {
            for outcome in self.ready.drain(..) {
                let place = (outcome.index - self.taken) as usize;
                early.resize_with(early.len().max(place + 1), || None);
                early[place] = Some(outcome);
            }
            self.ready.extend(std::iter::from_fn(|| early.pop_front_if(|next| next.is_some())?));
        }
        Poll::Ready(true)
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
        let state = self.mailbox.lock();
        let over = state.sealed && state.sent == self.taken;
        drop(state);
        if !over {
            self.cancel();
        }
    }
}

impl fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes").field("taken", &self.taken).finish_non_exhaustive()
    }
}
