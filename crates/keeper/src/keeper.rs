//! The keeper's turns: it takes calls and batches, stores what follows from them, and only then acts.
//!
//! If a turn's transaction fails, as on a full disk, the keeper does as it would after a crash: it drops
//! its accounts and all that it knew, and starts again from the store.

mod accounts;
mod answering;
mod attempts;
mod bounds;
mod intake;
mod pages;
mod reading;
mod results;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use spadger_core::{Attachment, Rng, Span, Time, earliest};
use spadger_wire::{ChunkRequest, KeeperCall};

pub use self::accounts::AccountId;
use self::accounts::{Holder, KeptAccount};
use self::answering::OpenCall;
use self::bounds::Ledger;
pub use self::bounds::{Bounds, Usage};
use self::intake::Draft;
use self::pages::PageCache;
use self::results::OutputSoFar;
use crate::calls::{self, Reply};
use crate::job::Job;
use crate::jobs::Jobs;
use crate::records::Entry;
use crate::store::Stored;
use crate::tag::{Serial, TaskKey};
use crate::{Batch, CallId, JobId, Opening, Order, Store, StoreError};

/// How long a keeper whose store could not be written leaves the fleet alone, and how often one that is
/// out of room looks for more.
const TRY_AGAIN_AFTER: Span = Span::secs(1);

/// When a turn takes place.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time.
    pub now: Time,
    /// The same, since 1970.
    pub wall: Duration,
    /// How many more bytes the store's disk has room for.
    pub disk_room: u64,
}

/// Something for a keeper to take in.
#[derive(Debug)]
pub enum Event {
    /// A user's call.
    Call(CallId, KeeperCall),
    /// An account's batch.
    Batch(AccountId, Batch),
    /// A worker's request for a chunk, and the attachment that it came under.
    Chunk(AccountId, Attachment, ChunkRequest),
    /// The fleet refuses an account's key, for this reason.
    Refused(AccountId, String),
}

/// Something that a keeper wants done. Its store has all that led to it.
#[derive(Debug)]
pub enum Effect {
    /// Answers a call.
    Answer(CallId, Bytes),
    /// Starts an account.
    Open(AccountId, Box<Opening>),
    /// Gives an account an order.
    Order(AccountId, Order),
    /// Drains an account.
    Close(AccountId),
    /// Stops an account at once, with nothing more said to the fleet.
    Abandon(AccountId),
}

/// A keeper, with its store.
#[derive(Debug)]
pub struct Keeper {
    store: Store,
    bounds: Bounds,
    rng: Rng,
    moment: Moment,
    jobs: Jobs,
    drafts: BTreeMap<JobId, Draft>,
    /// The jobs whose rows are being deleted, each with its id if a caller may be waiting for that.
    forgotten: BTreeMap<Serial, Option<JobId>>,
    /// Whether the last turn deleted any.
    has_deleted: bool,
    ledger: Ledger,
    pages: PageCache,
    accounts: BTreeMap<Holder, KeptAccount>,
    /// The output of the outstanding tasks that have any.
    outputs: BTreeMap<TaskKey, OutputSoFar>,
    /// Those that have no answer yet, and those whose answers wait for the commit.
    open_calls: Vec<OpenCall>,
    answered: Vec<(OpenCall, Reply)>,
    effects: Vec<Effect>,
    /// No account is opened before this. It is put off while jobs are being deleted.
    resume_at: Time,
    wake_at: Option<Time>,
}

