//! The jobs of one generator, in order. They depend on the plan and the seed alone.

use rand::RngExt;
use rand_distr::Exp1;
use spadger_core::{Rng, Span, seeded};
use spadger_wire::Work;

use crate::{Arrivals, Pacing, Plan, Shape, Shard, TaskKind};

#[derive(Debug)]
pub(crate) struct Draws {
    pacing: Pacing,
    shape: Shape,
    shard: Shard,
    /// Apart from `shapes`, so that a change of rate leaves the tasks as they were.
    gaps: Rng,
    shapes: Rng,
    /// How many jobs have been taken.
    taken: u64,
    mean_gap_nanos: f64,
    due_nanos: f64,
    next: Option<Head>,
}

/// The next job, short of its tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    /// From the start of the run. A closed loop has no schedule, and gives its own start.
    pub(crate) due: Span,
    pub(crate) width: u32,
}

impl Draws {
    pub(crate) fn new(plan: &Plan, shard: Shard) -> Self {
        let first = u64::from(plan.stream.index) << 16 | (2 * shard.index as u64);
        let mut draws = Self {
            pacing: plan.pacing.clone(),
            shape: plan.shape.clone(),
            shard,
            gaps: seeded(plan.seed, first),
            shapes: seeded(plan.seed, first + 1),
            taken: 0,
            mean_gap_nanos: 0.0,
            due_nanos: plan.stream.active.start.0 as f64,
            next: None,
        };
        if let Pacing::Open { tasks_per_sec, arrivals } = plan.pacing {
            let gap = 1e9 * plan.shape.width.mean() / tasks_per_sec;
            draws.mean_gap_nanos = gap * shard.of as f64;
            if arrivals == Arrivals::Even {
                // The generators take turns, and the first job is due at zero.
                draws.due_nanos += gap * shard.index as f64 - draws.mean_gap_nanos;
            }
        }
        draws.draw_head();
        draws
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<Head> {
        self.next
    }

    pub(crate) fn taken(&self) -> u64 {
        self.taken
    }

    /// Takes the next job, and passes each of its tasks to `emit`.
    #[inline]
    pub(crate) fn take(&mut self, mut emit: impl FnMut(Work)) {
        let Some(Head { width, .. }) = self.next else { return };
        if let Pacing::Trace(trace) = &self.pacing {
            trace.lengths(self.trace_index()).iter().for_each(|&length| emit(Work::Sleep(length)));
        } else {
            let mut work = Work::Noop;
            for task in 0..width {
                if task == 0 || !self.shape.same_duration {
                    work = match &self.shape.task {
                        TaskKind::Noop => Work::Noop,
                        TaskKind::Sleep(lengths) => Work::Sleep(lengths.draw(&mut self.shapes)),
                        TaskKind::Spin(lengths) => Work::Spin(lengths.draw(&mut self.shapes)),
                    };
                }
                emit(work);
            }
        }
        self.taken += 1;
        self.draw_head();
    }

    /// Drops the jobs that are due before `until`, and returns how many tasks they had.
    ///
    /// An absurd rate makes more jobs than can be drawn one by one. Those are counted by the mean.
    pub(crate) fn skip(&mut self, until: Span) -> u64 {
        const MOST_DRAWN: f64 = 10_000.0;
        let mut tasks = 0;
        let jobs = (until.0 as f64 - self.due_nanos) / self.mean_gap_nanos;
        if let Pacing::Open { .. } = self.pacing
            && jobs * self.shape.width.mean() > MOST_DRAWN
        {
            tasks = (jobs.floor() * self.shape.width.mean()) as u64;
            self.due_nanos += jobs.floor() * self.mean_gap_nanos;
            self.next = self.next.map(|head| Head { due: Span(self.due_nanos as u64), ..head });
        }
        while self.next.is_some_and(|head| head.due < until) {
            self.take(|_| tasks += 1);
        }
        tasks
    }

    fn trace_index(&self) -> usize {
        self.taken as usize * self.shard.of + self.shard.index
    }

    #[inline]
    fn draw_head(&mut self) {
        let gaps = match self.pacing {
            Pacing::Trace(ref trace) => {
                let index = self.trace_index();
                self.next = trace
                    .arrival(index)
                    .map(|due| Head { due, width: trace.lengths(index).len() as u32 });
                return;
            }
            Pacing::Closed { .. } => 0.0,
            Pacing::Open { arrivals: Arrivals::Even, .. } => 1.0,
            Pacing::Open { arrivals: Arrivals::Poisson, .. } => self.gaps.sample(Exp1),
            Pacing::Open { arrivals: Arrivals::Bursts, .. }
                if self.taken.is_multiple_of(Arrivals::BURST) =>
            {
                self.gaps.sample::<f64, _>(Exp1) * Arrivals::BURST as f64
            }
            Pacing::Open { arrivals: Arrivals::Bursts, .. } => 0.0,
        };
        self.due_nanos += gaps * self.mean_gap_nanos;
        let width = match self.shape.width {
            width if width.min == width.max => width.min,
            width => self.shapes.random_range(width.min..=width.max),
        };
        self.next = Some(Head { due: Span((self.due_nanos + 0.5) as u64), width });
    }
}
