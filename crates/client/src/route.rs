//! One live attachment: a connection to a scheduler, and what has been sent down it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, TaskId, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{
    Band, CellName, Class, FromClient, JobPart, Profile, Task, Traffic, Work, limits,
};

use crate::Source;
use crate::backlog::{Backlog, Next};
use crate::gangs::is_member;
use crate::table::PendingTable;
use crate::workers::ListedWorkers;

/// How long an acknowledgement waits for a submission to share a packet with.
const ACK_WITHIN: Span = Span::millis(20);

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) peer: Peer,
    pub(crate) scheduler: NodeId,
    pub(crate) cell: CellName,
    pub(crate) attachment: Attachment,
    pub(crate) table: PendingTable,
    /// The workers that the scheduler may grant to.
    pub(crate) roster: BTreeMap<NodeId, Arc<Profile>>,
    /// Those of them that have stopped answering it.
    pub(crate) silent: BTreeSet<NodeId>,
    /// The sum of the ids of those that it hears from. Ids are random, so equal sums mean equal sets.
    heard_sum: u64,
    roster_version: u64,
    /// The scheduler may have granted any task whose number is below this, and no other.
    pub(crate) frontier: u64,
    next_number: u64,
    pub(crate) credit: RouteCredit,
    outcome_messages: u64,
    /// How many of those the scheduler has been told of.
    acked_outcomes: u64,
    unacked_bytes: usize,
    pub(crate) ack_at: Option<Time>,
    pub(crate) leaving: bool,
    /// Whether the client no longer uses its cell.
    pub(crate) is_spare: bool,
    /// About how many tasks other clients have at the scheduler.
    pub(crate) others_tasks: u32,
    /// For each recall that has yet to be answered, where its tasks are to go, if that is decided.
    pub(crate) recalls: VecDeque<Option<Transfer>>,
    /// Whether the scheduler has said that it is short of CPU.
    pub(crate) is_busy: bool,
    /// Whether [affinity](crate::affinity) sends tasks here.
    pub(crate) is_favoured: bool,
    /// The answer to the last `CountTraffic`, once it has come.
    pub(crate) traffic: Option<Traffic>,
}

/// How much a client may have outstanding at a scheduler.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RouteCredit {
    pub(crate) tasks: usize,
    pub(crate) bytes: u64,
}

/// Where recalled tasks are to go, and since when they have waited.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) to: Peer,
    pub(crate) since: Time,
}

/// How many tasks a route is to submit in one go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    /// It begins no job after this many.
    pub(crate) enough: usize,
    /// If its cell was chosen for the next task: the most that it takes, all with that task's needs.
    pub(crate) most: Option<usize>,
    /// How long they have waited in another cell.
    pub(crate) waited: Span,
}

impl Quota {
    pub(crate) const ANY: Self = Self { enough: usize::MAX, most: None, waited: Span::ZERO };

    pub(crate) fn at_most(tasks: usize) -> Self {
        Self { most: Some(tasks), ..Self::ANY }
    }
}

impl Route {
    pub(crate) fn new(
        peer: Peer,
        scheduler: NodeId,
        cell: CellName,
        attachment: Attachment,
    ) -> Self {
        Self {
            frontier: limits::LEAST_ALLOWANCE as u64,
            next_number: 0,
            silent: BTreeSet::new(),
            acked_outcomes: 0,
            peer,
            scheduler,
            cell,
            attachment,
            table: PendingTable::default(),
            roster: BTreeMap::new(),
            roster_version: 0,
            credit: RouteCredit::default(),
            outcome_messages: 0,
            unacked_bytes: 0,
            ack_at: None,
            heard_sum: 0,
            leaving: false,
            is_spare: false,
            others_tasks: 0,
            recalls: VecDeque::new(),
            is_busy: false,
            is_favoured: false,
            traffic: None,
        }
    }

    /// Whether the scheduler can place tasks.
    pub(crate) fn is_usable(&self) -> bool {
        !self.leaving && !self.is_spare && self.heard() > 0
    }

    /// Whether the scheduler has answered the attachment. Credit follows the roster.
    pub(crate) fn has_roster(&self) -> bool {
        self.credit.tasks > 0
    }

    /// Whether the scheduler has this worker, and hears from it.
    pub(crate) fn hears(&self, worker: &NodeId) -> bool {
        self.roster.contains_key(worker) && !self.silent.contains(worker)
    }

    /// How many workers the scheduler hears from.
    pub(crate) fn heard(&self) -> usize {
        self.roster.len() - self.silent.len()
    }

    pub(crate) fn heard_workers(&self) -> impl Iterator<Item = (&NodeId, &Arc<Profile>)> {
        self.roster.iter().filter(|(id, _)| !self.silent.contains(id))
    }

    /// Whether the scheduler hears from every worker that the `other` does.
    pub(crate) fn reaches_all_of(&self, other: &Self) -> bool {
        self.heard_sum == other.heard_sum
            || other.roster.keys().all(|id| self.hears(id) || !other.hears(id))
    }

    pub(crate) fn set_silent(&mut self, worker: NodeId, is_silent: bool) {
        if is_silent && self.hears(&worker) {
            self.silent.insert(worker);
            self.heard_sum = self.heard_sum.wrapping_sub(worker.0);
        } else if !is_silent && self.silent.remove(&worker) {
            self.heard_sum = self.heard_sum.wrapping_add(worker.0);
        }
    }

