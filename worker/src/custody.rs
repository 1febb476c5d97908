//! Orders about a whole attachment, or some of its tasks: fences, cancels, and its client's leaving.

use spadger_core::{Attachment, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{FromWorker, Outcome, Status, Task, Verdict, limits};

use crate::ledger::AccountKey;
use crate::{Executor, Worker};

impl<E: Executor> Worker<E> {
    /// Hands an attachment to its new scheduler, and names every task of it that started here.
    pub(crate) fn fence(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        epoch: u32,
        out: &mut Outbox,
    ) {
        if !self.tombstones.fence(attachment, epoch) {
            tracing::debug!(?attachment, epoch, "ignoring a fence that a later one has replaced");
            return;
        }
        if let Some(account) = self.ledger.find(attachment) {
            self.drop_waiting(now, account);
            self.ledger.transfer(account, from);
            let started: Vec<_> =
                self.slots.ids(account).chain(self.ledger.ended_ids(account)).collect();
            for ids in started.chunks(limits::BATCH) {
                out.send(from, FromWorker::Started { attachment, epoch, ids: ids.to_vec() });
            }
        }
        let certain = self.tombstones.is_certain_of(attachment);
        tracing::debug!(?attachment, epoch, certain, "fenced");
        out.send(from, FromWorker::Fenced { attachment, epoch, certain });
    }

    /// Gives an attachment back to its own scheduler, unless another has adopted it meanwhile.
    pub(crate) fn reclaim(&mut self, from: Peer, attachment: Attachment) {
        if let Some(account) = self.ledger.find(attachment)
            && !self.tombstones.is_fenced(attachment)
        {
            self.ledger.transfer(account, from);
        }
    }

    pub(crate) fn cancel(&mut self, now: Time, account: AccountKey, mut ids: Vec<TaskId>) {
        self.unstage(now);
        ids.sort_unstable();
        let is_named = |id| ids.binary_search(&id).is_ok();
        self.slots.cancel(now, account, is_named);
        for task in self.take_waiting(account, |task| is_named(task.id)) {
            self.ledger.account(account).record(Outcome::bare(task.id, Status::Cancelled));
        }
    }

    /// Takes a client's verdict on this worker. If it is shunned, that client's waiting tasks go back.
    pub(crate) fn hear_verdict(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        verdict: Verdict,
        out: &mut Outbox,
    ) {
        match verdict {
            Verdict::Cleared | Verdict::Trial => return self.health.clear(attachment.tenant),
            Verdict::Sick(cause) => self.health.note(now, &cause, Some(attachment.tenant)),
            Verdict::Paused => {}
        }
        let Some(account) = self.ledger.find_for(from, attachment) else { return };
        self.unstage(now);
        let mut grants = Vec::new();
        for lane in self.lanes.iter_mut() {
            grants
                .extend(std::iter::from_fn(|| lane.fetched.take_first(|it| it.account == account)));
        }
        // Each goes to the front of its pool, so the oldest goes last.
        for grant in grants.into_iter().rev() {
            self.return_grant(grant, out);
        }
    }

    /// Lets the account's running tasks go on, but starts no more: someone else will place those.
    pub(crate) fn orphan(&mut self, now: Time, account: AccountKey) {
        self.drop_waiting(now, account);
        self.ledger.orphan(account, now + self.config.grace);
    }

    /// Stops the account's tasks, and drops their outcomes.
    pub(crate) fn abandon(&mut self, now: Time, account: AccountKey) {
        self.drop_waiting(now, account);
        self.slots.cancel(now, account, |_| true);
        self.ledger.abandon(account);
    }

    /// Abandons an account that its client may still ask for. The worker cannot then say which of
    /// its tasks started.
    pub(crate) fn give_up_on(&mut self, now: Time, account: AccountKey) {
        let attachment = self.ledger.get(account).attachment();
        tracing::debug!(?attachment, "its client has not come back");
        self.tombstones.note_dropped_outcomes(attachment);
        self.abandon(now, account);
    }

    /// Ends an attachment that its client wants nothing more of.
    pub(crate) fn close(&mut self, now: Time, from: Peer, attachment: Attachment) {
        let may_close = |&account: &AccountKey| {
            self.ledger.get(account).custodian().is_none_or(|custodian| custodian == from)
        };
        if let Some(account) = self.ledger.find(attachment).filter(may_close) {
            self.abandon(now, account);
        }
        self.end_handlers(|other, _| other == attachment);
    }

    /// Ends an attachment whose job an operator has cancelled.
    pub(crate) fn dismiss(&mut self, now: Time, from: Peer, attachment: Attachment) {
        let may_dismiss = |&account: &AccountKey| {
            self.answering_custodian(account).is_none_or(|custodian| custodian == from)
        };
        if let Some(account) = self.ledger.find(attachment).filter(may_dismiss) {
            self.tombstones.note_dismissal(attachment);
            self.abandon(now, account);
        }
        self.end_handlers(|other, _| other == attachment);
    }

    pub(crate) fn answering_custodian(&self, account: AccountKey) -> Option<Peer> {
        self.ledger.get(account).custodian().filter(|&peer| self.schedulers.is_answering(peer))
    }

    fn drop_waiting(&mut self, now: Time, account: AccountKey) {
        self.unstage(now);
        let dropped = self.take_waiting(account, |_| true);
        let account = self.ledger.account(account);
        account.drop_tasks(dropped.len());
        if let Some(loader) = &mut self.loader {
            loader.forget_attachment(account.attachment());
        }
    }

    fn take_waiting(&mut self, account: AccountKey, unwanted: impl Fn(&Task) -> bool) -> Vec<Task> {
        let mut taken = Vec::new();
        for lane in self.lanes.iter_mut() {
            lane.pinned.remove(account, &unwanted, &mut taken);
            lane.fetched.remove(account, &unwanted, &mut taken);
        }
        if let Some(loader) = &mut self.loader {
            loader.remove(account, &unwanted, &mut taken);
        }
        taken
    }
}
