//! What the worker owes each attachment: an *account* of its tasks and of their outcomes.
//!
//! An outcome is kept until its client has it. So whichever scheduler adopts the attachment can
//! learn of every task that started here, and knows that the others did not.
//!
//! - An account has one *custodian*: the scheduler that is sent its outcomes. A new custodian is
//!   sent them all again, from the oldest.
//! - Outcomes are released by count, the oldest first, and only by the custodian.
//! - An account whose custodian is gone is an *orphan*. It is [kept for a time](crate::custody),
//!   and then abandoned: its outcomes, now and to come, go nowhere.
//! - An account closes when it has no tasks and no outcomes.
//!
//! For example, tasks 0 and 1 end, and both outcomes go to the scheduler S. S releases one, and
//! dies. The adopter T fences the worker, which names task 1 and sends its outcome again. T passes
//! it on and releases it, and the account closes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;
use spadger_core::{Attachment, NodeId, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{FromWorker, Outcome, limits};

/// Names an open account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AccountKey(usize);

#[derive(Debug)]
pub(crate) struct Ledger {
    accounts: Slab<Account>,
    /// The accounts that are not abandoned.
    keys: BTreeMap<Attachment, AccountKey>,
    /// The accounts that the next flush is to look at.
    changed: Vec<AccountKey>,
    expiries: BTreeSet<(Time, AccountKey)>,
    /// The accounts that were overdue, and have a custodian again.
    returned: Vec<AccountKey>,
    most_output: usize,
}

#[derive(Debug)]
pub(crate) struct Account {
    attachment: Attachment,
    client: NodeId,
    custody: Custodian,
    /// Tasks that wait here or run.
    tasks: usize,
    outcomes: VecDeque<Outcome>,
    output_bytes: usize,
    most_output: usize,
    /// How many of `outcomes` the custodian has been sent.
    sent: usize,
    changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Custodian {
    Scheduler(Peer),
    /// It is *overdue* once its grace period has ended, and `expires` has been put off.
    Orphan {
        expires: Time,
        is_overdue: bool,
    },
    Abandoned,
}

impl Ledger {
    /// A ledger whose accounts are full at `most_output` bytes.
    pub(crate) fn new(most_output: usize) -> Self {
        Self {
            accounts: Slab::new(),
            keys: BTreeMap::new(),
            changed: Vec::new(),
            expiries: BTreeSet::new(),
            returned: Vec::new(),
            most_output,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub(crate) fn find(&self, attachment: Attachment) -> Option<AccountKey> {
        self.keys.get(&attachment).copied()
    }

    /// The attachment's account, if `scheduler` is its custodian.
    pub(crate) fn find_for(&self, scheduler: Peer, attachment: Attachment) -> Option<AccountKey> {
        self.find(attachment).filter(|key| self.accounts[key.0].custodian() == Some(scheduler))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (AccountKey, &Account)> {
        self.accounts.iter().map(|(index, account)| (AccountKey(index), account))
    }

    pub(crate) fn in_custody_of(&self, scheduler: Peer) -> Vec<AccountKey> {
        let theirs = self.iter().filter(|(_, account)| account.custodian() == Some(scheduler));
        theirs.map(|(key, _)| key).collect()
    }

    /// The attachment's account, which `scheduler` has custody of from now on.
    pub(crate) fn open(
        &mut self,
        attachment: Attachment,
        client: NodeId,
        scheduler: Peer,
    ) -> AccountKey {
        let key = *self.keys.entry(attachment).or_insert_with(|| {
            AccountKey(self.accounts.insert(Account {
                attachment,
                client,
                custody: Custodian::Scheduler(scheduler),
                tasks: 0,
                outcomes: VecDeque::new(),
                output_bytes: 0,
                most_output: self.most_output,
                sent: 0,
                changed: false,
            }))
        });
        if self.accounts[key.0].custodian() != Some(scheduler) {
            self.transfer(key, scheduler);
        }
        key
    }

    pub(crate) fn get(&self, key: AccountKey) -> &Account {
        &self.accounts[key.0]
    }

    /// The account, which the next [`Ledger::flush`] will look at.
    #[inline]
    pub(crate) fn account(&mut self, key: AccountKey) -> &mut Account {
        let account = &mut self.accounts[key.0];
        if !account.changed {
            account.changed = true;
            self.changed.push(key);
        }
        account
    }

    /// Sends the account's outcomes to `scheduler` from now on, starting again with the oldest.
    pub(crate) fn transfer(&mut self, key: AccountKey, scheduler: Peer) {
        if self.get(key).is_overdue() {
            self.returned.push(key);
        }
        self.set_custody(key, Custodian::Scheduler(scheduler));
        self.account(key).sent = 0;
    }

    /// Keeps the account for a successor until `expires`.
    pub(crate) fn orphan(&mut self, key: AccountKey, expires: Time) {
        self.set_custody(key, Custodian::Orphan { expires, is_overdue: false });
    }

    /// Keeps an orphan past its grace period, until `expires`.
    pub(crate) fn keep_overdue(&mut self, key: AccountKey, expires: Time) {
        self.set_custody(key, Custodian::Orphan { expires, is_overdue: true });
    }

    /// An account that was overdue, and has been given a custodian since the last turn.
    #[inline]
    pub(crate) fn next_returned(&mut self) -> Option<AccountKey> {
        self.returned.pop()
    }

    pub(crate) fn abandon(&mut self, key: AccountKey) {
        self.set_custody(key, Custodian::Abandoned);
        let account = self.account(key);
        account.outcomes.clear();
        account.output_bytes = 0;
        account.sent = 0;
        let attachment = account.attachment;
        self.keys.remove(&attachment);
    }

    /// Forgets the oldest `count` outcomes, which the client has.
    pub(crate) fn release(&mut self, key: AccountKey, count: usize) {
        let account = self.account(key);
        let count = count.min(account.sent);
        let released = account.outcomes.drain(..count);
        if account.output_bytes == 0 {
            // They own nothing, and dropping them would bring each back into the cache to see that.
            released.for_each(std::mem::forget);
        } else {
            account.output_bytes -= released.map(|outcome| outcome.output.len()).sum::<usize>();
        }
        account.sent -= count;
    }

    #[inline]
    pub(crate) fn is_full(&self, key: AccountKey) -> bool {
        self.accounts[key.0].is_full()
    }

    /// The tasks whose endings are kept.
    pub(crate) fn ended_ids(&self, key: AccountKey) -> impl Iterator<Item = TaskId> {
        let outcomes = self.accounts[key.0].outcomes.iter();
        outcomes.filter(|outcome| outcome.status.is_ending()).map(|outcome| outcome.id)
    }

    /// The orphan that expires first, and when.
    pub(crate) fn next_expiry(&self) -> Option<(Time, AccountKey)> {
        self.expiries.first().copied()
    }

    pub(crate) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Sends new outcomes to their custodians, and closes the accounts that owe nothing. Returns
    /// the last scheduler that was sent any.
    pub(crate) fn flush(&mut self, window: u32, out: &mut Outbox) -> Option<Peer> {
        let mut sent_to = None;
        while let Some(key) = self.changed.pop() {
            let account = &mut self.accounts[key.0];
            account.changed = false;
            let attachment = account.attachment;
            if let Some(custodian) = account.custodian() {
                while account.sent < account.outcomes.len() {
                    let outcomes = account.next_batch();
                    out.send(custodian, FromWorker::Done { attachment, window, outcomes });
                    sent_to = Some(custodian);
                }
            }
            if account.tasks == 0 && account.outcomes.is_empty() {
                self.close(key);
            }
        }
        sent_to
    }

    /// Checks each account against `tasks`, which has a key for each task that waits here or runs.
    pub(crate) fn check_invariants(&self, tasks: impl Iterator<Item = AccountKey>) {
        let mut counts = BTreeMap::new();
        for key in tasks {
            *counts.entry(key).or_insert(0) += 1;
        }
        for (index, account) in &self.accounts {
            let key = AccountKey(index);
            assert_eq!(account.tasks, counts.remove(&key).unwrap_or(0));
            assert!(account.sent <= account.outcomes.len());
            let output = account.outcomes.iter().map(|outcome| outcome.output.len());
            assert_eq!(account.output_bytes, output.sum());
            let is_listed = self.find(account.attachment) == Some(key);
            assert_eq!(is_listed, account.custody != Custodian::Abandoned);
            if let Custodian::Orphan { expires, .. } = account.custody {
                assert!(self.expiries.contains(&(expires, key)), "an orphan never expires");
            }
        }
        assert!(counts.is_empty(), "a task has no account");
    }

    fn close(&mut self, key: AccountKey) {
        let account = self.accounts.remove(key.0);
        if let Custodian::Orphan { expires, .. } = account.custody {
            self.expiries.remove(&(expires, key));
        }
        if account.custody != Custodian::Abandoned {
            self.keys.remove(&account.attachment);
        }
    }

    fn set_custody(&mut self, key: AccountKey, custody: Custodian) {
        let before = std::mem::replace(&mut self.account(key).custody, custody);
        if let Custodian::Orphan { expires, .. } = before {
            self.expiries.remove(&(expires, key));
        }
        if let Custodian::Orphan { expires, .. } = custody {
            self.expiries.insert((expires, key));
        }
    }
}

impl Account {
    pub(crate) fn attachment(&self) -> Attachment {
        self.attachment
    }

    #[inline]
    pub(crate) fn custodian(&self) -> Option<Peer> {
        match self.custody {
            Custodian::Scheduler(peer) => Some(peer),
            Custodian::Orphan { .. } | Custodian::Abandoned => None,
        }
    }

    pub(crate) fn client(&self) -> NodeId {
        self.client
    }

    pub(crate) fn is_overdue(&self) -> bool {
        matches!(self.custody, Custodian::Orphan { is_overdue: true, .. })
    }

    pub(crate) fn has_tasks(&self) -> bool {
        self.tasks > 0
    }

    /// About how much memory its outcomes take.
    pub(crate) fn bytes(&self) -> usize {
        self.output_bytes + self.outcomes.len() * size_of::<Outcome>()
    }

    pub(crate) fn add_tasks(&mut self, count: usize) {
        self.tasks += count;
    }

    /// Forgets tasks that will not start here, and so have no outcome.
    pub(crate) fn drop_tasks(&mut self, count: usize) {
        self.tasks -= count;
    }

    /// Whether it keeps all the output that it may. Its tasks then wait, in their slots.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.output_bytes >= self.most_output
    }

    #[inline]
    pub(crate) fn record(&mut self, outcome: Outcome) {
        if outcome.status.is_ending() {
            self.tasks -= 1;
        }
        if self.custody != Custodian::Abandoned {
            self.output_bytes += outcome.output.len();
            self.outcomes.push_back(outcome);
        }
    }

    /// The next outcomes to send, as many as fit one message.
    fn next_batch(&mut self) -> Vec<Outcome> {
        let unsent = self.outcomes.range(self.sent..).take(limits::BATCH);
        let mut count = unsent.len();
        if self.output_bytes >= limits::BATCH_BYTES {
            let mut bytes = 0;
            let last = unsent.clone().position(|outcome| {
                bytes += outcome.output.len();
                bytes >= limits::BATCH_BYTES
            });
            count = last.map_or(count, |last| last + 1);
        }
        self.sent += count;
        unsent.take(count).cloned().collect()
    }
}
