//! Taking over an attachment from a scheduler that its client has given up on.
//!
//! The old scheduler could grant only to the workers in the client's roster. Each of those is
//! *fenced*: it refuses the attachment's grants from then on, and names the tasks that started
//! there. So:
//!
//! - A task that is named carries on, and its outcome comes through this scheduler.
//! - Once every worker has answered, a task that none named never started and never will, even if
//!   the old scheduler is still alive. The client submits it again, and spends no retry.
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

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spadger_protocol::{Attachment, NodeId, Outbox, Peer, Time, ToClient, ToWorker};

use crate::batch::AttachmentKey;
use crate::workers::Workers;

/// Departed workers remembered. A roster lists one only until its client hears that it left.
const MAX_DEPARTED: usize = 4096;

/// The adoptions in progress.
#[derive(Debug, Default)]
pub(crate) struct Adoptions {
    open: BTreeMap<AttachmentKey, Adoption>,
    /// Workers that drained to nothing, and so need no fence. The newest is at the back.
    departed: VecDeque<NodeId>,
}

/// A client's request to adopt.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) client: Peer,
    pub(crate) attachment: Attachment,
    pub(crate) epoch: u32,
    pub(crate) roster: Vec<NodeId>,
    pub(crate) give_up_at: Time,
}

/// An adoption whose workers have not all answered.
#[derive(Debug)]
struct Adoption {
    client: Peer,
    attachment: Attachment,
    epoch: u32,
    awaited: BTreeSet<NodeId>,
    certain: bool,
    /// When workers that have not connected are given up on. Connected ones answer or go down.
    give_up_at: Option<Time>,
}

impl Adoptions {
    pub(crate) fn begin(
        &mut self,
        key: AttachmentKey,
        request: Request,
        workers: &Workers,
        out: &mut Outbox,
    ) {
        let Request { client, attachment, epoch, roster, give_up_at } = request;
        let mut awaited = BTreeSet::from_iter(roster);
        for id in &self.departed {
            awaited.remove(id);
        }
        tracing::debug!(?attachment, epoch, workers = awaited.len(), "adopting");
        for peer in awaited.iter().filter_map(|&id| workers.find(id)) {
            out.send(peer, ToWorker::Fence { attachment, epoch });
        }
        let give_up_at = Some(give_up_at);
        self.open.insert(
            key,
            Adoption { client, attachment, epoch, awaited, certain: true, give_up_at },
        );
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

    pub(crate) fn await_worker(&self, worker: NodeId) -> bool {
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
            adoption.certain &= certain;
        }
    }

    /// Notes that a worker started nothing that its clients lack the outcome of, and never will.
    pub(crate) fn depart(&mut self, worker: NodeId) {
        if self.departed.len() == MAX_DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back(worker);
        for adoption in self.open.values_mut() {
            adoption.awaited.remove(&worker);
        }
    }

    /// Ends the adoptions that have no one left to wait for.
    pub(crate) fn advance(&mut self, now: Time, workers: &Workers, out: &mut Outbox) {
        self.open.retain(|_, adoption| {
            adoption.give_up_at.take_if(|at| *at <= now);
            let may_answer =
                |&id: &NodeId| adoption.give_up_at.is_some() || workers.find(id).is_some();
            if adoption.awaited.iter().any(may_answer) {
                return true;
            }
            let attachment = adoption.attachment;
            let certain = adoption.certain && adoption.awaited.is_empty();
            tracing::debug!(?attachment, certain, "adopted");
            out.send(adoption.client, ToClient::Adopted { attachment, certain });
            false
        });
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.open.values().filter_map(|adoption| adoption.give_up_at).min()
    }
}
