//! What the worker owes each attachment.
//!
//! An outcome is kept until its client has it. So whichever scheduler adopts the attachment can
//! learn of every task that started here, and knows that the others did not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;
use spadger_protocol::{Attachment, Message, Outbox, Outcome, Peer, Status, TaskId, Time, limits};

/// Attachments remembered after their accounts close. Past this, the oldest is forgotten.
const MAX_SCARS: usize = 1 << 16;

/// Output kept for one attachment. Past this, its tasks keep their slots until the client catches
/// up. More rides out a longer round trip at full speed.
const MAX_OUTPUT: usize = 8 * limits::URGENT_BYTES;

/// Names an open account. It stays open while it has tasks or outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account(usize);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    books: Slab<Book>,
    accounts: BTreeMap<Attachment, Account>,
    changed: Vec<Account>,
    expiries: BTreeSet<(Time, Account)>,
    scars: BTreeMap<Attachment, Scar>,
    scar_order: VecDeque<Attachment>,
}

#[derive(Debug)]
pub(crate) struct Book {
    pub(crate) attachment: Attachment,
    /// The scheduler that takes this attachment's outcomes, if it is still connected.
    pub(crate) owner: Option<Peer>,
    /// Tasks that are held or running.
    pub(crate) active: usize,
    outcomes: VecDeque<Outcome>,
    output_bytes: usize,
    /// How many of `outcomes` the owner has been sent.
    sent: usize,
    expires: Option<Time>,
    changed: bool,
}

/// What must outlive an account.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scar {
    /// The latest fence. From the first one on, the attachment's grants are refused.
    pub(crate) epoch: Option<u32>,
    /// Tasks started here, and their outcomes were dropped unacknowledged.
    pub(crate) forgot: bool,
}

impl Ledger {
    pub(crate) fn is_empty(&self) -> bool {
        self.books.is_empty()
    }

    pub(crate) fn find(&self, attachment: Attachment) -> Option<Account> {
        self.accounts.get(&attachment).copied()
    }

    /// The attachment's account, if `scheduler` is the one that speaks for it.
    pub(crate) fn owned(&self, attachment: Attachment, scheduler: Peer) -> Option<Account> {
        self.find(attachment).filter(|account| self.books[account.0].owner == Some(scheduler))
    }

    pub(crate) fn owned_by(&self, scheduler: Peer) -> Vec<Account> {
        let theirs = self.books.iter().filter(|(_, book)| book.owner == Some(scheduler));
        theirs.map(|(key, _)| Account(key)).collect()
    }

    pub(crate) fn open(&mut self, attachment: Attachment) -> Account {
        *self.accounts.entry(attachment).or_insert_with(|| {
            Account(self.books.insert(Book {
                attachment,
                owner: None,
                active: 0,
                outcomes: VecDeque::new(),
                output_bytes: 0,
                sent: 0,
                expires: None,
                changed: false,
            }))
        })
    }

    /// The account's book, which the next [`Ledger::flush`] will look at.
    #[inline]
    pub(crate) fn book(&mut self, account: Account) -> &mut Book {
        let book = &mut self.books[account.0];
        if !std::mem::replace(&mut book.changed, true) {
            self.changed.push(account);
        }
        book
    }

    /// Sends the account's outcomes to `owner` from now on, starting again with the oldest.
    pub(crate) fn assign(&mut self, account: Account, owner: Peer) {
        self.set_expiry(account, None);
        let book = self.book(account);
        (book.owner, book.sent) = (Some(owner), 0);
    }

    /// Keeps the account for a successor until `expires`.
    pub(crate) fn orphan(&mut self, account: Account, expires: Time) {
        self.book(account).owner = None;
        self.set_expiry(account, Some(expires));
    }

    pub(crate) fn release(&mut self, account: Account, count: usize) {
        let book = self.book(account);
        let count = count.min(book.sent);
        book.output_bytes -=
            book.outcomes.drain(..count).map(|done| done.output.len()).sum::<usize>();
        book.sent -= count;
    }

    /// Gives the account up: its outcomes, now and to come, go nowhere.
    pub(crate) fn abandon(&mut self, account: Account) {
        self.set_expiry(account, None);
        let book = self.book(account);
        (book.owner, book.sent, book.output_bytes) = (None, 0, 0);
        book.outcomes.clear();
        let attachment = book.attachment;
        self.accounts.remove(&attachment);
    }

    pub(crate) fn ended_ids(&self, account: Account) -> impl Iterator<Item = TaskId> {
        let outcomes = self.books[account.0].outcomes.iter();
        outcomes.filter(|outcome| outcome.status != Status::Running).map(|outcome| outcome.id)
    }

    pub(crate) fn next_expiry(&self) -> Option<(Time, Account)> {
        self.expiries.first().copied()
    }

    pub(crate) fn has_forgotten(&self) -> bool {
        self.scars.values().any(|scar| scar.forgot)
    }

    pub(crate) fn scar(&self, attachment: Attachment) -> Scar {
        self.scars.get(&attachment).copied().unwrap_or_default()
    }

    pub(crate) fn scar_mut(&mut self, attachment: Attachment) -> &mut Scar {
        if !self.scars.contains_key(&attachment) {
            self.scar_order.push_back(attachment);
            if let Some(oldest) = self.scar_order.pop_front_if(|_| self.scars.len() >= MAX_SCARS) {
                self.scars.remove(&oldest);
            }
        }
        self.scars.entry(attachment).or_default()
    }

    pub(crate) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Sends new outcomes to their owners, and closes the accounts that owe nothing.
    pub(crate) fn flush(&mut self, window: u32, out: &mut Outbox) {
        while let Some(account) = self.changed.pop() {
            let book = &mut self.books[account.0];
            book.changed = false;
            while let Some(owner) = book.owner
                && book.sent < book.outcomes.len()
            {
                let (attachment, outcomes) = (book.attachment, book.next_batch());
                out.send(owner, Message::Done { attachment, window, outcomes });
            }
            if book.active == 0 && book.outcomes.is_empty() {
                self.set_expiry(account, None);
                let attachment = self.books.remove(account.0).attachment;
                if self.find(attachment) == Some(account) {
                    self.accounts.remove(&attachment);
                }
            }
        }
    }

    fn set_expiry(&mut self, account: Account, expires: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.books[account.0].expires, expires) {
            self.expiries.remove(&(old, account));
        }
        self.expiries.extend(expires.map(|at| (at, account)));
    }
}

impl Book {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.output_bytes < MAX_OUTPUT
    }

    #[inline]
    pub(crate) fn record(&mut self, outcome: Outcome) {
        self.active -= usize::from(outcome.status != Status::Running);
        let abandoned = self.owner.is_none() && self.expires.is_none();
        if !abandoned {
            self.output_bytes += outcome.output.len();
            self.outcomes.push_back(outcome);
        }
    }

    fn next_batch(&mut self) -> Vec<Outcome> {
        let unsent = self.outcomes.range(self.sent..).take(limits::BATCH);
        let mut bytes = 0;
        let fills_batch = |outcome: &Outcome| {
            bytes += outcome.output.len();
            bytes >= limits::BATCH_BYTES
        };
        let last = match self.output_bytes {
            ..limits::BATCH_BYTES => None,
            _ => unsent.clone().position(fills_batch),
        };
        let count = last.map_or(unsent.len(), |last| last + 1);
        self.sent += count;
        unsent.take(count).cloned().collect()
    }
}
