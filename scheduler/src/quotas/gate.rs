//! Where a tenant's tasks wait for room under its quota.
//!
//! They wait in *queues*, one for each pool that they will join. The queues of one priority take turns.
//! Tasks that have been let through count against the room until they are granted. If that takes long,
//! they are *stuck*: they wait for a worker, so other queues get the room, and theirs waits behind them.
//!
//! A gang's members go through together. Any that come by themselves are *stragglers*: the rest of their
//! gang may hold room already, so they go ahead of everything, the most senior first. Only what has
//! been let through for a gang that is as senior counts against their room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use spadger_core::{Span, TaskId, Time};
use spadger_wire::{Amounts, Band, Class, Priority, Quota, Standing, Task};

use crate::batch::{Age, AttachmentKey, UnboundBatch, discard};

/// By then, every worker that could run them has been probed.
const STUCK_AFTER: Span = Span::millis(300);
/// A gang that has holds says so every second, for as long as it lacks members.
const HOLDS_LAST: Span = Span::secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    pub(crate) key: AttachmentKey,
    pub(crate) band: Band,
    /// The [shape](crate::workers::Workers::shape_of) of its tasks' classes.
    pub(crate) shape: Class,
}

#[derive(Debug, Default)]
pub(super) struct Gate {
    queues: BTreeMap<QueueKey, Queue>,
    /// How many turns have been given.
    turns: u64,
    /// The gangs that have holds, each with when it last said so.
    holders: BTreeMap<Standing, Time>,
}

#[derive(Debug)]
struct Queue {
    /// That of its client's key.
    quota: Arc<Quota>,
    /// None is empty.
    waiting: VecDeque<Waiting>,
    let_through: VecDeque<LetThrough>,
    is_stuck: bool,
    last_turn: u64,
}

#[derive(Debug)]
struct Waiting {
    class: Class,
    serial: u64,
    tasks: VecDeque<Task>,
}

/// The lesser goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Straggler(Standing),
    Ordinary,
}

#[derive(Debug)]
struct LetThrough {
    at: Time,
    class: Class,
    /// Those that may not have been granted yet.
    ids: VecDeque<TaskId>,
}

/// What a gate's tasks would take, besides what their tenant holds.
#[derive(Debug, Default)]
pub(super) struct Demand {
    /// The quota of the queue whose turn is next.
    pub(super) quota: Option<Arc<Quota>>,
    /// All that has been let through, and that queue's first task.
    pub(super) next: Amounts,
    /// The same, with the tasks of every queue that is not stuck, at least as far as they fill the quota.
    pub(super) all: Amounts,
    /// The first gang that has holds, and stragglers here, and what those take.
    pub(super) gathering: Option<(Standing, Amounts)>,
}

