//! The part of a worker that answers for each attachment: whose it is, and what it is owed.

mod orphans;

use spadger_core::{Attachment, Span, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{AccountEntry, FromWorker, Occupancy, limits};

use crate::dispatcher::Dispatcher;
use crate::ledger::{AccountKey, Ledger};
use crate::schedulers::Schedulers;
use crate::tombstones::Tombstones;
use crate::{Executor, WorkerConfig};

#[derive(Debug)]
pub(crate) struct Custody {
    ledger: Ledger,
    tombstones: Tombstones,
    grace: Span,
    keep_for: Span,
}

impl Custody {
    pub(crate) fn new(&WorkerConfig { most_output, grace, keep_for, .. }: &WorkerConfig) -> Self {
        Self {
            ledger: Ledger::new(most_output),
            tombstones: Tombstones::default(),
            grace,
            keep_for,
        }
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[inline]
    pub(crate) fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    #[inline]
    pub(crate) fn is_fenced(&self, attachment: Attachment) -> bool {
        self.tombstones.is_fenced(attachment)
    }

    /// Whether it could still say, of every attachment, which tasks have started here.
    pub(crate) fn is_certain_of_all(&self) -> bool {
        self.tombstones.is_certain_of_all()
    }

    /// The tasks that `scheduler` has custody of, by attachment and priority, for `spadger jobs`.
    /// Orphans are listed for every scheduler, with their outcomes, until their last task has stopped.
    pub(crate) fn occupants(
        &self,
        now: Time,
        scheduler: Peer,
        dispatcher: &Dispatcher<impl Executor>,
    ) -> Vec<AccountEntry> {
        let (mut groups, schedulers) = (dispatcher.occupancy(now), dispatcher.schedulers());
        for (account, _) in self.ledger.iter() {
            let is_orphan = self.answering_custodian(account, schedulers).is_none();
            let kept = if is_orphan { self.ledger.ended_ids(account).count() } else { 0 };
            if kept > 0 {
                groups.entry((account, 0)).or_default().kept = kept as u32;
            }
        }
        let entries = groups.into_iter().filter_map(|((key, priority), group)| {
            let (account, custodian) =
                (self.ledger.get(key), self.answering_custodian(key, schedulers));
            custodian.is_none_or(|custodian| custodian == scheduler).then(|| AccountEntry {
                attachment: account.attachment(),
                client: account.client(),
                occupancy: Occupancy { priority, ..group },
                is_orphan: custodian.is_none(),
            })
        });
        entries.take(limits::BATCH).collect()
    }

    /// Hands an attachment to its new scheduler, and names every task of it that started here.
    pub(crate) fn fence(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        epoch: u32,
        dispatcher: &mut Dispatcher<impl Executor>,
        out: &mut Outbox,
    ) {
        if !self.tombstones.fence(attachment, epoch) {
            tracing::debug!(?attachment, epoch, "ignoring a fence that a later one has replaced");
            return;
        }
        if let Some(account) = self.ledger.find(attachment) {
            dispatcher.drop_waiting(now, account, &mut self.ledger);
            self.ledger.transfer(account, from);
            let started: Vec<_> =
                dispatcher.running_ids(account).chain(self.ledger.ended_ids(account)).collect();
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

    /// Lets the account's running tasks go on, but starts no more: someone else will place those.
    pub(crate) fn orphan(
        &mut self,
        now: Time,
        account: AccountKey,
        dispatcher: &mut Dispatcher<impl Executor>,
    ) {
        dispatcher.drop_waiting(now, account, &mut self.ledger);
        self.ledger.orphan(account, now + self.grace);
    }

    /// Stops the account's tasks, and drops their outcomes.
    fn abandon(
        &mut self,
        now: Time,
        account: AccountKey,
        dispatcher: &mut Dispatcher<impl Executor>,
    ) {
        dispatcher.drop_waiting(now, account, &mut self.ledger);
        dispatcher.cancel_running(now, account);
        self.ledger.abandon(account);
    }

    /// Abandons an account that its client may still ask for. The worker cannot then say which of
    /// its tasks started.
    fn give_up_on(
        &mut self,
        now: Time,
        account: AccountKey,
        dispatcher: &mut Dispatcher<impl Executor>,
    ) {
        let attachment = self.ledger.get(account).attachment();
        tracing::debug!(?attachment, "its client has not come back");
        self.tombstones.note_dropped_outcomes(attachment);
        self.abandon(now, account, dispatcher);
    }

    /// Ends an attachment that its client wants nothing more of.
    pub(crate) fn close(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        dispatcher: &mut Dispatcher<impl Executor>,
    ) {
        let may_close = |&account: &AccountKey| {
            self.ledger.get(account).custodian().is_none_or(|custodian| custodian == from)
        };
        if let Some(account) = self.ledger.find(attachment).filter(may_close) {
            self.abandon(now, account, dispatcher);
        }
        dispatcher.end_handlers(|other, _| other == attachment);
    }

    /// Ends an attachment whose job an operator has cancelled.
    pub(crate) fn dismiss(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        dispatcher: &mut Dispatcher<impl Executor>,
    ) {
        let may_dismiss = |&account: &AccountKey| {
            self.answering_custodian(account, dispatcher.schedulers())
                .is_none_or(|custodian| custodian == from)
        };
        if let Some(account) = self.ledger.find(attachment).filter(may_dismiss) {
            self.tombstones.note_dismissal(attachment);
            self.abandon(now, account, dispatcher);
        }
        dispatcher.end_handlers(|other, _| other == attachment);
    }

    fn answering_custodian(&self, account: AccountKey, schedulers: &Schedulers) -> Option<Peer> {
        self.ledger.get(account).custodian().filter(|&peer| schedulers.is_answering(peer))
    }
}
