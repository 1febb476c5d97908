//! Reading items on a thread of their own, so that slow input never holds outcomes up.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use super::{ItemStream, ReadProgress};
use crate::Item;

/// How far ahead it reads. Further finds the end of more inputs early, and so their totals.
const MAX_BYTES: usize = 8 << 20;

/// Items, as they become available.
#[derive(Debug)]
pub(crate) struct ReadAhead {
    shared: Arc<ReadAheadShared>,
    progress: ReadProgress,
    known_total: Option<u64>,
}

#[derive(Debug, Default)]
struct ReadAheadShared {
    state: Mutex<ReadAheadState>,
    emptied: Condvar,
}

#[derive(Debug, Default)]
struct ReadAheadState {
    items: VecDeque<Item>,
    bytes: usize,
    read: u64,
    end: Option<Result<(), String>>,
    waker: Option<Waker>,
}

impl ReadAhead {
    /// Starts reading `items`, of which there are `known_total` if they have been counted.
    pub(crate) fn start(
        items: ItemStream,
        progress: ReadProgress,
        known_total: Option<u64>,
    ) -> io::Result<Self> {
        let shared = Arc::<ReadAheadShared>::default();
        let reader = Self { shared: Arc::clone(&shared), progress, known_total };
        std::thread::Builder::new().name("input".into()).spawn(move || {
            let end = items.into_iter().try_for_each(|item| item.map(|item| shared.add(item)));
            shared.change(shared.lock(), |state| state.end = Some(end));
        })?;
        Ok(reader)
    }

    /// All that has been read since the last call, or none at the end of the input.
    pub(crate) async fn take(&self) -> Result<VecDeque<Item>, String> {
        poll_fn(|cx| {
            let mut state = self.shared.lock();
            if !state.items.is_empty() {
                state.bytes = 0;
                self.shared.emptied.notify_one();
                return Poll::Ready(Ok(std::mem::take(&mut state.items)));
            }
            state.waker = Some(cx.waker().clone());
            match &state.end {
                None => Poll::Pending,
                Some(Ok(())) => Poll::Ready(Ok(VecDeque::new())),
                Some(Err(cause)) => Poll::Ready(Err(cause.clone())),
            }
        })
        .await
    }

    /// How many items there are, if they were counted beforehand.
    pub(crate) fn known_total(&self) -> Option<u64> {
        self.known_total
    }

    /// How many items there are, as far as can be told by now.
    pub(crate) fn estimated_total(&self) -> Option<u64> {
        let state = self.shared.lock();
        if state.end.is_some() {
            return Some(state.read);
        }
        self.known_total.or_else(|| Some((state.read as f64 / self.progress.share()?) as u64))
    }
}

impl ReadAheadShared {
    fn lock(&self) -> MutexGuard<'_, ReadAheadState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, item: Item) {
        let state = self.emptied.wait_while(self.lock(), |state| state.bytes >= MAX_BYTES);
        self.change(state.unwrap_or_else(PoisonError::into_inner), |state| {
            state.bytes += item.size();
            state.read += 1;
            state.items.push_back(item);
        });
    }

    fn change(
        &self,
        mut state: MutexGuard<'_, ReadAheadState>,
        change: impl FnOnce(&mut ReadAheadState),
    ) {
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
