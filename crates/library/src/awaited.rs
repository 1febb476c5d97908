//! Something that comes once, and those who wait for it.

use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

type Watcher<T> = Box<dyn FnOnce(&T) + Send>;

pub(crate) struct Awaited<T> {
    value: OnceLock<T>,
    watchers: Mutex<Vec<Watcher<T>>>,
}

impl<T> Awaited<T> {
    pub(crate) fn new() -> Self {
        Self { value: OnceLock::new(), watchers: Mutex::default() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Calls `watcher`, which must not block, once it has come. That may be at once.
    pub(crate) fn watch(&self, watcher: impl FnOnce(&T) + Send + 'static) {
        let mut watchers = self.watchers();
        let Some(value) = self.get() else { return watchers.push(Box::new(watcher)) };
        drop(watchers);
        watcher(value);
    }

    /// Only the first counts.
    pub(crate) fn set(&self, value: T) {
        let value = self.value.get_or_init(|| value);
        let watchers = std::mem::take(&mut *self.watchers());
        watchers.into_iter().for_each(|watcher| watcher(value));
    }

    fn watchers(&self) -> MutexGuard<'_, Vec<Watcher<T>>> {
        self.watchers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> fmt::Debug for Awaited<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Awaited").field("has_come", &self.get().is_some()).finish()
    }
}
