//! Frameworks ask a manager for slots. At each worker's heartbeat, it gives that worker's free
//! slots to the lowest shares. A worker with too few for a wide task is held until it has enough.
//!
//! Heartbeats are spread evenly over their period. Only those that change something are simulated.

use spadger_core::{Span, Time};

use super::Tuning;
use super::backlog::{Framework, Frameworks};
use super::world::{Architecture, ModelTask, ModelWorld};

const MANAGER: usize = 0;

pub(super) struct RequestModel {
    period: Span,
    frameworks: Frameworks,
    /// Each worker's slots that no task has been given, and the framework that it is held for.
    workers: Vec<(u32, Option<usize>)>,
    /// For each framework, the workers that are held for it. They never outnumber its tasks.
    holds: Vec<Vec<usize>>,
    /// Beats are numbered through the workers, round and round. This is the first that has not come.
    next_beat: u128,
    awaited: Option<u128>,
}

pub(super) enum RequestEvent {
    Asked(Vec<ModelTask>),
    Beat(u128),
}

impl Architecture for RequestModel {
    type Event = RequestEvent;

    fn new(world: &ModelWorld<'_, RequestEvent>, tuning: Tuning) -> Self {
        let frameworks = Frameworks::new(world);
        Self {
            period: tuning.heartbeat,
            holds: vec![Vec::new(); frameworks.all.len()],
            frameworks,
            workers: world.free().iter().map(|&free| (free, None)).collect(),
            next_beat: 0,
            awaited: None,
        }
    }

    /// The framework pays for the job, and the manager for each task.
    fn submit(&mut self, world: &mut ModelWorld<'_, RequestEvent>, mut job: Vec<ModelTask>) {
        let (owner, decision) = (self.frameworks.assign(&mut job), world.decision(job[0].stream));
        job[0].cost = decision.per_task;
        let at = world.decide(MANAGER + 1 + owner, decision.per_job);
        world.schedule(at, RequestEvent::Asked(job));
    }

    fn reported(
        &mut self,
        world: &mut ModelWorld<'_, RequestEvent>,
        worker: usize,
        task: ModelTask,
    ) {
        self.frameworks.all[task.owner].using -= u64::from(task.slots);
        self.workers[worker].0 += task.slots;
        self.await_beat(world);
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, RequestEvent>, event: RequestEvent) {
        match event {
            RequestEvent::Asked(job) => self.frameworks.all[job[0].owner].queue.extend(job),
            RequestEvent::Beat(beat) if self.awaited == Some(beat) => {
                (self.awaited, self.next_beat) = (None, beat + 1);
                self.allocate(world, (beat % self.workers.len() as u128) as usize);
            }
            RequestEvent::Beat(_) => return,
        }
        self.await_beat(world);
    }
}

impl RequestModel {
    /// The framework that would be given this worker's free slots, or a hold on them.
    fn taker(&self, world: &ModelWorld<'_, RequestEvent>, worker: usize) -> Option<usize> {
        let (free @ 1.., holder) = self.workers[worker] else { return None };
        let fits = |framework: &Framework| framework.queue[0].slots <= free;
        match holder {
            Some(nth) => fits(&self.frameworks.all[nth]).then_some(nth),
            None => self.frameworks.neediest(|nth, framework| {
                (fits(framework) || self.holds[nth].len() < framework.queue.len())
                    && world.eligible[framework.stream].binary_search(&worker).is_ok()
            }),
        }
    }

    fn allocate(&mut self, world: &mut ModelWorld<'_, RequestEvent>, worker: usize) {
        while let Some(nth) = self.taker(world, worker) {
            let (framework, holds) = (&mut self.frameworks.all[nth], &mut self.holds[nth]);
            let (free, holder) = &mut self.workers[worker];
            let Some(task) = framework.queue.pop_front_if(|task| task.slots <= *free) else {
                *holder = Some(nth);
                return holds.push(worker);
            };
            *free -= task.slots;
            framework.using += u64::from(task.slots);
            if holder.take().is_some() {
                holds.retain(|&held| held != worker);
            }
            for spare in holds.drain(framework.queue.len().min(holds.len())..) {
                self.workers[spare].1 = None;
            }
            let at = world.decide(MANAGER, task.cost);
            world.launch(at, worker, task);
        }
    }

    /// Sets a timer for the first heartbeat that has a taker, unless there is one for no later.
    fn await_beat(&mut self, world: &mut ModelWorld<'_, RequestEvent>) {
        if self.frameworks.all.iter().all(|framework| framework.queue.is_empty()) {
            return;
        }
        let (workers, period) = (self.workers.len(), u128::from(self.period.0));
        let first =
            (u128::from(world.now.0) * workers as u128).div_ceil(period).max(self.next_beat);
        let (from, sooner) = (
            (first % workers as u128) as usize,
            self.awaited.map_or(workers, |beat| beat.saturating_sub(first) as usize),
        );
        let mut round = (from..workers).chain(0..from).take(sooner);
        if let Some(ahead) = round.position(|worker| self.taker(world, worker).is_some()) {
            let beat = *self.awaited.insert(first + ahead as u128);
            world
                .schedule(Time((beat * period / workers as u128) as u64), RequestEvent::Beat(beat));
        }
    }
}
