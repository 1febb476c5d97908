//! What is going to happen, in order.

use std::collections::{BTreeMap, VecDeque};

use spadger_core::{Time, earliest};

/// Events by time. Those of one instant come out in the order they went in.
///
/// On a network without jitter, events go in sorted already, and never touch the tree.
#[derive(Debug)]
pub(crate) struct Agenda<T> {
    sorted: VecDeque<(Time, T)>,
    overtaking: BTreeMap<(Time, u64), T>,
    overtakers: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { sorted: VecDeque::new(), overtaking: BTreeMap::new(), overtakers: 0 }
    }
}

impl<T> Agenda<T> {
    #[inline]
    pub(crate) fn push(&mut self, at: Time, event: T) {
        if self.sorted.back().is_none_or(|&(last, _)| last <= at) {
            self.sorted.push_back((at, event));
        } else {
            self.overtakers += 1;
            self.overtaking.insert((at, self.overtakers), event);
        }
    }

    #[inline]
    pub(crate) fn next_time(&self) -> Option<Time> {
        let overtaking = self.overtaking.first_key_value().map(|(&(at, _), _)| at);
        earliest(self.sorted.front().map(|&(at, _)| at), overtaking)
    }

    /// The next event at `now`, which is never past [`Agenda::next_time`].
    #[inline]
    pub(crate) fn pop(&mut self, now: Time) -> Option<T> {
        if let Some((_, event)) = self.sorted.pop_front_if(|(at, _)| *at <= now) {
            return Some(event);
        }
        Some(self.overtaking.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }
}
