//! Releases: telling workers which outcomes their clients have, so that they can forget those.

use spadger_core::{Attachment, Span, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Grant, ToWorker, limits};

use super::{KnownWorker, Workers};

/// How long a release waits for a grant to share a packet with. Longer saves packets on a quiet
/// fleet; shorter lets workers forget outcomes sooner.
const RELEASE_WITHIN: Span = Span::millis(500);

/// Outcomes that a worker keeps until the client has acknowledged them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub(crate) worker: Peer,
    pub(crate) attachment: Attachment,
    pub(crate) count: u32,
    /// Their output.
    pub(crate) bytes: usize,
}

impl Workers {
    /// Notes that a worker may forget some outcomes. It is told with its next grant, or soon.
    pub(crate) fn owe_release(&mut self, now: Time, receipt: Receipt) {
        let Receipt { worker: peer, attachment, count, bytes } = receipt;
        self.all[peer].release_bytes += bytes;
        if !self.is_eligible(peer) || self.all[peer].release_bytes >= limits::URGENT_BYTES {
            // It is waiting for this, to leave or to send more.
            self.release_at = Some(now);
        }
        let releases = &mut self.all[peer].releases;
        if releases.is_empty() {
            self.owed_releases.push(peer);
            self.release_at.get_or_insert(now + RELEASE_WITHIN);
        }
        match releases.iter_mut().find(|(owed, _)| *owed == attachment) {
            Some((_, owed)) => *owed = owed.saturating_add(count),
            None => releases.push((attachment, count)),
        }
    }

    pub(crate) fn release_deadline(&self) -> Option<Time> {
        self.release_at
    }

    pub(crate) fn send_all_releases(&mut self, out: &mut Outbox) {
        self.release_at = None;
        for peer in self.owed_releases.drain(..) {
            self.all[peer].send_releases(peer, out);
        }
    }
}

impl KnownWorker {
    /// Sends a grant, in one packet with the releases that the worker is owed.
    pub(crate) fn send_grant(&mut self, peer: Peer, grant: Grant, out: &mut Outbox) {
        self.send_releases(peer, out);
        out.send(peer, ToWorker::Grant(grant));
    }

    pub(crate) fn send_releases(&mut self, peer: Peer, out: &mut Outbox) {
        self.release_bytes = 0;
        for (attachment, count) in self.releases.drain(..) {
            out.send(peer, ToWorker::Release { attachment, count });
        }
    }
}
