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

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{FromClient, Outcome, Profile, Status};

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
    pub(crate) roster: BTreeMap<NodeId, Arc<Profile>>,
    frontier: u64,
    /// Orders the adoptions, so that workers can ignore a late fence from an earlier one.
    epoch: u32,
    pub(crate) adopter: Option<Peer>,
    /// Whether the present adopter has yet to say how its fences fared.
    pub(crate) awaits_answer: bool,
    /// The workers that have not answered the present adopter.
    silent: Unvouched,
    /// Those that have answered, but had stopped keeping some of the tasks.
    forgetful: Unvouched,
}

/// Workers that have not vouched for their tasks.
#[derive(Debug, Default)]
struct Unvouched {
    workers: Vec<Arc<Profile>>,
    /// The terms that were last asked about, and the answer. Most tasks share theirs.
    last: Option<(Rc<Terms>, bool)>,
}

impl Failover {
    pub(crate) fn new(route: Route) -> Self {
        let Route { attachment, table, roster, frontier, .. } = route;
        Self {
            attachment,
            table,
            roster,
            frontier,
            epoch: 0,
            adopter: None,
            awaits_answer: false,
            silent: Unvouched::default(),
            forgetful: Unvouched::default(),
        }
    }

    pub(crate) fn entrust(&mut self, adopter: Peer, out: &mut Outbox) {
        self.forget_answers();
        self.adopter = Some(adopter);
        self.awaits_answer = true;
        self.epoch += 1;
        let Self { attachment, epoch, .. } = *self;
        tracing::debug!(?attachment, epoch, tasks = self.table.len(), "asking for an adoption");
        let roster = self.roster.keys().copied().collect();
        out.send(adopter, FromClient::Adopt { attachment, epoch, roster });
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
    pub(crate) fn started(&mut self, adopter: Peer, ids: Vec<TaskId>, out: &mut Outbox) {
        let mut cancelled = Vec::new();
        for id in ids {
            let Some(task) = self.table.get_mut(id) else { continue };
            task.start = StartKnowledge::Named;
            if task.cancelled {
                cancelled.push(id);
            }
        }
        send_cancels(adopter, self.attachment, &cancelled, out);
    }

    /// Moves on with the tasks that need not wait for these workers.
    pub(crate) fn unanswered<S: Source>(
        &mut self,
        now: Time,
        silent: &[NodeId],
        forgetful: &[NodeId],
        backlog: &mut Backlog<S>,
    ) {
        self.awaits_answer = false;
        [self.silent, self.forgetful] = [silent, forgetful].map(|ids| {
            let workers = ids.iter().filter_map(|id| self.roster.get(id)).cloned().collect();
            Unvouched { workers, last: None }
        });
        let waiting = self.settle(now, backlog, |task| task.has_retry() || task.cancelled);
        if let Some(worker) = self.silent.workers.first().filter(|_| waiting > 0) {
            backlog.source.waiting_for(worker, waiting);
        }
    }

    /// Settles all the tasks that no worker named. If `certain`, every worker has vouched.
    pub(crate) fn adopted<S: Source>(
        &mut self,
        now: Time,
        certain: bool,
        backlog: &mut Backlog<S>,
    ) {
        tracing::debug!(attachment = ?self.attachment, certain, "adopted");
        self.awaits_answer = false;
        if certain {
            (self.silent, self.forgetful) = Default::default();
        }
        self.settle(now, backlog, |_| true);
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
                let outcome = match self.adopter {
                    _ if task.cancelled => Outcome::bare(id, Status::Cancelled),
                    None => Outcome::lost(id, CUT_OFF),
                    Some(_) if is_forgotten => Outcome::lost(id, FORGOTTEN),
                    Some(_) => Outcome::bare(id, Status::Lost),
                };
                backlog.conclude(now, task, outcome, None);
            } else {
                backlog.restore(now, task);
            }
        }
        left
    }

    fn forget_answers(&mut self) {
        self.silent = Unvouched { workers: self.roster.values().cloned().collect(), last: None };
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
            terms.class.placement.needs.as_ref().is_none_or(|needs| worker.meets(needs))
        };
        let answer = self.workers.iter().any(meets);
        self.last = Some((Rc::clone(terms), answer));
        answer
    }
}
