//! Keeping an event loop awake for as long as its [`Poller`] says.

use std::cell::RefCell;
use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, Waker};

use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_os::polling::Poller;

/// The most CPU time that one look takes. Any more between two looks was another thread's.
const LONGEST_LOOK: Span = Span::micros(5);

thread_local! {
    static POLLING: RefCell<LoopPolling> = RefCell::new(LoopPolling {
        poller: Poller::for_this_process(),
        waker: None,
        last_look: None,
        in_vain: Span::ZERO,
    });
}

struct LoopPolling {
    poller: Poller,
    /// The task that polls, while it does not.
    waker: Option<Waker>,
    /// When it last looked, unless there has been a turn since.
    last_look: Option<Time>,
    in_vain: Span,
}

/// Notes that some node of this loop has had a turn.
#[inline]
pub(crate) fn note_turn(turn: Range<Time>) {
    POLLING.with_borrow_mut(|polling| {
        let now = turn.end;
        polling.poller.note_work(turn);
        polling.last_look = None;
        if let Some(waker) = polling.waker.take_if(|_| polling.poller.is_polling(now)) {
            waker.wake();
        }
    });
}

/// The time that this loop has spent on looks that found nothing.
pub(crate) fn time_in_vain() -> Span {
    POLLING.with_borrow(|polling| polling.in_vain)
}

/// Polls whenever that is called for, and never ends.
///
/// It offers the core after a turn too. So loops that share a core take it turn by turn, where
/// the kernel would leave one waiting for milliseconds.
pub(crate) async fn poll_when_busy() {
    loop {
        poll_fn(|cx| POLLING.with_borrow_mut(|polling| polling.look(cx.waker()))).await;
        // This has tokio look at its sockets without waiting.
        tokio::task::yield_now().await;
    }
}

impl LoopPolling {
    fn look(&mut self, waker: &Waker) -> Poll<()> {
        let now = clock::now();
        if !self.poller.is_polling(now) {
            self.waker = Some(waker.clone());
            return Poll::Pending;
        }
        if let Some(last) = self.last_look.replace(now) {
            self.in_vain += (now - last).min(LONGEST_LOOK);
        }
        self.poller.offer_core(now);
        Poll::Ready(())
    }
}
