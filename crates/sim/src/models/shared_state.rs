//! Schedulers place a job at a time on their own copies of the fleet, and commit to one store.
//!
//! A copy is brought up to date when it is too old to start a decision from, and after a conflict.

use std::collections::VecDeque;

use rand::RngExt;
use spadger_core::{Span, Time};

use super::backlog::ModelBacklog;
use super::world::{Architecture, ModelTask, ModelWorld};
use super::{Commit, Tuning};

pub(super) struct SharedState {
    staleness: Span,
    commit: Commit,
    store: ClusterState,
    schedulers: Vec<SharingScheduler>,
    /// Under [`Commit::Queue`], the tasks that wait at each worker.
    queues: Vec<VecDeque<ModelTask>>,
}

#[derive(Clone)]
struct ClusterState {
    /// Each worker's slots, less those that have been given to tasks. Queues make it negative.
    room: Vec<i64>,
    /// It counts the store's changes.
    version: u64,
}

#[derive(Clone)]
struct SharingScheduler {
    backlog: ModelBacklog,
    copy: ClusterState,
    copied_at: Time,
    is_deciding: bool,
    has_alarm: bool,
}

pub(super) enum SharedStateEvent {
    Decided(usize, Vec<(usize, ModelTask)>),
    /// A scheduler that found no room may have a new copy.
    Alarm(usize),
    Arrived(usize, ModelTask),
}

impl Architecture for SharedState {
    type Event = SharedStateEvent;

    fn new(
        world: &ModelWorld<'_, SharedStateEvent>,
        Tuning { staleness, commit, .. }: Tuning,
    ) -> Self {
        let store =
            ClusterState { room: world.free().iter().map(|&it| it.into()).collect(), version: 0 };
        let scheduler = SharingScheduler {
            backlog: ModelBacklog::default(),
            copy: store.clone(),
            copied_at: world.now,
            is_deciding: false,
            has_alarm: false,
        };
        let schedulers = vec![scheduler; world.fleet.schedulers as usize];
        Self {
            staleness,
            commit,
            queues: vec![VecDeque::new(); store.room.len()],
            store,
            schedulers,
        }
    }

    fn submit(&mut self, world: &mut ModelWorld<'_, SharedStateEvent>, job: Vec<ModelTask>) {
        let nth = (job[0].job % self.schedulers.len() as u64) as usize;
        self.schedulers[nth].backlog.queue(job[0].stream).extend(job);
        self.decide(world, nth);
    }

    fn ended(
        &mut self,
        world: &mut ModelWorld<'_, SharedStateEvent>,
        worker: usize,
        _task: ModelTask,
    ) {
        self.serve(world, worker);
    }

    fn reported(
        &mut self,
        world: &mut ModelWorld<'_, SharedStateEvent>,
        worker: usize,
        task: ModelTask,
    ) {
        self.store.room[worker] += i64::from(task.slots);
        self.store.version += 1;
        for nth in 0..self.schedulers.len() {
            if !self.schedulers[nth].has_alarm {
                self.decide(world, nth);
            }
        }
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, SharedStateEvent>, event: SharedStateEvent) {
        match event {
            SharedStateEvent::Decided(nth, placements) => {
                self.schedulers[nth].is_deciding = false;
                self.commit(world, nth, placements);
                self.decide(world, nth);
            }
            SharedStateEvent::Alarm(nth) => {
                self.schedulers[nth].has_alarm = false;
                self.decide(world, nth);
            }
            SharedStateEvent::Arrived(worker, task) => {
                self.queues[worker].push_back(task);
                self.serve(world, worker);
            }
        }
    }
}