impl Gate {
    /// Whether no task waits here, or has been let through and is waiting to be granted.
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.queues.values().flat_map(|queue| &queue.waiting).map(|it| it.tasks.len()).sum()
    }

    pub(super) fn has_tasks_of(&self, key: AttachmentKey) -> bool {
        let waits = |queue: &Queue| !queue.waiting.is_empty() && !queue.is_stuck;
        self.queues.iter().any(|(its, queue)| its.key == key && waits(queue))
    }

    pub(super) fn push(&mut self, key: QueueKey, quota: &Arc<Quota>, batch: UnboundBatch) {
        let (queue, new) = (self.queue(key, quota), Waiting::from(batch));
        let place = queue.waiting.partition_point(|other| other.urgency() <= new.urgency());
        queue.waiting.insert(place, new);
    }

    pub(super) fn send_back(&mut self, key: QueueKey, quota: &Arc<Quota>, batch: UnboundBatch) {
        let mut ids: Vec<_> = batch.tasks.iter().map(|task| task.id).collect();
        ids.sort_unstable();
        for (_, queue) in self.queues.iter_mut().filter(|(its, _)| its.key == key.key) {
            for run in &mut queue.let_through {
                run.ids.retain(|id| ids.binary_search(id).is_err());
            }
        }
        let (queue, back) = (self.queue(key, quota), Waiting::from(batch));
        let place = queue.waiting.partition_point(|other| other.urgency() < back.urgency());
        queue.waiting.insert(place, back);
        queue.last_turn = 0;
    }

    fn queue(&mut self, key: QueueKey, quota: &Arc<Quota>) -> &mut Queue {
        self.queues.entry(key).or_insert_with(|| Queue {
            quota: Arc::clone(quota),
            waiting: VecDeque::new(),
            let_through: VecDeque::new(),
            is_stuck: false,
            last_turn: self.turns,
        })
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        for (QueueKey { key, .. }, queue) in &mut self.queues {
            queue.waiting.retain_mut(|waiting| {
                let mut tasks = std::mem::take(&mut waiting.tasks).into();
                discard(&mut tasks, |task| unwanted(*key, task));
                waiting.tasks = tasks.into();
                !waiting.tasks.is_empty()
            });
        }
    }

    pub(super) fn note_holds(&mut self, now: Time, gang: Standing) {
        self.holders.insert(gang, now);
    }

    pub(super) fn close(&mut self, key: AttachmentKey) {
        self.queues.retain(|its, _| its.key != key);
    }

    /// Forgets the tasks that have been granted or cancelled since they were let through.
    pub(super) fn review(&mut self, now: Time, is_waiting: &dyn Fn(AttachmentKey, TaskId) -> bool) {
        self.holders.retain(|_, said_at| now - *said_at < HOLDS_LAST);
        self.queues.retain(|QueueKey { key, .. }, queue| {
            queue.let_through.retain_mut(|run| {
                while run.ids.pop_front_if(|id| !is_waiting(*key, *id)).is_some() {}
                !run.ids.is_empty()
            });
            queue.is_stuck = queue.stuck_at().is_some_and(|at| at <= now);
            !(queue.waiting.is_empty() && queue.let_through.is_empty())
        });
    }

    /// Lets tasks through, for as long as there is `room` under their quotas.
    pub(super) fn release(
        &mut self,
        now: Time,
        room: impl Fn(&Quota) -> Quota,
        released: &mut Vec<UnboundBatch>,
    ) {
        let mut taken = self.let_through(|queue| !queue.is_stuck);
        let mut taken_by_gangs = by_gang(self.queues.values().flat_map(Queue::runs_let_through));
        let mut queues =
            Vec::from_iter(self.queues.iter_mut().filter(|(_, queue)| !queue.is_stuck));
        loop {
            queues.retain(|(_, queue)| !queue.waiting.is_empty());
            queues.sort_by_key(|(key, queue)| queue.rank(key));
            let (before, rivals) = (released.len(), queues.len() as u64);
            // A queue that lacks room keeps others from what it lacks, so that it is not starved.
            let mut gathered = Amounts::default();
            let mut served = None;
            for (key, queue) in &mut queues {
                let priority = key.shape.placement.priority;
                if served.is_some_and(|higher| higher > priority) {
                    break;
                }
                let (class, least) = queue.next();
                let room = room(&queue.quota).less(&gathered);
                let room = match queue.waiting[0].urgency() {
                    Urgency::Ordinary => room.less(&taken),
                    Urgency::Straggler(own) => taken_by_gangs
                        .range(..=own)
                        .fold(room, |room, (_, amounts)| room.less(amounts)),
                };
                let fitting = room.times(&Amounts::of(class, 1));
                if fitting < least {
                    let wanted = Amounts::of(class, least);
                    let lacking = room.0.into_iter().filter(|(it, left)| *left < wanted.get(it));
                    gathered += &lacking.collect();
                    continue;
                }
                let most = if class.gang().is_some() { least } else { (fitting / rivals).max(1) };
                let batch = queue.take(now, key.key, most);
                let amounts = Amounts::of(&batch.class, batch.tasks.len() as u64);
                taken += &amounts;
                if let Some(standing) = batch.class.standing() {
                    *taken_by_gangs.entry(standing).or_default() += &amounts;
                }
                released.push(batch);
                self.turns += 1;
                (queue.last_turn, served) = (self.turns, Some(priority));
            }
            if released.len() == before {
                return;
            }
        }
    }

    pub(super) fn demand(&self) -> Demand {
        let let_through = self.let_through(|_| true);
        let gathering = self.gathering();
        let mut demand =
            Demand { quota: None, next: let_through.clone(), all: let_through, gathering };
        let open = self.queues.iter().filter(|(_, it)| !it.is_stuck && !it.waiting.is_empty());
        if let Some((_, first)) = open.clone().min_by_key(|(key, queue)| queue.rank(key)) {
            let (class, least) = first.next();
            demand.next += &Amounts::of(class, least);
            demand.quota = Some(Arc::clone(&first.quota));
        }
        for (_, queue) in open {
            let mut own = Amounts::default();
            for waiting in &queue.waiting {
                own += &Amounts::of(&waiting.class, waiting.tasks.len() as u64);
                if matches!(
                    queue.quota.less(&own).times(&Amounts::of(&waiting.class, 1)),
                    0 | u64::MAX
                ) {
                    break;
                }
            }
            demand.all += &own;
        }
        demand
    }

    fn gathering(&self) -> Option<(Standing, Amounts)> {
        if self.holders.is_empty() {
            return None;
        }
        let stragglers = self.queues.values().flat_map(Queue::stragglers);
        by_gang(
            stragglers.filter(|(class, _)| {
                class.standing().is_some_and(|it| self.holders.contains_key(&it))
            }),
        )
        .pop_first()
    }

    /// When a queue's tasks will be stuck, and leave their room to others.
    pub(super) fn deadline(&self) -> Option<Time> {
        self.queues.values().filter(|queue| !queue.is_stuck).filter_map(Queue::stuck_at).min()
    }

    fn let_through(&self, counts: impl Fn(&Queue) -> bool) -> Amounts {
        let mut all = Amounts::default();
        for run in self.queues.values().filter(|queue| counts(queue)).flat_map(|it| &it.let_through)
        {
            all += &Amounts::of(&run.class, run.ids.len() as u64);
        }
        all
    }
}

