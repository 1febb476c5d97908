//! One live attachment: a connection to a scheduler, and what has been sent down it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, TaskId, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Band, Class, FromClient, JobPart, Profile, Task, Traffic, Work, limits};

use crate::Source;
use crate::backlog::{Backlog, Next};
use crate::table::PendingTable;

/// How long an acknowledgement waits for a submission to share a packet with.
const ACK_WITHIN: Span = Span::millis(20);

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) peer: Peer,
    pub(crate) scheduler: NodeId,

    pub(crate) attachment: Attachment,
    pub(crate) table: PendingTable,
    /// The workers that the scheduler may grant to.
    pub(crate) roster: BTreeMap<NodeId, Arc<Profile>>,
    /// Those of them that have stopped answering it.
    pub(crate) silent: BTreeSet<NodeId>,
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
    /// The answer to the last `CountTraffic`, once it has come.
    pub(crate) traffic: Option<Traffic>,
}

/// How much a client may have outstanding at a scheduler.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RouteCredit {
    pub(crate) tasks: usize,
    pub(crate) bytes: u64,
}

impl Route {
    pub(crate) fn new(peer: Peer, scheduler: NodeId, attachment: Attachment) -> Self {
        Self {
            frontier: limits::LEAST_ALLOWANCE as u64,
            next_number: 0,
            silent: BTreeSet::new(),
            acked_outcomes: 0,
            peer,
            scheduler,

            attachment,
            table: PendingTable::default(),
            roster: BTreeMap::new(),
            roster_version: 0,
            credit: RouteCredit::default(),
            outcome_messages: 0,
            unacked_bytes: 0,
            ack_at: None,
            leaving: false,
            traffic: None,
        }
    }

    /// Whether the scheduler can place tasks.
    pub(crate) fn is_usable(&self) -> bool {
        !self.leaving && self.roster.len() > self.silent.len()
    }

    /// Whether the scheduler has answered the attachment. Credit follows the roster.
    pub(crate) fn has_roster(&self) -> bool {
        self.credit.tasks > 0
    }

    /// Whether the scheduler has this worker, and hears from it.
    pub(crate) fn hears(&self, worker: &NodeId) -> bool {
        self.roster.contains_key(worker) && !self.silent.contains(worker)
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
        out: &mut Outbox,
    ) {
        for id in left {
            self.roster.remove(id);
            self.silent.remove(id);
        }
        self.roster.extend(joined);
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

    /// Submits whole jobs until `enough` tasks have gone, or credit runs out. Returns how many went.
    /// `batch` is an empty buffer to gather them in.
    // Inside the driver's turn, its loop would run out of registers.
    #[inline(never)]
    pub(crate) fn submit<S: Source>(
        &mut self,
        now: Time,
        enough: usize,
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
        while self.has_credit() {
            let Some(Next { class, tag, starts_job }) = backlog.peek(now) else { break };
            let is_full = batch.len() == limits::BATCH || batch_bytes >= limits::BATCH_BYTES;
            if sent >= enough && (starts_job || is_full) {
                break;
            }
            if is_full
                || class != batch_class
                || (starts_job && class.placement.policy.gauges_loads())
            {
                let class = std::mem::replace(&mut batch_class, class);
                self.send(backlog, class, &mut jobs, batch, out);
                batch_bytes = 0;
            }
            let before = batch.len();
            let most_tasks = limits::BATCH.min(before + self.credit.tasks - self.table.len());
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
            let band = backlog.source.band_of(tag);
            if band != Band::of_size(1) {
                jobs.push(JobPart { band, tasks: before as u32..batch.len() as u32 });
            }
        }
        self.send(backlog, batch_class, &mut jobs, batch, out);
        sent
    }

    fn send<S: Source>(
        &mut self,
        backlog: &mut Backlog<S>,
        mut class: Class,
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
            FromClient::Submit { serial, class, jobs: std::mem::take(jobs), tasks },
        );
    }
}
