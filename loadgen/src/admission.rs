//! When a generator may send a job: the room of a closed loop, and the backlog of an open one.

use std::collections::VecDeque;

use spadger_core::{Span, Time};

/// A closed loop's room for tasks, and since when each part of it has been free.
#[derive(Debug, Default)]
pub(crate) struct Vacancies(VecDeque<(Time, u64)>);

impl Vacancies {
    #[inline]
    pub(crate) fn add(&mut self, now: Time, tasks: u64) {
        match self.0.back_mut() {
            Some((since, free)) if *since == now => *free += tasks,
            _ => self.0.push_back((now, tasks)),
        }
    }

    /// Since when there has been room for `tasks`, if there is.
    #[inline]
    pub(crate) fn since(&self, tasks: u32) -> Option<Time> {
        let mut room = 0;
        let enough = self.0.iter().find(|(_, free)| {
            room += free;
            room >= u64::from(tasks)
        });
        enough.map(|&(since, _)| since)
    }

    #[inline]
    pub(crate) fn fill(&mut self, tasks: u32) {
        let mut left = u64::from(tasks);
        while let Some((_, free)) = self.0.pop_front_if(|(_, free)| *free <= left) {
            left -= free;
        }
        if let Some((_, free)) = self.0.front_mut() {
            *free -= left;
        }
    }
}

/// Judges whether the backlog is older than `max_wait`.
///
/// Rejecting only once the oldest task is that old would let a much longer queue build up behind it.
/// So this asks how long the queue takes to clear, at the pace of the last `max_wait`.
#[derive(Debug)]
pub(crate) struct BacklogGauge {
    max_wait: Span,
    slots: u64,
    /// Since when more tasks have been outstanding than there are slots.
    queueing_since: Option<Time>,
    /// Readings of how many tasks had ended, the first about `max_wait` old.
    readings: VecDeque<(Time, u64)>,
    ended: u64,
}

impl BacklogGauge {
    pub(crate) fn new(max_wait: Span, slots: u64) -> Self {
        Self { max_wait, slots, queueing_since: None, readings: VecDeque::new(), ended: 0 }
    }

    pub(crate) fn max_wait(&self) -> Span {
        self.max_wait
    }

    pub(crate) fn read(&mut self, now: Time, outstanding: u64, ended: u64) {
        self.ended = ended;
        self.queueing_since =
            (outstanding > self.slots).then(|| self.queueing_since.unwrap_or(now));
        if self.readings.back().is_none_or(|&(at, _)| now - at >= self.max_wait / 8) {
            self.readings.push_back((now, ended));
        }
        while self.readings.get(1).is_some_and(|&(at, _)| now - at >= self.max_wait) {
            self.readings.pop_front();
        }
    }

    /// Whether a job that is `late` already would wait longer than `max_wait` in all.
    #[inline]
    pub(crate) fn rejects(&self, now: Time, late: Span, outstanding: u64) -> bool {
        let (Some(since), Some(&(read_at, ended_then))) =
            (self.queueing_since, self.readings.front())
        else {
            return false;
        };
        let queued = outstanding.saturating_sub(self.slots) as f64;
        let cleared = (self.ended - ended_then) as f64;
        now - since >= self.max_wait
            && queued * (now - read_at).0 as f64 > cleared * (self.max_wait - late).0 as f64
    }
}
