//! What is going to happen, in order: messages in flight, and nodes' timers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use spadger_protocol::{Time, earliest};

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

/// Which nodes need a turn now, and when each of the others does.
#[derive(Debug)]
pub(crate) struct Turns {
    timers: BinaryHeap<Reverse<(Time, u32)>>,
    armed: Vec<Time>,
    ready: VecDeque<u32>,
    is_ready: Vec<bool>,
}

impl Turns {
    pub(crate) fn new(nodes: usize) -> Self {
        Self {
            timers: BinaryHeap::new(),
            armed: vec![Time::NEVER; nodes],
            ready: VecDeque::new(),
            is_ready: vec![false; nodes],
        }
    }

    /// Gives the node a turn at `at` or before. A deadline that moves back costs a spare turn.
    #[inline]
    pub(crate) fn arm(&mut self, node: u32, at: Option<Time>) {
        if let Some(at) = at.filter(|&at| at < self.armed[node as usize]) {
            self.armed[node as usize] = at;
            self.timers.push(Reverse((at, node)));
        }
    }

    #[inline]
    pub(crate) fn wake(&mut self, node: u32) {
        if !std::mem::replace(&mut self.is_ready[node as usize], true) {
            self.ready.push_back(node);
        }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        if self.ready.is_empty() {
            self.timers.peek().map(|&Reverse((at, _))| at)
        } else {
            Some(Time::ZERO)
        }
    }

    /// Wakes the nodes whose timers are due.
    #[inline]
    pub(crate) fn fire(&mut self, now: Time) {
        while let Some(&Reverse((at, node))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            if self.armed[node as usize] == at {
                self.armed[node as usize] = Time::NEVER;
                self.wake(node);
            }
        }
    }

    #[inline]
    pub(crate) fn pop_ready(&mut self) -> Option<u32> {
        self.ready.pop_front().inspect(|&node| self.is_ready[node as usize] = false)
    }
}
