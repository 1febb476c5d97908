//! A long answer that has stayed on its worker.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_client::ValueWish;

use crate::Outcome;
use crate::awaited::Awaited;

/// A task's answer, where its worker keeps it. It is freed once this and its clones are dropped.
#[derive(Clone)]
pub struct Value(Arc<Held>);

struct Held {
    tag: u64,
    len: u64,
    fetched: Arc<Awaited<Outcome>>,
    wishes: Arc<Wishes>,
}

/// The way to one client's event loop. It takes no lock, since a value may be dropped under any.
#[derive(Debug)]
pub(crate) struct Wishes {
    pub(crate) sender: mpsc::Sender<(u64, ValueWish)>,
    pub(crate) waker: Waker,
}

impl Value {
    pub(crate) fn new(
        tag: u64,
        len: u64,
        fetched: Arc<Awaited<Outcome>>,
        wishes: Arc<Wishes>,
    ) -> Self {
        Self(Arc::new(Held { tag, len, fetched, wishes }))
    }

    /// Brings it here, and calls `then` with its task's whole outcome. That may be at once, or on the
    /// client's event loop, so `then` must not block. The outcome is a failure if the value is lost.
    pub fn fetch(&self, then: impl FnOnce(&Outcome) + Send + 'static) {
        let until_then = self.clone();
        self.0.fetched.watch(move |outcome| {
            then(outcome);
            drop(until_then);
        });
        self.0.wish(ValueWish::Fetch);
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.0.len
    }

    /// Its task's whole outcome, if it has been fetched.
    pub fn fetched(&self) -> Option<&Outcome> {
        self.0.fetched.get()
    }

    pub(crate) fn tag(&self) -> u64 {
        self.0.tag
    }

    /// Whether it is a value of the client that has these wishes.
    pub(crate) fn is_of(&self, wishes: &Arc<Wishes>) -> bool {
        Arc::ptr_eq(&self.0.wishes, wishes)
    }
}

impl Held {
    fn wish(&self, wish: ValueWish) {
        if self.wishes.sender.send((self.tag, wish)).is_ok() {
            self.wishes.waker.wake_by_ref();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.wish(ValueWish::Release);
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Value").field("size", &self.size()).finish_non_exhaustive()
    }
}
