//! An attachment whose scheduler is gone, on its way through adoption by another.
//!
//! Workers name the tasks that started there. Each other task is *in doubt* if it could have
//! started at a worker that has not vouched for its own:
//!
//! - it is below the frontier, so the old scheduler was free to grant it, and
//! - one of those workers meets its needs.
//!
//! A task that is not in doubt is submitted again at once, and spends no retry. One that is waits
//! for the end of the adoption, unless it has a retry to spend.
//!
//! A worker is fenced through a cell that it dials: its home, or the one that it has moved to. So
//! a roster whose workers have several homes may need an adopter for each.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{CellName, FromClient, Outcome, Profile, Status};

use crate::backlog::Backlog;
use crate::cancels::send_cancels;
use crate::route::Route;
use crate::table::{Pending, PendingTable, StartKnowledge};
use crate::{Source, Terms};

/// Why a task in doubt is lost, where no worker has failed.
const FORGOTTEN: &str = "its worker stopped keeping it while its client was away (see the worker's \
                         --grace), and it may have run";
const CUT_OFF: &str = "its client could reach no scheduler, and it may have run";

/// It takes no new tasks, and is closed once the last of its own has an outcome.
#[derive(Debug)]
pub(crate) struct Failover {
    pub(crate) attachment: Attachment,
    pub(crate) table: PendingTable,
    roster: BTreeMap<NodeId, Arc<Profile>>,
    /// Whether the profiles there say what each worker can run. Restored ones do not.
    knows_workers: bool,
    /// The roster, by the workers' homes.
    pub(crate) groups: Vec<Group>,
    pub(crate) frontier: u64,
    /// Orders the adoptions, so that workers can ignore a late fence from an earlier one.
    pub(crate) epoch: u32,
    /// Every scheduler that has the attachment, with what it has said in this epoch.
    adopters: BTreeMap<Peer, Answer>,
    /// Whether some adopter waits for workers to move to its cell.
    has_moving_workers: bool,
    /// The workers that have not answered their adopters.
    silent: Unvouched,
    /// Those that have answered, but had stopped keeping some of the tasks.
    forgetful: Unvouched,
}

/// The workers of a roster that have one home.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) home: CellName,
    /// In order.
    pub(crate) workers: Vec<NodeId>,
    pub(crate) adopter: Option<Peer>,
}

/// What an adopter has said of its fences.
#[derive(Debug, Default)]
struct Answer {
    stage: Stage,
    silent: Vec<NodeId>,
    forgetful: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Awaited,
    /// It has named the workers that it still waits for.
    Reported,
    Concluded,
}

/// Workers that have not vouched for their tasks.
#[derive(Debug, Default)]
struct Unvouched {
    workers: Vec<Arc<Profile>>,
    /// Whether they are taken to be able to run anything.
    may_run_anything: bool,
    /// The terms that were last asked about, and the answer. Most tasks share theirs.
    last: Option<(Rc<Terms>, bool)>,
}

impl Failover {
    pub(crate) fn new(route: Route) -> Self {
        let Route { attachment, table, roster, frontier, cell, .. } = route;
        let mut by_home = BTreeMap::<_, Vec<_>>::new();
        for (&id, worker) in &roster {
            by_home.entry(worker.cell.as_ref().unwrap_or(&cell)).or_default().push(id);
        }
        if by_home.is_empty() {
            by_home.insert(&cell, Vec::new());
        }
        let group =
            |(home, workers): (&CellName, _)| Group { home: home.clone(), workers, adopter: None };
        Self {
            attachment,
            table,
            groups: by_home.into_iter().map(group).collect(),
            roster,
            knows_workers: true,
            frontier,
            epoch: 0,
            adopters: BTreeMap::new(),
            has_moving_workers: false,
            silent: Unvouched::default(),
            forgetful: Unvouched::default(),
        }
    }

    /// The failover of an attachment that an earlier life of the client had, in this `epoch`.
    pub(crate) fn restored(route: Route, epoch: u32) -> Self {
        Self { epoch, knows_workers: false, ..Self::new(route) }
    }

    pub(crate) fn homes(&self) -> impl Iterator<Item = &CellName> {
        self.groups.iter().map(|group| &group.home)
    }

    pub(crate) fn adopters(&self) -> impl Iterator<Item = Peer> {
        self.adopters.keys().copied()
    }

    #[inline]
    pub(crate) fn is_adopted_by(&self, scheduler: Peer) -> bool {
        self.adopters.contains_key(&scheduler)
    }

    pub(crate) fn lacks_adopter(&self) -> bool {
        self.groups.iter().any(|group| group.adopter.is_none())
    }