/// What each gang's members take, of these runs of tasks.
fn by_gang<'a>(runs: impl Iterator<Item = (&'a Class, usize)>) -> BTreeMap<Standing, Amounts> {
    let mut gangs = BTreeMap::<_, Amounts>::new();
    for (class, tasks) in runs {
        if let Some(standing) = class.standing() {
            *gangs.entry(standing).or_default() += &Amounts::of(class, tasks as u64);
        }
    }
    gangs
}

impl Queue {
    fn rank(&self, key: &QueueKey) -> (Urgency, Reverse<Priority>, u64) {
        (self.waiting[0].urgency(), Reverse(key.shape.placement.priority), self.last_turn)
    }

    /// The class of its first task, and how many go together. A gang's members all do, or two gangs
    /// could each have half of the room.
    fn next(&self) -> (&Class, u64) {
        let first = &self.waiting[0];
        let whole = first.class.gang().filter(|_| first.urgency() == Urgency::Ordinary);
        (&first.class, whole.map_or(1, |gang| gang.size.into()))
    }

    /// The class of each run of tasks that has been let through, and how many it has.
    fn runs_let_through(&self) -> impl Iterator<Item = (&Class, usize)> {
        self.let_through.iter().map(|run| (&run.class, run.ids.len()))
    }

    /// The same for its stragglers, whether they wait or have been let through.
    fn stragglers(&self) -> impl Iterator<Item = (&Class, usize)> {
        let is_straggler =
            |&(class, tasks): &(&Class, usize)| Urgency::of(class, tasks) != Urgency::Ordinary;
        let waiting = self.waiting.iter().map(|it| (&it.class, it.tasks.len()));
        waiting.take_while(is_straggler).chain(self.runs_let_through().filter(is_straggler))
    }

    /// A gang's members are never stuck, since the others already hold room that is no use without them.
    fn stuck_at(&self) -> Option<Time> {
        let first = self.let_through.front().filter(|run| run.class.gang().is_none())?;
        Some(first.at + STUCK_AFTER)
    }

    fn take(&mut self, now: Time, key: AttachmentKey, most: u64) -> UnboundBatch {
        let first = &mut self.waiting[0];
        let count = most.min(first.tasks.len() as u64) as usize;
        let tasks: Vec<_> = first.tasks.drain(..count).collect();
        let (class, age) = (first.class.clone(), Age { since: now, serial: first.serial });
        self.waiting.pop_front_if(|first| first.tasks.is_empty());
        let ids = tasks.iter().map(|task| task.id).collect();
        self.let_through.push_back(LetThrough { at: now, class: class.clone(), ids });
        UnboundBatch { key, class, age, tasks }
    }
}

impl Waiting {
    fn urgency(&self) -> Urgency {
        Urgency::of(&self.class, self.tasks.len())
    }
}

impl Urgency {
    /// That of so many `tasks` of a class, which go together.
    fn of(class: &Class, tasks: usize) -> Self {
        let is_part = class.gang().is_some_and(|gang| tasks < gang.size as usize);
        class.standing().filter(|_| is_part).map_or(Self::Ordinary, Self::Straggler)
    }
}

impl From<UnboundBatch> for Waiting {
    fn from(UnboundBatch { class, age, tasks, .. }: UnboundBatch) -> Self {
        Self { class, serial: age.serial, tasks: tasks.into() }
    }
}
