//! Nodes' turns and timers.

use std::collections::VecDeque;

use spadger_core::{Span, Time};

/// Which nodes need a turn now, and when each of the others does.
#[derive(Debug)]
pub(crate) struct Turns {
    /// A tournament: the second half holds each node's deadline, and every other place the earlier
    /// of the two below it. Unlike in a heap, a deadline that moves leaves nothing stale behind.
    deadlines: Vec<Time>,
    ready: VecDeque<u32>,
    is_ready: Vec<bool>,
}

impl Turns {
    pub(crate) fn new(nodes: usize) -> Self {
        let deadlines = vec![Time::NEVER; 2 * nodes.next_power_of_two()];
        Self { deadlines, ready: VecDeque::new(), is_ready: vec![false; nodes] }
    }

    /// Sets the node's deadline.
    #[inline]
    pub(crate) fn arm(&mut self, node: u32, at: Option<Time>) {
        let (mut place, mut at) =
            (self.deadlines.len() / 2 + node as usize, at.unwrap_or(Time::NEVER));
        while place > 0 && std::mem::replace(&mut self.deadlines[place], at) != at {
            (place, at) = (place / 2, at.min(self.deadlines[place ^ 1]));
        }
    }

    #[inline]
    pub(crate) fn wake(&mut self, node: u32) {
        if !std::mem::replace(&mut self.is_ready[node as usize], true) {
            self.ready.push_back(node);
        }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        Some(if self.ready.is_empty() { self.deadlines[1] } else { Time::ZERO })
            .filter(|&at| at < Time::NEVER)
    }

    /// Wakes the nodes whose deadlines have come. Each stays due until it is armed again.
    #[inline]
    pub(crate) fn fire(&mut self, now: Time) {
        self.fire_below(1, now.min(Time::NEVER - Span(1)));
    }

    fn fire_below(&mut self, mut place: usize, now: Time) {
        if self.deadlines[place] > now {
            return;
        }
        let leaves = self.deadlines.len() / 2;
        while place < leaves {
            let [left, right] =
                [2 * place, 2 * place + 1].map(|below| self.deadlines[below] <= now);
            if left & right {
                self.fire_below(2 * place, now);
            }
            place = 2 * place + usize::from(right);
        }
        self.wake((place - leaves) as u32);
    }

    #[inline]
    pub(crate) fn pop_ready(&mut self) -> Option<u32> {
        self.ready.pop_front().inspect(|&node| self.is_ready[node as usize] = false)
    }
}