    /// Whether this adopter has yet to say anything of how its fences fared.
    pub(crate) fn awaits_answer_of(&self, adopter: Peer) -> bool {
        self.adopters.get(&adopter).is_some_and(|answer| answer.stage == Stage::Awaited)
    }

    pub(crate) fn is_concluded_at(&self, adopter: Peer) -> bool {
        self.adopters.get(&adopter).is_some_and(|answer| answer.stage == Stage::Concluded)
    }

    /// Whether an adopter's word that a task is lost at `worker` counts. A worker that a later fence
    /// has taken elsewhere may leave that adopter, and still have the task.
    pub(crate) fn believes_loss(&self, adopter: Peer, worker: NodeId, task: TaskId) -> bool {
        let is_its_worker = |group: &Group| {
            group.adopter == Some(adopter) && group.workers.binary_search(&worker).is_ok()
        };
        self.table.get(task).is_some_and(|task| task.start == StartKnowledge::Named)
            && self.groups.iter().any(is_its_worker)
    }

    /// Whether it can be closed. A close that moving workers missed would leave them its outcomes.
    pub(crate) fn is_over(&self) -> bool {
        let awaits_workers = self.has_moving_workers && self.stage() == Stage::Awaited;
        self.table.len() == 0 && !self.lacks_adopter() && !awaits_workers
    }

    pub(crate) fn forget(&mut self, scheduler: Peer) {
        self.adopters.remove(&scheduler);
        for group in &mut self.groups {
            group.adopter.take_if(|adopter| *adopter == scheduler);
        }
    }

    /// Begins a new epoch, in which each group is fenced through the route beside it in `routes`.
    ///
    /// An earlier adopter that is left out is given no workers. A close would stop their tasks.
    pub(crate) fn entrust<S: Source>(
        &mut self,
        now: Time,
        routes: &[&Route],
        backlog: &mut Backlog<S>,
        out: &mut Outbox,
    ) {
        self.forget_answers();
        self.epoch += 1;
        let Self { attachment, epoch, .. } = *self;
        tracing::debug!(?attachment, epoch, tasks = self.table.len(), "asking for an adoption");
        let mut parts: BTreeMap<_, _> =
            self.adopters().map(|peer| (peer, (Vec::new(), false))).collect();
        for (group, route) in self.groups.iter_mut().zip(routes) {
            let (roster, are_moving) = parts.entry(route.peer).or_default();
            roster.extend(&group.workers);
            *are_moving |= route.cell != group.home && !group.workers.is_empty();
            group.adopter = Some(route.peer);
        }
        self.has_moving_workers = parts.values().any(|&(_, are_moving)| are_moving);
        for (peer, (roster, are_moving)) in parts {
            let has_group = self.groups.iter().any(|group| group.adopter == Some(peer));
            let stage = if has_group { Stage::Awaited } else { Stage::Concluded };
            self.adopters.insert(peer, Answer { stage, ..Answer::default() });
            out.send(peer, FromClient::Adopt { attachment, epoch, are_moving, roster });
        }
        // The answer will take seconds, and the tasks that were never free to start need not wait.
        if self.has_moving_workers {
            self.settle(now, backlog, |_| false);
        }
    }

    /// How long workers keep its tasks for a client that is away, if it has any.
    pub(crate) fn kept_for(&self) -> Span {
        let longest = self.roster.values().map(|worker| worker.keeps_for).max();
        longest.filter(|_| self.table.len() > 0).unwrap_or_default()
    }

    /// Settles every task, for want of any scheduler to adopt them.
    pub(crate) fn abandon<S: Source>(mut self, now: Time, backlog: &mut Backlog<S>) {
        self.forget_answers();
        self.settle(now, backlog, |_| true);
    }

    /// Notes the tasks that a worker has named, and repeats any cancel that may have been lost.
    pub(crate) fn started(
        &mut self,
        adopter: Peer,
        epoch: u32,
        ids: Vec<TaskId>,
        out: &mut Outbox,
    ) {
        let knowledge =
            if epoch == self.epoch { StartKnowledge::Named } else { StartKnowledge::NamedEarlier };
        let mut cancelled = Vec::new();
        for id in ids {
            let Some(task) = self.table.get_mut(id) else { continue };
            if task.start != StartKnowledge::Named {
                task.start = knowledge;
            }
            if task.cancelled {
                cancelled.push(id);
            }
        }
        send_cancels(adopter, self.attachment, &cancelled, out);
    }