    /// How many of `workers` the scheduler hears from.
    pub(crate) fn reaches<'a>(&self, workers: impl IntoIterator<Item = &'a NodeId>) -> usize {
        workers.into_iter().filter(|worker| self.hears(worker)).count()
    }

    pub(crate) fn has_credit(&self) -> bool {
        self.is_usable()
            && self.table.len() < self.credit.tasks
            && self.table.bytes() < self.credit.bytes
    }

    pub(crate) fn revise_roster(
        &mut self,
        version: Option<u64>,
        joined: Vec<(NodeId, Arc<Profile>)>,
        left: &[NodeId],
        listed: &mut ListedWorkers,
        out: &mut Outbox,
    ) {
        for &id in left {
            self.set_silent(id, true);
            if self.roster.remove(&id).is_some() {
                listed.unlist(id);
            }
            self.silent.remove(&id);
        }
        for (id, profile) in joined {
            if self.roster.insert(id, Arc::clone(&profile)).is_none() {
                listed.list(id, &profile);
                self.heard_sum = self.heard_sum.wrapping_add(id.0);
            }
        }
        if let Some(version) = version {
            self.roster_version = version;
            self.send_ack(out);
        }
    }

    /// Takes a notice of which tasks may be granted, and answers it.
    pub(crate) fn note(&mut self, frontier: u64, ids: &[TaskId], out: &mut Outbox) {
        self.frontier = frontier;
        for &id in ids {
            if let Some(task) = self.table.get_mut(id) {
                task.number = 0;
            }
        }
        out.send(self.peer, FromClient::Noted);
    }

    pub(crate) fn has_had_outcomes(&self) -> bool {
        self.outcome_messages > 0
    }

    pub(crate) fn count_outcomes(&mut self, now: Time, bytes: usize) {
        self.outcome_messages += 1;
        self.unacked_bytes += bytes;
        let within =
            if self.unacked_bytes < limits::URGENT_BYTES { ACK_WITHIN } else { Span::ZERO };
        self.ack_at = earliest(self.ack_at, Some(now + within));
    }

    pub(crate) fn acknowledge(&mut self, out: &mut Outbox) {
        self.ack_at = None;
        self.unacked_bytes = 0;
        self.acked_outcomes = self.outcome_messages;
        self.send_ack(out);
    }

    fn send_ack(&self, out: &mut Outbox) {
        let ack = FromClient::Ack { outcomes: self.acked_outcomes, roster: self.roster_version };
        out.send(self.peer, ack);
    }

    /// Submits tasks until the quota or the credit runs out. Returns how many went.
    /// `batch` is an empty buffer to gather them in.
    // Inside the driver's turn, its loop would run out of registers.
    #[inline(never)]
    pub(crate) fn submit<S: Source>(
        &mut self,
        now: Time,
        Quota { enough, most, waited }: Quota,
        backlog: &mut Backlog<S>,
        batch: &mut Vec<Task>,
        out: &mut Outbox,
    ) -> usize {
        if self.ack_at.is_some() && !backlog.source.is_backed_up() {
            self.acknowledge(out);
        }
        let mut sent = 0;
        let mut batch_class = Class::default();
        let mut batch_bytes = 0;
        let mut jobs = Vec::new();
        let (is_chosen, most) = (most.is_some(), most.unwrap_or(usize::MAX));
        while self.has_credit() && sent < most {
            let Some(Next { class, tag, starts_job }) = backlog.peek(now) else { break };
            let is_full = batch.len() == limits::BATCH || batch_bytes >= limits::BATCH_BYTES;
            let needs_another_choice = sent > 0
                && ((is_chosen && class.placement.needs != batch_class.placement.needs)
                    || (is_member(tag) && batch_class.gang().is_none()));
            if (sent >= enough && (starts_job || is_full)) || needs_another_choice {
                break;
            }
            if is_full
                || class != batch_class
                || (starts_job && class.placement.policy.gauges_loads())
            {
                let class = std::mem::replace(&mut batch_class, class);
                self.send(backlog, class, waited, &mut jobs, batch, out);
                batch_bytes = 0;
            }
            let before = batch.len();
            let most_tasks =
                limits::BATCH.min(before + (self.credit.tasks - self.table.len()).min(most - sent));
            let credit_bytes = self.credit.bytes.saturating_sub(self.table.bytes()) as usize;
            let most_bytes = limits::BATCH_BYTES.min(credit_bytes.saturating_add(batch_bytes));
            backlog.take(&mut self.table, |id, task| {
                task.number = 0;
                if batch_class.attempt.tracked {
                    task.number = self.next_number;
                    self.next_number += 1;
                }
                let work = match task.spec.work {
                    Work::Real { .. } => Work::Real { retries: task.retries.into() },
                    synthetic => synthetic,
                };
                let payload = task.spec.payload.clone();
                batch_bytes += payload.len();
                batch.push(Task { id, work, payload });
                batch.len() < most_tasks && batch_bytes < most_bytes
            });
            sent += batch.len() - before;
            let band = if is_member(tag) { Band::of_size(1) } else { backlog.source.band_of(tag) };
            if band != Band::of_size(1) {
                jobs.push(JobPart { band, tasks: before as u32..batch.len() as u32 });
            }
        }
        self.send(backlog, batch_class, waited, &mut jobs, batch, out);
        sent
    }

    fn send<S: Source>(
        &mut self,
        backlog: &mut Backlog<S>,
        mut class: Class,
        waited: Span,
        jobs: &mut Vec<JobPart>,
        batch: &mut Vec<Task>,
        out: &mut Outbox,
    ) {
        if batch.is_empty() {
            return;
        }
        // The next batch is likely to be as long.
        let tasks = std::mem::replace(batch, Vec::with_capacity(batch.len()));
        self.table.classes.charge(&mut class, &tasks);
        let serial = backlog.next_serial();
        out.send(
            self.peer,
            FromClient::Submit { serial, waited, class, jobs: std::mem::take(jobs), tasks },
        );
    }
}
