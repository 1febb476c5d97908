//! What every model shares: the jobs, the workers, and the network between.
//!
//! All that schedules sits together with the clients, so only messages to and from workers take time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::{Rng, Span, TaskId, Time, earliest, seeded};
use spadger_loadgen::{Generator, Plan, Shard};
use spadger_wire::{Outcome, Status};

use super::Tuning;
use crate::agenda::Agenda;
use crate::intake::StreamCredit;
use crate::meter::{Decision, Meter};
use crate::{HORIZON, NETWORK_STREAM, ProgressWatcher, STEPS_PER_LOOK, Simulated, SimulatedFleet};

/// A way of placing tasks.
pub(super) trait Architecture {
    /// Its own timers and messages.
    type Event;

    fn new(world: &ModelWorld<'_, Self::Event>, tuning: Tuning) -> Self;

    /// Takes a job, which has at least one task.
    fn submit(&mut self, world: &mut ModelWorld<'_, Self::Event>, job: Vec<ModelTask>);

    /// Hears, at the worker, that a task has ended.
    fn ended(
        &mut self,
        _world: &mut ModelWorld<'_, Self::Event>,
        _worker: usize,
        _task: ModelTask,
    ) {
    }

    /// Hears the same at the schedulers, one trip later.
    fn reported(&mut self, world: &mut ModelWorld<'_, Self::Event>, worker: usize, task: ModelTask);

    fn handle(&mut self, world: &mut ModelWorld<'_, Self::Event>, event: Self::Event);
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ModelTask {
    pub(super) stream: usize,
    /// Jobs are numbered as they arrive.
    pub(super) job: u64,
    /// The framework that it belongs to, in the models that have them.
    pub(super) owner: usize,
    pub(super) slots: u32,
    /// The time that it takes to place. A job's first task also bears the job's own.
    pub(super) cost: Span,
    /// The mean length of its job's tasks, which is all that a model may know of lengths.
    pub(super) estimate: Span,
    length: Span,
    tag: u64,
}

pub(super) struct ModelWorld<'a, E> {
    pub(super) now: Time,
    pub(super) fleet: &'a SimulatedFleet,
    pub(super) plans: &'a [Plan],
    /// For each stream, the workers that may run its tasks, in order.
    pub(super) eligible: Vec<Vec<usize>>,
    pub(super) meter: Meter,
    pub(super) rng: Rng,
    pub(super) messages: u64,
    decisions: &'a [Decision],
    streams: Vec<(Generator, StreamCredit)>,
    /// Each worker's slots that have no task running in them.
    free: Vec<u32>,
    jobs: u64,
    /// For each job that has a preference and is not over.
    preferences: BTreeMap<u64, Preference>,
    agenda: Agenda<WorldEvent<E>>,
}

struct Preference {
    terms: Terms,
    /// Those that may run its tasks, and that they prefer.
    workers: Vec<usize>,
    tasks_left: usize,
}

enum WorldEvent<E> {
    Launched(usize, ModelTask),
    Ended(usize, ModelTask),
    Reported(usize, ModelTask),
    Own(E),
}

impl<'a, E> ModelWorld<'a, E> {
    /// Runs a model until every task has its outcome.
    pub(super) fn run<A: Architecture<Event = E>>(
        (fleet, plans, decisions): (&'a SimulatedFleet, &'a [Plan], &'a [Decision]),
        tuning: Tuning,
        watch: ProgressWatcher<'_>,
    ) -> Simulated {
        let mut world = Self::new(fleet, plans, decisions);
        let mut model = A::new(&world, tuning);
        let mut interrupted = false;
        while !interrupted && (0..STEPS_PER_LOOK).all(|_| world.step(&mut model)) {
            let progress = world.streams.iter().map(|(jobs, _)| jobs.progress(world.now)).sum();
            interrupted = !watch(world.now - Time::ZERO, progress);
        }
        let now = world.now;
        let finish = |(generator, _): &mut (Generator, StreamCredit)| {
            if interrupted {
                generator.interrupt(now, Span::ZERO);
            }
            let measurement = generator.finish();
            let is_cut_short = interrupted || now >= HORIZON;
            assert!(is_cut_short || measurement.outstanding == 0, "the model forgot some tasks");
            measurement
        };
        let measurements: Vec<_> = world.streams.iter_mut().map(finish).collect();
        let waste = Some(world.meter.finish(now, &measurements));
        Simulated { measurements, messages: world.messages, failovers: 0, waste }
    }

    fn new(fleet: &'a SimulatedFleet, plans: &'a [Plan], decisions: &'a [Decision]) -> Self {
        let slots = fleet.total_slots();
        let eligible = |plan: &Plan| {
            let needs = plan.terms.class.placement.needs.as_deref();
            let meets = |&nth: &usize| needs.is_none_or(|it| fleet.workers[nth].profile.meets(it));
            (0..fleet.workers.len()).filter(meets).collect()
        };
        let stream = |plan| {
            let mut generator = Generator::default();
            generator.start(plan, Shard::WHOLE, slots, Time::ZERO);
            (generator, StreamCredit::new(slots))
        };
        Self {
            now: Time::ZERO,
            fleet,
            plans,
            eligible: plans.iter().map(eligible).collect(),
            meter: Meter::new(&plans[0], slots, Time::ZERO),
            rng: seeded(plans[0].seed, NETWORK_STREAM),
            messages: 0,
            decisions,
            streams: plans.iter().map(stream).collect(),
            free: fleet.workers.iter().map(|worker| worker.profile.slots).collect(),
            jobs: 0,
            preferences: BTreeMap::new(),
            agenda: Agenda::default(),
        }
    }

    /// Moves to the next instant, and does all that is due then.
    fn step(&mut self, model: &mut impl Architecture<Event = E>) -> bool {
        let due = self.streams.iter().map(|(generator, room)| generator.deadline(room.is_left()));
        let Some(next) = due.fold(self.agenda.next_time(), earliest) else { return false };
        self.now = self.now.max(next);
        if self.now >= HORIZON {
            return false;
        }
        while let Some(event) = self.agenda.pop(self.now) {
            match event {
                WorldEvent::Launched(worker, task) => self.start(worker, task),
                WorldEvent::Ended(worker, task) => {
                    self.free[worker] += task.slots;
                    let at = self.now + self.trip();
                    self.agenda.push(at, WorldEvent::Reported(worker, task));
                    model.ended(self, worker, task);
                }
                WorldEvent::Reported(worker, task) => {
                    self.complete(worker, task);
                    model.reported(self, worker, task);
                }
                WorldEvent::Own(event) => model.handle(self, event),
            }
        }
        for stream in 0..self.streams.len() {
            self.streams[stream].0.advance(self.now);
            while let Some(job) = self.next_job(stream) {
                model.submit(self, job);
            }
        }
        true
    }

    fn next_job(&mut self, stream: usize) -> Option<Vec<ModelTask>> {
        let (mut specs, (generator, room)) = (Vec::new(), &mut self.streams[stream]);
        let terms = room.is_left().then(|| generator.next_job(self.now, &mut specs))??;
        room.take(self.now, specs.len() as i64, terms, &mut self.meter);
        self.jobs += 1;
        if let Some(needs) = terms.class.preference() {
            let eligible = self.eligible[stream].iter().copied();
            let workers =
                eligible.filter(|&it| self.fleet.workers[it].profile.is_preferred(needs)).collect();
            self.preferences.insert(
                self.jobs,
                Preference { terms: terms.clone(), workers, tasks_left: specs.len() },
            );
        }

        let length = |spec: &Spec| spec.work.length();
        let estimate = specs.iter().map(length).fold(Span::ZERO, |a, b| a + b) / specs.len() as u64;
        let (Decision { per_job, per_task }, job) = (self.decisions[stream], self.jobs);
        let task = |(nth, spec): (usize, &Spec)| ModelTask {
            stream,
            job,
            owner: 0,
            slots: terms.class.slots(),
            cost: if nth == 0 { per_job + per_task } else { per_task },
            estimate,
            length: length(spec),
            tag: spec.tag,
        };
        Some(specs.iter().enumerate().map(task).collect())
    }

    fn complete(&mut self, worker: usize, task: ModelTask) {
        let (generator, room) = &mut self.streams[task.stream];
        let own_terms = self.preferences.get(&task.job).map(|preference| &preference.terms);
        let terms = own_terms.unwrap_or(&self.plans[task.stream].terms);
        let bare = Outcome::bare(TaskId { index: 0, generation: 0 }, Status::Succeeded);
        let worker = Some(&self.fleet.workers[worker].profile);
        let trail = Trail { terms, input_bytes: 0, retries: 0, worker, earlier: &[] };
        generator.complete(self.now, task.tag, Outcome { ran: task.length, ..bare }, trail);
        room.take(self.now, -1, terms, &mut self.meter);
        if let Entry::Occupied(mut preference) = self.preferences.entry(task.job) {
            preference.get_mut().tasks_left -= 1;
            if preference.get().tasks_left == 0 {
                preference.remove();
            }
        }
    }

    /// The workers that a task prefers, if any, and how long it waits for one.
    pub(super) fn preference(&self, task: ModelTask) -> Option<(&[usize], Span)> {
        let Preference { terms, workers, .. } = self.preferences.get(&task.job)?;
        Some((&workers[..], terms.class.preference()?.prefer_wait)).filter(|_| !workers.is_empty())
    }

    /// Each worker's slots that have no task running in them.
    pub(super) fn free(&self) -> &[u32] {
        &self.free
    }

    /// Starts a task that is at its worker, which must have room.
    pub(super) fn start(&mut self, worker: usize, mut task: ModelTask) {
        self.free[worker] = self.free[worker].checked_sub(task.slots).expect("a slot is free");
        if let speed = self.fleet.workers[worker].speed
            && speed != 1.0
        {
            task.length = task.length.scale(speed.recip());
        }
        self.agenda.push(self.now + task.length, WorldEvent::Ended(worker, task));
    }

    /// Sends a task at `at` to a worker that has room for it, where it starts.
    pub(super) fn launch(&mut self, at: Time, worker: usize, task: ModelTask) {
        let at = at + self.trip();
        self.agenda.push(at, WorldEvent::Launched(worker, task));
    }

    /// Sends a message to or from a worker at `at`.
    pub(super) fn send(&mut self, at: Time, message: E) {
        let at = at + self.trip();
        self.schedule(at, message);
    }

    /// Sets a timer.
    pub(super) fn schedule(&mut self, at: Time, event: E) {
        self.agenda.push(at, WorldEvent::Own(event));
    }

    /// Queues a decision at the decider with this number, and returns when it is made.
    pub(super) fn decide(&mut self, decider: usize, cost: Span) -> Time {
        self.meter.decide(self.now, decider, cost)
    }

    /// What a decision costs for this stream.
    pub(super) fn decision(&self, stream: usize) -> Decision {
        self.decisions[stream]
    }

    fn trip(&mut self) -> Span {
        self.messages += 1;
        self.fleet.latency.trip(&mut self.rng)
    }
}