    /// Takes an adopter's word of the workers that have not vouched.
    pub(crate) fn unanswered<S: Source>(
        &mut self,
        now: Time,
        (adopter, epoch): (Peer, u32),
        silent: Vec<NodeId>,
        forgetful: Vec<NodeId>,
        backlog: &mut Backlog<S>,
    ) {
        if epoch == self.epoch {
            self.adopters.insert(adopter, Answer { stage: Stage::Reported, silent, forgetful });
            self.move_on(now, backlog);
        }
    }

    /// Takes the end of an adopter's answer. If `certain`, all its workers have vouched.
    pub(crate) fn adopted<S: Source>(
        &mut self,
        now: Time,
        (adopter, epoch): (Peer, u32),
        certain: bool,
        backlog: &mut Backlog<S>,
    ) {
        tracing::debug!(attachment = ?self.attachment, certain, "adopted");
        if let Some(answer) = self.adopters.get_mut(&adopter).filter(|_| epoch == self.epoch) {
            if certain {
                *answer = Answer::default();
            }
            answer.stage = Stage::Concluded;
            self.move_on(now, backlog);
        }
    }

    /// How far the slowest adopter has got.
    fn stage(&self) -> Stage {
        let stages = self.adopters.values().map(|answer| answer.stage);
        stages.min().filter(|_| !self.lacks_adopter()).unwrap_or_default()
    }

    /// Once every adopter has answered, settles the tasks that need not wait for silent workers. Once
    /// they have all concluded, that is every task that no worker has named.
    fn move_on<S: Source>(&mut self, now: Time, backlog: &mut Backlog<S>) {
        let stage = self.stage();
        if stage == Stage::Awaited {
            return;
        }
        let unvouched =
            |ids: fn(&Answer) -> &[NodeId]| self.unvouched(self.adopters.values().flat_map(ids));
        (self.silent, self.forgetful) = (unvouched(|it| &it.silent), unvouched(|it| &it.forgetful));
        let gives_up =
            |task: &Pending| stage == Stage::Concluded || task.has_retry() || task.cancelled;
        let waiting = self.settle(now, backlog, gives_up);
        if let Some(worker) = self.silent.workers.first().filter(|_| waiting > 0) {
            backlog.source.waiting_for(worker, waiting);
        }
    }

    /// Restores the unnamed tasks that are not in doubt, and ends those in doubt that `gives_up`
    /// picks. It returns how many are left in doubt.
    fn settle<S: Source>(
        &mut self,
        now: Time,
        backlog: &mut Backlog<S>,
        gives_up: impl Fn(&Pending) -> bool,
    ) -> usize {
        let mut left = 0;
        for id in self.table.select(|task| task.start != StartKnowledge::Named) {
            let task = self.table.get_mut(id).expect("the task was just selected");
            let is_forgotten = self.forgetful.could_run(&task.terms);
            let is_unvouched = is_forgotten || self.silent.could_run(&task.terms);
            let is_in_doubt = task.start == StartKnowledge::NamedEarlier
                || (task.number < self.frontier && is_unvouched);
            if is_in_doubt && !gives_up(task) {
                left += 1;
                continue;
            }
            let task = self.table.remove(id).expect("the task was just selected");
            if is_in_doubt {
                let outcome = if task.cancelled {
                    Outcome::bare(id, Status::Cancelled)
                } else if self.adopters.is_empty() {
                    Outcome::lost(id, CUT_OFF)
                } else if is_forgotten {
                    Outcome::lost(id, FORGOTTEN)
                } else {
                    Outcome::bare(id, Status::Lost)
                };
                backlog.conclude(now, task, outcome, None);
            } else {
                backlog.restore(now, task);
            }
        }
        left
    }

    fn unvouched<'a>(&self, ids: impl Iterator<Item = &'a NodeId>) -> Unvouched {
        Unvouched {
            workers: ids.filter_map(|id| self.roster.get(id)).cloned().collect(),
            may_run_anything: !self.knows_workers,
            last: None,
        }
    }

    fn forget_answers(&mut self) {
        self.silent = self.unvouched(self.roster.keys());
        self.forgetful = Unvouched::default();
        for (_, task) in self.table.iter_mut() {
            if task.start == StartKnowledge::Named {
                task.start = StartKnowledge::NamedEarlier;
            }
        }
    }
}

impl Unvouched {
    fn could_run(&mut self, terms: &Rc<Terms>) -> bool {
        if let Some((last, answer)) = &self.last
            && Rc::ptr_eq(last, terms)
        {
            return *answer;
        }
        let meets = |worker: &Arc<Profile>| {
            self.may_run_anything
                || terms.class.placement.needs.as_ref().is_none_or(|needs| worker.meets(needs))
        };
        let answer = self.workers.iter().any(meets);
        self.last = Some((Rc::clone(terms), answer));
        answer
    }
}