impl Keeper {
    /// A keeper that goes on from whatever `store` has. Its first turn is due at once.
    pub fn new(store: Store, bounds: Bounds, rng: Rng, moment: Moment) -> Result<Self, StoreError> {
        let mut keeper = Self {
            store,
            bounds,
            rng,
            moment,
            jobs: Jobs::default(),
            drafts: BTreeMap::new(),
            forgotten: BTreeMap::new(),
            has_deleted: false,
            ledger: Ledger::default(),
            pages: PageCache::default(),
            accounts: BTreeMap::new(),
            outputs: BTreeMap::new(),
            open_calls: Vec::new(),
            answered: Vec::new(),
            effects: Vec::new(),
            resume_at: moment.now,
            wake_at: Some(moment.now),
        };
        keeper.load()?;
        keeper.store.take_reserve();
        Ok(keeper)
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Ends it.
    pub fn into_store(self) -> Store {
        self.store
    }

    /// What its jobs take together.
    pub fn usage(&self) -> Usage {
        self.ledger.total()
    }

    /// Whether nothing would happen until somebody calls.
    pub fn is_idle(&self) -> bool {
        self.accounts.is_empty() && self.wake_at.is_none()
    }

    /// When its next turn is due, if no event comes.
    pub fn deadline(&self) -> Option<Time> {
        self.wake_at
    }

    /// Takes one turn, and returns once its changes are on disk. After an error it can take no more.
    pub fn turn(&mut self, moment: Moment, events: Vec<Event>) -> Result<Vec<Effect>, StoreError> {
        self.prepare(moment, events)
            .and_then(|()| self.store.commit())
            .or_else(|error| self.recover(error))?;
        let answers = self.answered.drain(..);
        self.effects
            .extend(answers.map(|(call, reply)| Effect::Answer(call.id, calls::encode(&reply))));
        Ok(std::mem::take(&mut self.effects))
    }

    /// Takes a turn up to its commit, and then loses it as a crash would. It is for simulations.
    pub fn crash_in_turn(
        mut self,
        moment: Moment,
        events: Vec<Event>,
    ) -> Result<Store, StoreError> {
        self.prepare(moment, events)?;
        self.store.roll_back().map(|()| self.store)
    }

    fn prepare(&mut self, moment: Moment, events: Vec<Event>) -> Stored {
        (self.moment, self.wake_at) = (moment, None);
        let mut others = Vec::new();
        for event in events {
            match event {
                Event::Call(id, call) => self.take_call(id, call),
                other => others.push(other),
            }
        }
        if std::mem::take(&mut self.has_deleted) {
            self.store.shrink()?;
            self.store.take_reserve();
        }
        self.store.begin()?;
        others.into_iter().try_for_each(|event| self.hear_of_account(event))?;
        self.jobs.settle(moment.wall);
        self.carry_out_orders()?;
        self.expire_drafts()?;
        if moment.now < self.resume_at && !self.forgotten.is_empty() {
            self.resume_at = moment.now + TRY_AGAIN_AFTER;
        }
        self.tend_accounts()?;
        self.answer_questions();
        self.delete_some()?;
        self.store_changes()
    }

    fn store_changes(&mut self) -> Stored {
        for serial in self.jobs.take_changed() {
            let job = self.jobs.touch(serial);
            self.store.put_entry(serial, &Entry::Job(&job.record))?;
            if job.is_complete() {
                job.marks = Default::default();
                self.store.remove_marks(serial)?;
            }
            for (block, marks) in job.marks.take_changed() {
                self.store.put_marks(serial, block, marks)?;
            }
        }
        Ok(())
    }

    fn wake_by(&mut self, time: Time) {
        self.wake_at = earliest(self.wake_at, Some(time));
    }

    /// Starts again from the store, if that has only failed to be written.
    fn recover(&mut self, error: StoreError) -> Stored {
        let StoreError::Unwritable(_) = error else { return Err(error) };
        let cause = self.store.explain(&error);
        tracing::warn!("{cause}; running jobs wait");
        // Results would only fill it.
        if self.is_making_room() {
            self.store.give_up_reserve();
        }
        self.store.roll_back()?;
        // An account that was to be opened or closed in this turn is abandoned with the rest.
        let closed = self.effects.drain(..).filter_map(|effect| match effect {
            Effect::Close(id) => Some(id),
            _ => None,
        });
        let ids: BTreeSet<_> = self.accounts.values().map(KeptAccount::id).chain(closed).collect();
        self.effects.extend(ids.into_iter().map(Effect::Abandon));
        self.fail_calls(&cause);
        (self.jobs, self.ledger, self.pages) = Default::default();
        (self.drafts, self.forgotten, self.accounts, self.outputs) = Default::default();
        self.resume_at = self.moment.now + TRY_AGAIN_AFTER;
        self.wake_at = Some(self.resume_at);
        self.load()
    }

    fn load(&mut self) -> Stored {
        for (serial, entry) in self.store.entries()? {
            match entry {
                Entry::Job(record) => {
                    self.ledger.add(&record.upload);
                    self.jobs.insert(serial, Job::new(record));
                }
                Entry::Draft(upload) => {
                    self.ledger.add(&upload);
                    self.drafts.insert(upload.id, Draft::new(self.moment.now, serial, upload));
                }
                Entry::Forgotten => _ = self.forgotten.insert(serial, None),
            }
        }
        for (TaskKey { job, task: block }, marks) in self.store.marks()? {
            if self.jobs.get(job).is_some() {
                let restored = self.jobs.touch(job).marks.restore(block, &marks);
                restored.ok_or_else(|| StoreError::damaged("a job's marks do not fit it"))?;
            }
        }
        self.load_accounts()
    }
}
