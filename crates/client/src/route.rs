//! One live attachment: a connection to a scheduler, and what has been sent down it.

use std::collections::BTreeMap;
use std::sync::Arc;

use spadger_protocol::{
    Attachment, Class, Message, NodeId, Outbox, Peer, Profile, Source, Span, Task, Time, Traffic,
    Work, earliest, limits,
};

use crate::backlog::Backlog;
use crate::table::Table;

/// How long an acknowledgement waits for a submission to share a packet with.
const ACK_WITHIN: Span = Span::millis(20);

#[derive(Debug)]
pub(crate) struct Route {
    peer: Peer,
    pub(crate) scheduler: NodeId,
    pub(crate) attachment: Attachment,
    pub(crate) table: Table,
    /// The workers that the scheduler may grant to.
    pub(crate) roster: BTreeMap<NodeId, Arc<Profile>>,
    roster_version: u64,
    pub(crate) room_tasks: usize,
    pub(crate) room_bytes: u64,
    outcome_messages: u64,
    unacked_bytes: usize,
    pub(crate) ack_at: Option<Time>,
    pub(crate) leaving: bool,
    /// The answer to the last `CountTraffic`, once it has come.
    pub(crate) traffic: Option<Traffic>,
}

impl Route {
    pub(crate) fn new(peer: Peer, scheduler: NodeId, attachment: Attachment) -> Self {
        Self {
            peer,
            scheduler,
            attachment,
            table: Table::default(),
            roster: BTreeMap::new(),
            roster_version: 0,
            room_tasks: 0,
            room_bytes: 0,
            outcome_messages: 0,
            unacked_bytes: 0,
            ack_at: None,
            leaving: false,
            traffic: None,
        }
    }

    /// Whether the scheduler can place tasks.
    pub(crate) fn is_usable(&self) -> bool {
        !self.leaving && !self.roster.is_empty()
    }

    /// Whether the scheduler has answered the attachment. Room follows the roster.
    pub(crate) fn has_roster(&self) -> bool {
        self.room_tasks > 0
    }

    /// How many of `workers` the scheduler has.
    pub(crate) fn reaches<'a>(&self, workers: impl IntoIterator<Item = &'a NodeId>) -> usize {
        workers.into_iter().filter(|worker| self.roster.contains_key(worker)).count()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.is_usable()
            && self.table.len() < self.room_tasks
            && self.table.bytes() < self.room_bytes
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
        }
        self.roster.extend(joined);
        if let Some(version) = version {
            self.roster_version = version;
            self.acknowledge(out);
        }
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
        (self.ack_at, self.unacked_bytes) = (None, 0);
        out.send(
            self.peer,
            Message::Ack { outcomes: self.outcome_messages, roster: self.roster_version },
        );
    }

    /// Submits whole jobs until `enough` tasks have gone, or room runs out. Returns how many went.
    // Inside the driver's turn, its loop would run out of registers.
    #[inline(never)]
    pub(crate) fn submit<S: Source>(
        &mut self,
        now: Time,
        enough: usize,
        backlog: &mut Backlog<S>,
        scratch: &mut Vec<Task>,
        out: &mut Outbox,
    ) -> usize {
        let (mut sent, mut bytes, mut batch_class) = (0, 0, Class::default());
        while self.has_room()
            && let Some((class, new_job)) = backlog.peek(now)
        {
            let full = scratch.len() == limits::BATCH || bytes >= limits::BATCH_BYTES;
            if sent >= enough && (new_job || full) {
                break;
            }
            if full || class != batch_class || (new_job && class.policy.samples_per_job()) {
                self.send(std::mem::replace(&mut batch_class, class), scratch, out);
                bytes = 0;
            }
            let most = (limits::BATCH - scratch.len()).min(self.room_tasks - self.table.len());
            let most_bytes =
                (limits::BATCH_BYTES - bytes).min((self.room_bytes - self.table.bytes()) as usize);
            let before = (scratch.len(), bytes);
            backlog.take(|task| {
                let work = match task.spec.work {
                    Work::Real { .. } => Work::Real { retries: task.retries },
                    synthetic => synthetic,
                };
                let payload = task.spec.payload.clone();
                bytes += payload.len();
                scratch.push(Task { id: self.table.insert(task), work, payload });
                scratch.len() - before.0 < most && bytes - before.1 < most_bytes
            });
            sent += scratch.len() - before.0;
        }
        self.send(batch_class, scratch, out);
        sent
    }

    fn send(&mut self, class: Class, scratch: &mut Vec<Task>, out: &mut Outbox) {
        if scratch.is_empty() {
            return;
        }
        if self.ack_at.is_some() {
            self.acknowledge(out);
        }
        let mut tasks = Vec::with_capacity(scratch.len());
        tasks.append(scratch);
        out.send(self.peer, Message::Submit { class, tasks });
    }
}
