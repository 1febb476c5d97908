//! Taking over an attachment from a scheduler that its client has given up on.
//!
//! The old scheduler could grant only to the workers in the client's roster. Each of those is
//! *fenced*: it refuses the attachment's grants from then on, and names the tasks that started
//! there. So:
//!
//! - A task that is named carries on, and its outcome comes through this scheduler.
//! - Once every worker has answered, a task that none named never started and never will, even if
//!   the old scheduler is still alive. The client submits it again, and spends no retry.
//! - A worker that does not answer may only be cut off, so the adoption waits long for it. But the
//!   client is soon told which workers those are, and moves on with every task that they cannot have.
//! - A fence has an *epoch*, which rises with each adopter. A worker ignores an older one, so an
//!   adopter that was itself given up on cannot take the tasks back.
//!
//! For example, a client had tasks 0 to 2 at a scheduler with the workers A and B:
//!
//! ```text
//! client ──Adopt [A, B]──▶ adopter ──Fence──▶ A and B
//! client ◀─Started [0]──── adopter ◀─Started [0], Fenced── A      task 0 runs on at A
//! client ◀─Adopted──────── adopter ◀─Fenced─────────────── B      tasks 1 and 2 start afresh
//! ```

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{Attachment, NodeId, Span, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{ToClient, ToWorker};

use crate::batch::AttachmentKey;
use crate::recent::Recent;
use crate::workers::Workers;

/// Departed workers remembered. A roster lists one only until its client hears that it left.
const MAX_DEPARTED: usize = 4096;
/// How long a worker whose connection has ended gets to dial again. It may be this scheduler that
/// was cut off, and its client that came back first.
const RETURN_WITHIN: Span = Span::secs(3);

/// The adoptions in progress.
#[derive(Debug, Default)]
pub(crate) struct Adoptions {
    open: BTreeMap<AttachmentKey, Adoption>,
    departed: Recent<NodeId, WorkerExit, MAX_DEPARTED>,
}

/// How a worker left this scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerExit {
    /// It started nothing that its clients lack the outcome of, and never will. It needs no fence.
    Clean,
    /// Its connection ended, and it has not dialled again.
    Abrupt,
}

/// A client's request to adopt.
#[derive(Debug)]
pub(crate) struct AdoptionRequest {
    pub(crate) client: Peer,
    pub(crate) attachment: Attachment,
    pub(crate) epoch: u32,
    pub(crate) roster: Vec<NodeId>,
    /// Whether those workers are on their way from another cell. That one has left here before then
    /// says nothing of whether it is alive.
    pub(crate) are_moving: bool,
    /// Until when a worker that is not connected is expected to be at any moment.
    pub(crate) expect_until: Time,
    /// When such a worker is given up on.
    pub(crate) give_up_at: Time,
}

/// An adoption whose workers have not all answered. Each time is `None` once it has passed.
#[derive(Debug)]
struct Adoption {
    client: Peer,
    attachment: Attachment,
    epoch: u32,
    awaited: BTreeSet<NodeId>,
    /// Workers that have answered, but had forgotten some tasks.
    forgetful: Vec<NodeId>,
    are_moving: bool,
    has_reported: bool,
    expect_until: Option<Time>,
    /// When the workers that departed abruptly are given up on.
    give_up_departed_at: Option<Time>,
    give_up_at: Option<Time>,
}

impl Adoptions {
    pub(crate) fn begin(
        &mut self,
        now: Time,
        key: AttachmentKey,
        request: AdoptionRequest,
        workers: &Workers,
        out: &mut Outbox,
    ) {
        let AdoptionRequest {
            client,
            attachment,
            epoch,
            roster,
            are_moving,
            expect_until,
            give_up_at,
        } = request;
        let needs_fence = |id: &NodeId| self.departed.get(id) != Some(&WorkerExit::Clean);
        let awaited: BTreeSet<_> = roster.into_iter().filter(needs_fence).collect();
        tracing::debug!(?attachment, epoch, workers = awaited.len(), "adopting");
        for peer in awaited.iter().filter_map(|&id| workers.find(id)) {
            out.send(peer, ToWorker::Fence { attachment, epoch });
        }
        let departed_return_by =
            if are_moving { give_up_at } else { expect_until.max(now + RETURN_WITHIN) };
        let adoption = Adoption {
            client,
            attachment,
            epoch,
            awaited,
            forgetful: Vec::new(),
            are_moving,
            has_reported: false,
            expect_until: Some(expect_until),
            give_up_departed_at: Some(departed_return_by.min(give_up_at)),
            give_up_at: Some(give_up_at),
        };
        self.open.insert(key, adoption);
    }

    pub(crate) fn abandon(&mut self, key: AttachmentKey) {
        self.open.remove(&key);
    }

