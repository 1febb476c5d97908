//! The ideal scheduler: one FIFO queue over every slot, with no network.
//!
//! It knows nothing of workers, so it ignores labels, resources, speeds, priorities and shares.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use spadger_core::Span;
use spadger_wire::Work;

use crate::draws::Draws;
use crate::measurement::{latencies, record};
use crate::{BySize, Latencies, Measurement, Pacing, Plan, Shard, Size};

/// Tasks replayed at most, which takes a few seconds. A longer run is compared by its beginning.
const MAX_TASKS: u64 = 100_000_000;

/// How the jobs of a run, or of one of its streams, would have fared.
#[derive(Clone, Debug)]
pub struct Ideal {
    /// The response times of the measured jobs.
    pub response: Latencies,
    /// The same, by the work that the jobs asked for.
    pub by_size: BySize,
    /// Tasks that would have ended in the measured time, if all were replayed.
    pub ended_in_window: Option<u64>,
}

/// When each of some busy things comes free, the earliest first.
type FreeAt = BinaryHeap<Reverse<Span>>;

/// One stream on its way through the queue.
struct Replay<'a> {
    plan: &'a Plan,
    /// Each generator's jobs, and which of them were measured.
    shards: Vec<(Draws, Range<u64>)>,
    /// The shards that have jobs left: when the next is due, how many they have sent, and their place.
    heads: BinaryHeap<Reverse<(Span, u64, usize)>>,
    window: Range<Span>,
    in_flight: FreeAt,
    due: Span,
    response: Latencies,
    by_size: BySize,
    ended_in_window: u64,
}

impl Ideal {
    /// Replays the jobs that each stream's generators took from its plan.
    pub fn replay(streams: &[(&Plan, &Measurement)], slots: u64) -> Vec<Self> {
        let instant = |plan: &Plan| {
            !matches!(plan.pacing, Pacing::Trace(_)) && plan.shape.task.mean() == Span::ZERO
        };
        if streams.iter().all(|(plan, _)| instant(plan)) {
            return streams.iter().map(|(_, measurement)| Self::instant(measurement)).collect();
        }
        let mut replays: Vec<_> =
            streams.iter().map(|(plan, measurement)| Replay::new(plan, measurement)).collect();
        let (mut busy, mut tasks) = (FreeAt::new(), 0);
        while tasks < MAX_TASKS
            && let Some((_, shard, replay)) = replays
                .iter_mut()
                .filter_map(|replay| replay.next().map(|shard| (replay.due, shard, replay)))
                .min_by_key(|&(due, ..)| due)
        {
            tasks += replay.run(shard, &mut busy, slots);
        }
        let ideal = |replay: Replay<'_>| Self {
            response: replay.response,
            by_size: replay.by_size,
            ended_in_window: (tasks < MAX_TASKS).then_some(replay.ended_in_window),
        };
        replays.into_iter().map(ideal).collect()
    }

    fn instant(measurement: &Measurement) -> Self {
        let mut response = latencies();
        let jobs = measurement.jobs.iter().map(|measured| measured.end - measured.start).sum();
        response.record_n(0, jobs).expect("zero is in range");
        let ended_in_window = Some(measurement.tasks.submitted);
        Self { response, by_size: BySize::default(), ended_in_window }
    }

    /// Two streams' figures together.
    #[must_use]
    pub fn merge(mut self, other: Self) -> Self {
        let ended_in_window = self.ended_in_window.zip(other.ended_in_window).map(|(a, b)| a + b);
        self.by_size.merge(other.by_size);
        Self { response: self.response + other.response, by_size: self.by_size, ended_in_window }
    }
}

impl<'a> Replay<'a> {
    fn new(plan: &'a Plan, measurement: &Measurement) -> Self {
        let of = measurement.jobs.len();
        let shards = (0..of)
            .map(|index| Draws::new(plan, Shard { index, of }))
            .zip(measurement.jobs.clone());
        let (shards, window) = (shards.collect(), plan.warmup..plan.warmup + measurement.window);
        let mut replay = Self {
            plan,
            shards,
            heads: BinaryHeap::new(),
            window,
            in_flight: FreeAt::new(),
            due: Span::ZERO,
            response: latencies(),
            by_size: BySize::default(),
            ended_in_window: 0,
        };
        (0..of).for_each(|shard| replay.queue(shard));
        replay
    }

    /// Has a shard's next job wait for its turn, if it has any.
    #[inline]
    fn queue(&mut self, shard: usize) {
        let (draws, jobs) = &self.shards[shard];
        if let Some(head) = draws.peek().filter(|_| draws.taken() < jobs.end) {
            self.heads.push(Reverse((head.due, draws.taken(), shard)));
        }
    }

    /// The shard that has the next job. That job is due at `self.due`.
    #[inline]
    fn next(&mut self) -> Option<usize> {
        let &Reverse((.., shard)) = self.heads.peek()?;
        let head = self.shards[shard].0.peek()?;
        self.due = self.due.max(head.due);
        if let Pacing::Closed { in_flight: most } = self.plan.pacing {
            while self.in_flight.len() as u64 + u64::from(head.width) > most
                && let Some(Reverse(end)) = self.in_flight.pop()
            {
                self.due = self.due.max(end);
            }
        }
        Some(shard)
    }

    /// Runs the shard's next job, and returns how many tasks it had.
    #[inline]
    fn run(&mut self, shard: usize, busy: &mut FreeAt, slots: u64) -> u64 {
        let ((draws, jobs), task_slots) =
            (&mut self.shards[shard], self.plan.terms.class.all_slots());
        let (measured, mut last_end, mut tasks) = (draws.taken() >= jobs.start, self.due, 0);
        let mut asked = Span::ZERO;
        draws.take(|work| {
            asked += work.length();
            let end = occupy(busy, slots, self.due, work, task_slots);
            if let Pacing::Closed { .. } = self.plan.pacing {
                self.in_flight.push(Reverse(end));
            }
            last_end = last_end.max(end);
            self.ended_in_window += u64::from(self.window.contains(&end));
            tasks += 1;
        });
        if measured {
            record(&mut self.response, last_end - self.due, 1);
            self.by_size.record(Size::of(asked * task_slots.into()), last_end - self.due, 1);
        }
        self.heads.pop();
        self.queue(shard);
        tasks
    }
}

/// Runs a task in the first `task_slots` slots to come free, and returns when it ends.
#[inline]
fn occupy(busy: &mut FreeAt, slots: u64, due: Span, work: Work, task_slots: u32) -> Span {
    let length = work.length();
    let mut start = due;
    while let Some(&Reverse(first)) = busy.peek()
        && (first <= due || busy.len() as u64 + u64::from(task_slots) > slots)
    {
        start = start.max(first);
        busy.pop();
    }
    busy.extend(std::iter::repeat_n(Reverse(start + length), task_slots as usize));
    start + length
}