impl SharedState {
    /// Starts a decision on as much of the scheduler's oldest job as fits on its copy.
    fn decide(&mut self, world: &mut ModelWorld<'_, SharedStateEvent>, nth: usize) {
        let scheduler = &mut self.schedulers[nth];
        if scheduler.is_deciding {
            return;
        }
        let heads = scheduler.backlog.heads(world.plans);
        if !heads.is_empty() && world.now >= scheduler.copied_at + self.staleness {
            scheduler.refresh(world.now, &self.store);
        }
        for head in &heads {
            let (queue, mut placements) = (scheduler.backlog.queue(head.stream), Vec::new());
            while let Some(&task) = queue.front().filter(|task| task.job == head.job)
                && let Some(worker) = scheduler.copy.choose(world, task, self.commit)
            {
                scheduler.copy.room[worker] -= i64::from(task.slots);
                placements.extend(queue.pop_front().map(|task| (worker, task)));
            }
            if !placements.is_empty() {
                let cost = placements.iter().fold(Span::ZERO, |sum, (_, task)| sum + task.cost);
                let at = world.decide(nth, cost);
                scheduler.is_deciding = true;
                return world.schedule(at, SharedStateEvent::Decided(nth, placements));
            }
        }
        if !heads.is_empty() && scheduler.copy.version != self.store.version && !scheduler.has_alarm
        {
            scheduler.has_alarm = true;
            world.schedule(scheduler.copied_at + self.staleness, SharedStateEvent::Alarm(nth));
        }
    }

    fn commit(
        &mut self,
        world: &mut ModelWorld<'_, SharedStateEvent>,
        nth: usize,
        placements: Vec<(usize, ModelTask)>,
    ) {
        let room = &mut self.store.room;
        self.store.version += 1;
        if self.commit == Commit::Queue {
            for (worker, task) in placements {
                room[worker] -= i64::from(task.slots);
                world.send(world.now, SharedStateEvent::Arrived(worker, task));
            }
            return;
        }
        let (mut accepted, mut rejected): (Vec<_>, Vec<_>) =
            placements.into_iter().partition(|&(worker, task)| {
                let fits = room[worker] >= task.slots.into();
                room[worker] -= i64::from(fits) * i64::from(task.slots);
                fits
            });
        if self.commit == Commit::AllOrNothing && !rejected.is_empty() {
            accepted.iter().for_each(|&(worker, task)| room[worker] += i64::from(task.slots));
            rejected.append(&mut accepted);
        }
        for (worker, task) in accepted {
            world.launch(world.now, worker, task);
        }

        world.meter.count(world.now, |waste| &mut waste.conflicts, rejected.len());
        let scheduler = &mut self.schedulers[nth];
        if !rejected.is_empty() {
            scheduler.refresh(world.now, &self.store);
        }
        for (_, task) in rejected {
            scheduler.backlog.queue(task.stream).push_front(task);
        }
    }

    fn serve(&mut self, world: &mut ModelWorld<'_, SharedStateEvent>, worker: usize) {
        while let Some(task) =
            self.queues[worker].pop_front_if(|it| it.slots <= world.free()[worker])
        {
            world.start(worker, task);
        }
    }
}

impl SharingScheduler {
    fn refresh(&mut self, now: Time, store: &ClusterState) {
        self.copy.room.copy_from_slice(&store.room);
        (self.copy.version, self.copied_at) = (store.version, now);
    }
}

impl ClusterState {
    /// The first worker with room from a random start, which keeps schedulers apart. Failing that,
    /// if tasks may queue, the one whose queue is shortest for its slots and speed.
    fn choose(
        &self,
        world: &mut ModelWorld<'_, SharedStateEvent>,
        task: ModelTask,
        commit: Commit,
    ) -> Option<usize> {
        let eligible = &world.eligible[task.stream];
        let (before, after) = eligible.split_at(world.rng.random_range(0..eligible.len()));
        let workers = || after.iter().chain(before).copied();
        let shortfall = |worker: usize| i64::from(task.slots) - self.room[worker];
        let wait = |worker: usize| {
            let plan = &world.fleet.workers[worker];
            (shortfall(worker) as f64 / (f64::from(plan.profile.slots) * plan.speed), worker)
        };
        match workers().find(|&worker| shortfall(worker) <= 0) {
            None if commit == Commit::Queue => {
                workers().map(wait).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, worker)| worker)
            }
            found => found,
        }
    }
}
