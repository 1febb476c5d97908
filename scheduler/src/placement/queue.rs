//! The tasks of one pool, in order of arrival. Those that have come back stand in front.

use std::collections::VecDeque;
use std::sync::Arc;

use spadger_core::Time;
use spadger_wire::{Class, Needs, Profile, Task};

use super::preferences::Preferences;
use crate::batch::{Age, UnboundBatch, discard};

/// How often the oldest task may be passed over for one that prefers the worker that asks, for each
/// worker of the fleet. More keeps more tasks where they prefer; fewer keeps them closer to in order.
const PASSES_PER_WORKER: usize = 8;

#[derive(Debug, Default)]
pub(super) struct TaskQueue {
    /// The first and the last have tasks.
    arrivals: VecDeque<TaskArrival>,
    preferences: Preferences,
    len: usize,
}

/// Tasks that arrived together.
#[derive(Debug)]
pub(super) struct TaskArrival {
    pub(super) class: Class,
    pub(super) age: Age,
    pub(super) origin: TaskOrigin,
    pub(super) tasks: VecDeque<Task>,
    /// The preference that they have stopped waiting for.
    pub(super) preference: Option<Arc<Needs>>,
    /// It rises along the queue.
    place: i64,
    passed_over: usize,
}

/// Where tasks have come from, which decides where they join their queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TaskOrigin {
    /// From their client. They go to the back.
    New,
    /// From being parked, or from a grant that was never sent. They take their old place.
    Returned,
    /// From another cell, at this time. They keep their age.
    Moved(Time),
    /// From a worker that had no room for them. They go to the front.
    HandedBack,
}

impl TaskArrival {
    pub(super) fn new(
        UnboundBatch { class, age, tasks, .. }: UnboundBatch,
        origin: TaskOrigin,
    ) -> Self {
        Self { class, age, origin, tasks: tasks.into(), preference: None, place: 0, passed_over: 0 }
    }
}

impl TaskQueue {
    /// How many tasks it has.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn front(&self) -> Option<&TaskArrival> {
        self.arrivals.front()
    }

    /// When the task at the front arrived.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.front().map(|arrival| arrival.age.since)
    }

    pub(super) fn is_all_handed_back(&self) -> bool {
        self.arrivals.back().is_some_and(|arrival| arrival.origin == TaskOrigin::HandedBack)
    }

    /// How many tasks have waited since `time` or longer.
    pub(super) fn waiting_since(&self, time: Time) -> usize {
        let newer = self.arrivals.iter().rev().take_while(|arrival| arrival.age.since > time);
        self.len - newer.map(|arrival| arrival.tasks.len()).sum::<usize>()
    }

    pub(super) fn push(&mut self, mut arrival: TaskArrival) {
        self.len += arrival.tasks.len();
        let behind = self.arrivals.front().filter(|_| arrival.origin != TaskOrigin::New);
        let is_first = behind.is_some();
        if let Some(first) = behind {
            arrival.place = first.place - 1;
            arrival.age.since = arrival.age.since.min(first.age.since);
        } else {
            arrival.place = self.arrivals.back().map_or(0, |last| last.place + 1);
        }
        if let Some(needs) = &arrival.preference {
            self.preferences.add(arrival.place, needs);
        }
        if is_first {
            self.arrivals.push_front(arrival);
        } else {
            self.arrivals.push_back(arrival);
        }
    }

    pub(super) fn remove(&mut self, unwanted: impl Fn(&Task) -> bool) {
        for arrival in &mut self.arrivals {
            let before = arrival.tasks.len();
            let mut tasks = std::mem::take(&mut arrival.tasks).into();
            discard(&mut tasks, &unwanted);
            arrival.tasks = tasks.into();
            self.len -= before - arrival.tasks.len();
            if arrival.tasks.is_empty()
                && let Some(needs) = arrival.preference.take()
            {
                self.preferences.remove(arrival.place, &needs);
            }
        }
        self.arrivals.retain(|arrival| !arrival.tasks.is_empty());
    }

    /// The index of the arrival that a worker is served from, in a fleet of so many `workers`.
    ///
    /// That is the oldest, unless the oldest would rather be elsewhere and a later one prefers this
    /// worker. The oldest can be passed over only so often.
    #[inline]
    pub(super) fn choose(&mut self, worker: &Profile, workers: usize) -> usize {
        let front = &mut self.arrivals[0];
        if front.preference.is_none() || front.passed_over >= PASSES_PER_WORKER * workers {
            return 0;
        }
        let Some(place) = self.preferences.first(worker) else { return 0 };
        if place != front.place {
            front.passed_over += 1;
        }
        self.arrivals.partition_point(|arrival| arrival.place < place)
    }

    /// Takes up to `most` tasks of one arrival, with their class and their age.
    pub(super) fn take(&mut self, index: usize, most: usize) -> (Class, Age, Vec<Task>) {
        let arrival = &mut self.arrivals[index];
        let (class, age) = (arrival.class.clone(), arrival.age);
        let tasks: Vec<_> = if arrival.tasks.len() > most {
            arrival.tasks.drain(..most).collect()
        } else {
            if let Some(needs) = arrival.preference.take() {
                self.preferences.remove(arrival.place, &needs);
            }
            std::mem::take(&mut arrival.tasks).into()
        };
        // An empty arrival in the middle stays for now, since closing the gap would move the rest.
        while self.arrivals.pop_front_if(|arrival| arrival.tasks.is_empty()).is_some() {}
        while self.arrivals.pop_back_if(|arrival| arrival.tasks.is_empty()).is_some() {}
        self.len -= tasks.len();
        (class, age, tasks)
    }

    /// Takes every arrival, the newest first.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = TaskArrival> + use<> {
        std::mem::take(self).arrivals.into_iter().rev().filter(|arrival| !arrival.tasks.is_empty())
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.len, self.arrivals.iter().map(|arrival| arrival.tasks.len()).sum());
        assert!(self.arrivals.iter().is_sorted_by_key(|arrival| arrival.place));
    }
}
