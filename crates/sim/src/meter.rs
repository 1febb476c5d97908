//! The time that decisions take, and the waste that is measured alike under every policy.

use std::ops::Range;

use spadger_core::{Span, Time};
use spadger_loadgen::{Measurement, Plan, Waste};

/// How long a scheduler takes over a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// Once for the job.
    pub per_job: Span,
    /// And for each of its tasks.
    pub per_task: Span,
}

#[derive(Debug)]
pub(crate) struct Meter {
    window: Range<Time>,
    slots: u64,
    /// The slots that outstanding tasks need, and since when they have needed that many.
    wanted: (u64, Time),
    /// The slot seconds that an instant scheduler could have given them.
    fillable: f64,
    deciders: Vec<Decider>,
    waste: Waste,
}

/// Something that makes one decision at a time.
#[derive(Clone, Copy, Debug, Default)]
struct Decider {
    free_at: Time,
    busy: Span,
}

impl Meter {
    pub(crate) fn new(plan: &Plan, slots: u64, origin: Time) -> Self {
        Self {
            window: origin + plan.warmup..origin + plan.warmup + plan.duration,
            slots,
            wanted: (0, origin),
            fillable: 0.0,
            deciders: Vec::new(),
            waste: Waste::default(),
        }
    }

    fn measured(&self, from: Time, to: Time) -> Span {
        to.min(self.window.end) - from.max(self.window.start)
    }

    /// Notes that outstanding tasks need `more` slots than they did.
    pub(crate) fn want(&mut self, now: Time, more: i64) {
        let (wanted, since) = self.wanted;
        self.fillable += wanted.min(self.slots) as f64 * self.measured(since, now).as_secs_f64();
        self.wanted = (wanted.strict_add_signed(more), now);
    }

    /// Queues a decision at the decider with this number, and returns when it is made.
    pub(crate) fn decide(&mut self, now: Time, decider: usize, cost: Span) -> Time {
        self.deciders.resize(self.deciders.len().max(decider + 1), Decider::default());
        let Decider { free_at, busy } = self.deciders[decider];
        let (start, end) = (now.max(free_at), now.max(free_at) + cost);
        self.deciders[decider] = Decider { free_at: end, busy: busy + self.measured(start, end) };
        end
    }

    /// Adds to one of the counts, which thereby applies to this run.
    pub(crate) fn count(&mut self, now: Time, of: fn(&mut Waste) -> &mut Option<u64>, more: usize) {
        *of(&mut self.waste).get_or_insert(0) +=
            u64::from(self.window.contains(&now)) * more as u64;
    }

    pub(crate) fn finish(&mut self, now: Time, streams: &[Measurement]) -> Waste {
        self.want(now, 0);
        let window = streams.iter().map(|stream| stream.window).fold(Span(1), Span::max);
        let used: f64 = streams.iter().map(|stream| stream.slot_seconds).sum();
        let busiest = self.deciders.iter().map(|decider| decider.busy).max().unwrap_or_default();
        let share = |seconds: f64| (seconds / window.as_secs_f64()).clamp(0.0, 1.0);
        Waste {
            idle_slot_share: share((self.fillable - used) / self.slots as f64),
            scheduler_utilization: share(busiest.as_secs_f64()),
            ..self.waste
        }
    }
}
