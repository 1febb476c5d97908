//! Keeping each attachment's [allowance](crate::allowance): notices out, held grants on or back.

use spadger_core::Time;
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Amounts, Grant, ToWorker};

use super::Books;
use crate::allowance::HeldGrant;
use crate::batch::{AttachmentKey, UnboundBatch};

impl Books {
    /// Takes back the grants that have been held too long, and returns their tasks.
    pub(crate) fn expire_held_grants(&mut self, now: Time, out: &mut Outbox) -> Vec<UnboundBatch> {
        let mut expired = Vec::new();
        for &key in &self.active_allowances {
            expired.extend(self.attachments[key].allowance.expire(now));
        }
        self.undo(expired, out)
    }

    /// Takes back the grants that are held for a worker, and returns their tasks.
    pub(crate) fn recall_from_worker(
        &mut self,
        worker: Peer,
        out: &mut Outbox,
    ) -> Vec<UnboundBatch> {
        let mut recalled = Vec::new();
        for &key in &self.active_allowances {
            recalled.extend(self.attachments[key].allowance.recall(|held| held.worker == worker));
        }
        self.undo(recalled, out)
    }

    /// Takes back the grants that are held for an attachment, and returns their tasks.
    pub(crate) fn recall(&mut self, key: AttachmentKey, out: &mut Outbox) -> Vec<UnboundBatch> {
        let recalled = self.attachments[key].allowance.recall(|_| true);
        self.undo(recalled, out)
    }

    /// Ends a turn by sending the notices that are due.
    pub(crate) fn give_notices(&mut self, now: Time, out: &mut Outbox) {
        self.active_allowances.retain(|&key| {
            let entry = &mut self.attachments[key];
            let round_trip = self.clients[entry.client].round_trip;
            entry.allowance.give_notice(now, round_trip, &entry.table, entry.client, out);
            entry.allowance.deadline().is_some()
        });
    }

    pub(crate) fn notice_deadline(&self) -> Option<Time> {
        let allowances = self.active_allowances.iter().map(|&key| &self.attachments[key].allowance);
        allowances.filter_map(|allowance| allowance.deadline()).min()
    }

    /// Takes a client's answer to a notice. If that lets its tasks be granted again, it returns those
    /// that were parked.
    pub(crate) fn noted(
        &mut self,
        from: Peer,
        out: &mut Outbox,
    ) -> Result<Option<Vec<UnboundBatch>>, Violation> {
        let key = self.clients[from].own.ok_or(Violation::UNEXPECTED)?;
        let entry = &mut self.attachments[key];
        let was_overdue = entry.allowance.is_overdue();
        let held = entry.allowance.note(&entry.table).ok_or(Violation::UNEXPECTED)?;
        let has_caught_up = was_overdue && !entry.allowance.is_overdue();
        for HeldGrant { worker, grant, .. } in held {
            self.workers[worker].send_grant(worker, grant, out);
        }
        Ok(has_caught_up.then(|| self.unpark(from)))
    }

    /// The result is the oldest first.
    fn undo(&mut self, held: Vec<HeldGrant>, out: &mut Outbox) -> Vec<UnboundBatch> {
        let mut batches = Vec::new();
        for HeldGrant { worker, grant, age, .. } in held {
            let Grant { attachment, class, is_capped, answers, tasks, .. } = grant;
            if is_capped {
                self.quotas.refund(
                    attachment.tenant,
                    worker,
                    &Amounts::of(&class, tasks.len() as u64),
                );
            }
            tracing::debug!(?attachment, count = tasks.len(), "recalling a held grant");
            if answers > 0 {
                out.send(worker, ToWorker::Refuse { count: answers });
            }
            batches.extend(self.take_back(worker, attachment, age, class, tasks, out));
        }
        batches
    }
}