    /// The epoch of the fence for this attachment that `worker` has yet to answer, if any.
    #[inline]
    pub(crate) fn unanswered_fence(&self, key: AttachmentKey, worker: NodeId) -> Option<u32> {
        let adoption = self.open.get(&key)?;
        adoption.awaited.contains(&worker).then_some(adoption.epoch)
    }

    /// Whether a client waits to hear if workers have moved here.
    pub(crate) fn awaits_move_for(&self, client: Peer) -> bool {
        self.open.values().any(|open| open.client == client && open.are_moving)
    }

    /// Expects the workers that are moving for a silent client `until` then. It could not have
    /// noticed that they have stayed at home after all.
    pub(crate) fn expect_moves_until(&mut self, client: Peer, until: Time) {
        let moves = self.open.values_mut().filter(|open| open.client == client && open.are_moving);
        for adoption in moves.filter(|open| open.expect_until.is_some()) {
            adoption.expect_until = Some(until);
        }
    }

    pub(crate) fn is_awaiting(&self, worker: NodeId) -> bool {
        self.open.values().any(|adoption| adoption.awaited.contains(&worker))
    }

    /// Fences a worker that has only now connected.
    pub(crate) fn greet(&self, peer: Peer, worker: NodeId, out: &mut Outbox) {
        for adoption in self.open.values().filter(|adoption| adoption.awaited.contains(&worker)) {
            let Adoption { attachment, epoch, .. } = *adoption;
            out.send(peer, ToWorker::Fence { attachment, epoch });
        }
    }

    /// Takes the end of a worker's answer.
    pub(crate) fn fenced(&mut self, key: AttachmentKey, worker: NodeId, certain: bool) {
        if let Some(adoption) = self.open.get_mut(&key) {
            adoption.awaited.remove(&worker);
            if !certain {
                adoption.forgetful.push(worker);
            }
        }
    }

    pub(crate) fn depart(&mut self, now: Time, worker: NodeId, departure: WorkerExit) {
        if self.departed.get(&worker) == Some(&WorkerExit::Clean) {
            return;
        }
        self.departed.insert(worker, departure);
        for adoption in self.open.values_mut().filter(|open| open.awaited.contains(&worker)) {
            match departure {
                WorkerExit::Clean => {
                    adoption.awaited.remove(&worker);
                }
                WorkerExit::Abrupt => {
                    let at = adoption.give_up_departed_at.max(Some(now + RETURN_WITHIN));
                    adoption.give_up_departed_at = at.min(adoption.give_up_at);
                }
            }
        }
    }

    /// Tells clients which workers are holding their adoptions up, and ends those that have no one
    /// left to wait for.
    pub(crate) fn advance(&mut self, now: Time, workers: &Workers, out: &mut Outbox) {
        self.open.retain(|_, adoption| {
            for time in [
                &mut adoption.expect_until,
                &mut adoption.give_up_departed_at,
                &mut adoption.give_up_at,
            ] {
                time.take_if(|time| *time <= now);
            }
            // A connected worker answers, or in the end goes down.
            let may_answer = |id: &NodeId| match workers.find(*id) {
                Some(_) => true,
                None if self.departed.get(id).is_some() => adoption.give_up_departed_at.is_some(),
                None => adoption.give_up_at.is_some(),
            };
            if !adoption.awaited.iter().any(may_answer) {
                adoption.conclude(out);
                return false;
            }
            let is_expected = |id: &NodeId| match workers.find(*id) {
                Some(peer) => !workers[peer].is_silent,
                None => adoption.expect_until.is_some(),
            };
            if !adoption.has_reported && !adoption.awaited.iter().any(is_expected) {
                adoption.report(out);
            }
            true
        });
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let times =
            |open: &Adoption| [open.expect_until, open.give_up_departed_at, open.give_up_at];
        self.open.values().flat_map(times).flatten().min()
    }
}

impl Adoption {
    fn report(&mut self, out: &mut Outbox) {
        self.has_reported = true;
        let (attachment, epoch, forgetful) = (self.attachment, self.epoch, self.forgetful.clone());
        let silent: Vec<_> = self.awaited.iter().copied().collect();
        tracing::debug!(?attachment, ?silent, ?forgetful, "these have not vouched");
        out.send(self.client, ToClient::Unanswered { attachment, epoch, silent, forgetful });
    }

    fn conclude(&mut self, out: &mut Outbox) {
        let certain = self.awaited.is_empty() && self.forgetful.is_empty();
        if !certain {
            self.report(out);
        }
        tracing::debug!(attachment = ?self.attachment, certain, "adopted");
        out.send(
            self.client,
            ToClient::Adopted { attachment: self.attachment, epoch: self.epoch, certain },
        );
    }
}
