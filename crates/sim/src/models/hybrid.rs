//! One scheduler binds long jobs to the workers with the least long work, outside a partition that
//! is kept for short ones. The others place short jobs anywhere, by probes and late binding.
//! A worker that falls idle steals reservations that wait behind a long task.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use rand::RngExt;
use spadger_core::Span;

use super::Tuning;
use super::world::{Architecture, ModelTask, ModelWorld};

const CENTRAL: usize = 0;
/// The workers that a thief tries, and how far into each queue it looks.
const VICTIMS: usize = 10;
const REACH: usize = 256;

pub(super) struct Hybrid {
    long_job: Span,
    workers: Vec<HybridWorker>,
    /// The workers outside the partition.
    general: Range<usize>,
    /// The central scheduler's estimate of each worker's long work.
    long_work: Vec<Span>,
}

#[derive(Default)]
struct HybridWorker {
    queue: VecDeque<HybridEntry>,
    /// Slots that have no task, and await none.
    free: u32,
    running_long: u32,
}

/// A short job's tasks that are not yet bound. All its reservations share them.
type HybridPool = Rc<RefCell<std::vec::IntoIter<ModelTask>>>;

pub(super) enum HybridEntry {
    Long(ModelTask),
    Short(HybridPool),
}

pub(super) enum HybridEvent {
    Arrived(usize, HybridEntry),
    Asked(usize, HybridPool),
    /// The job had no task left for this worker.
    Refused(usize),
    /// This thief's requests reach its victims.
    Theft(usize),
}

impl Architecture for Hybrid {
    type Event = HybridEvent;

    fn new(world: &ModelWorld<'_, HybridEvent>, tuning: Tuning) -> Self {
        let workers = world.free().len();
        let kept = ((tuning.short_partition * workers as f64).round() as usize).min(workers - 1);
        Self {
            long_job: tuning.long_job,
            workers: world
                .free()
                .iter()
                .map(|&free| HybridWorker { free, ..HybridWorker::default() })
                .collect(),
            general: kept..workers,
            long_work: vec![Span::ZERO; workers],
        }
    }

    fn submit(&mut self, world: &mut ModelWorld<'_, HybridEvent>, job: Vec<ModelTask>) {
        if self.is_long(job[0]) { self.bind(world, job) } else { self.probe(world, job) }
    }

    fn ended(&mut self, world: &mut ModelWorld<'_, HybridEvent>, worker: usize, task: ModelTask) {
        self.workers[worker].running_long -= u32::from(self.is_long(task));
        self.vacate(world, worker);
    }

    fn reported(
        &mut self,
        _world: &mut ModelWorld<'_, HybridEvent>,
        worker: usize,
        task: ModelTask,
    ) {
        if self.is_long(task) {
            self.long_work[worker] = self.long_work[worker] - task.estimate;
        }
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, HybridEvent>, event: HybridEvent) {
        match event {
            HybridEvent::Arrived(worker, entry) => {
                self.workers[worker].queue.push_back(entry);
                self.serve(world, worker);
            }
            HybridEvent::Asked(worker, pool) => match pool.borrow_mut().next() {
                Some(task) => world.launch(world.now, worker, task),
                None => world.send(world.now, HybridEvent::Refused(worker)),
            },
            HybridEvent::Refused(worker) => self.vacate(world, worker),
            HybridEvent::Theft(thief) => self.steal(world, thief),
        }
    }
}

impl Hybrid {
    fn is_long(&self, task: ModelTask) -> bool {
        task.estimate >= self.long_job
    }

    fn bind(&mut self, world: &mut ModelWorld<'_, HybridEvent>, job: Vec<ModelTask>) {
        for task in job {
            let wait = |worker: usize| {
                let plan = &world.fleet.workers[worker];
                let pace = f64::from(plan.profile.slots) * plan.speed;
                (self.long_work[worker].0 as f64 / pace, worker)
            };
            let least = self.general.clone().map(wait).min_by(|a, b| a.0.total_cmp(&b.0));
            let (_, worker) = least.expect("some worker is outside the partition");
            self.long_work[worker] += task.estimate;
            let at = world.decide(CENTRAL, task.cost);
            world.send(at, HybridEvent::Arrived(worker, HybridEntry::Long(task)));
        }
    }

    fn probe(&self, world: &mut ModelWorld<'_, HybridEvent>, job: Vec<ModelTask>) {
        let scheduler = CENTRAL + 1 + (job[0].job % u64::from(world.fleet.schedulers)) as usize;
        let at = world.decide(scheduler, job.iter().fold(Span::ZERO, |sum, task| sum + task.cost));
        let ratio = world.plans[job[0].stream].terms.class.placement.probe_ratio;
        let (probes, workers) = (ratio.draw(job.len(), &mut world.rng), self.workers.len());
        let sample = rand::seq::index::sample(&mut world.rng, workers, probes.min(workers));
        let pool = Rc::new(RefCell::new(job.into_iter()));
        for worker in sample.into_vec().into_iter().cycle().take(probes) {
            world.send(at, HybridEvent::Arrived(worker, HybridEntry::Short(Rc::clone(&pool))));
        }
    }

    fn vacate(&mut self, world: &mut ModelWorld<'_, HybridEvent>, worker: usize) {
        self.workers[worker].free += 1;
        self.serve(world, worker);
        if self.workers[worker].free > 0 {
            world.send(world.now, HybridEvent::Theft(worker));
        }
    }

    fn serve(&mut self, world: &mut ModelWorld<'_, HybridEvent>, nth: usize) {
        let worker = &mut self.workers[nth];
        while worker.free > 0
            && let Some(entry) = worker.queue.pop_front()
        {
            worker.free -= 1;
            match entry {
                HybridEntry::Long(task) => {
                    worker.running_long += 1;
                    world.start(nth, task);
                }
                HybridEntry::Short(pool) => world.send(world.now, HybridEvent::Asked(nth, pool)),
            }
        }
    }

    fn steal(&mut self, world: &mut ModelWorld<'_, HybridEvent>, thief: usize) {
        for _ in 0..VICTIMS {
            let victim = &mut self.workers[world.rng.random_range(self.general.clone())];
            if let Some(blocked) = victim.blocked() {
                for entry in victim.queue.drain(blocked) {
                    world.send(world.now, HybridEvent::Arrived(thief, entry));
                }
                return;
            }
        }
    }
}

impl HybridWorker {
    /// The first run of reservations that wait behind a long task.
    fn blocked(&self) -> Option<Range<usize>> {
        let next = |from: usize, long: bool| {
            (from..self.queue.len().min(REACH))
                .find(|&place| matches!(self.queue[place], HybridEntry::Long(_)) == long)
        };
        let start = next(if self.running_long > 0 { 0 } else { next(0, true)? }, false)?;
        Some(start..next(start, true).unwrap_or(self.queue.len().min(REACH)))
    }
}
