//! Reading items on a thread of their own, so that slow input never holds outcomes up.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::{Item, Items};

/// How far ahead it reads. Further finds the end of more inputs early, and so their totals.
const MAX_WEIGHT: usize = 8 << 20;

/// Items, as they become available.
#[derive(Debug)]
pub struct ReadAhead(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    emptied: Condvar,
}

#[derive(Debug, Default)]
struct State {
    items: VecDeque<Item>,
    weight: usize,
    read: u64,
    end: Option<Result<(), String>>,
    waker: Option<Waker>,
}

impl ReadAhead {
    /// Starts reading.
    pub fn start(items: Items) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let reader = Self(Arc::clone(&shared));
        std::thread::Builder::new().name("input".into()).spawn(move || {
            let end = items.into_iter().try_for_each(|item| item.map(|item| shared.add(item)));
            shared.change(shared.lock(), |state| state.end = Some(end));
        })?;
        Ok(reader)
    }

    /// All that has been read since the last call, or none at the end of the input.
    pub async fn take(&self) -> Result<VecDeque<Item>, String> {
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if !state.items.is_empty() {
                state.weight = 0;
                self.0.emptied.notify_one();
                return Poll::Ready(Ok(std::mem::take(&mut state.items)));
            }
            state.waker = Some(cx.waker().clone());
            state
                .end
                .clone()
                .map_or(Poll::Pending, |end| Poll::Ready(end.map(|()| VecDeque::new())))
        })
        .await
    }

    /// How many items have been read, and whether those are all.
    pub fn count(&self) -> (u64, bool) {
        let state = self.0.lock();
        (state.read, state.end.is_some())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, item: Item) {
        let state = self.emptied.wait_while(self.lock(), |state| state.weight >= MAX_WEIGHT);
        self.change(state.unwrap_or_else(PoisonError::into_inner), |state| {
            state.weight += item.weight();
            state.read += 1;
            state.items.push_back(item);
        });
    }

    fn change(&self, mut state: MutexGuard<'_, State>, change: impl FnOnce(&mut State)) {
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}
