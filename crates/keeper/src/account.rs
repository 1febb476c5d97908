//! A keeper's client for the jobs of one key, which says nothing that the store does not know of.
//!
//! Now and then the account hands its keeper a [`Batch`]: all that has become of its tasks, and the
//! client's outstanding work at that instant. What the client says is *held* until a batch that was
//! taken afterwards has been synced. So a task is on disk before it is submitted, a worker before it may
//! be granted anything, and an outcome before it is acknowledged.
//!
//! ```text
//! client: Submit #0 ─ held ───────────────────── sent ··· Outcome #0, Ack ─ held ──────────── sent
//! store:              batch 1: #0 is outstanding ┘                          batch 2: #0 ended ┘
//! ```
//!
//! Only the answers to notices would suffer from that wait, since grants wait for them. So a batch
//! has each frontier where it is likely to be soon, and notices up to that are answered at once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use spadger_client::{Client, ClientConfig, SavedClient, Spec, Terms};
use spadger_core::{Attachment, NodeId, Rng, Span, Time, earliest};
use spadger_machine::{Action, Input, Machine, Outbox, Peer, Violation};
use spadger_wire::{Chunk, ChunkRequest, FromClient, Message, Tenant, ToClient, limits};

use crate::feed::{Feed, Report};
use crate::tag::{Serial, TaskKey};

/// The least time between batches, while tasks wait at the fleet. Longer costs fewer syncs; shorter
/// needs fewer tasks to be waiting.
const BATCH_EVERY: Span = Span::millis(16);
/// A frontier is saved this many times as far ahead as it has moved since the last batch, if that was recent.
const FRONTIER_LEAD: u64 = 3;
const RECENT: Span = Span::millis(50);
/// How often the fleet's slots are counted, if no roster changes.
const COUNT_EVERY: Span = Span::secs(1);

/// What an account starts from.
#[derive(Debug)]
pub struct Opening {
    /// Whom it acts as.
    pub tenant: Tenant,
    /// The id of its node. It is that of the earlier life, by which workers know the tasks that are running.
    pub node: NodeId,
    pub(crate) saved: SavedClient,
    /// The saved tasks, by their tags.
    pub(crate) tasks: BTreeMap<u64, (Spec, Arc<Terms>)>,
}

/// What a keeper tells an account, after one of its turns.
#[derive(Debug, Default)]
pub struct Order {
    /// Whether the last batch has been synced.
    pub(crate) is_saved: bool,
    pub(crate) is_backed_up: bool,
    /// These come before the new tasks.
    pub(crate) cancels: Vec<Range<u64>>,
    pub(crate) tasks: Vec<(Arc<Terms>, Vec<Spec>)>,
    pub(crate) chunks: Vec<(Attachment, Chunk)>,
}

/// What an account has for its keeper to store, in one transaction.
#[derive(Debug)]
pub struct Batch {
    pub(crate) reports: Vec<Report>,
    pub(crate) saved: SavedClient,
    pub(crate) standing: Standing,
}

/// How an account stands with the fleet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Standing {
    pub(crate) slots: u64,
    /// Those that the fleet would add for tasks that wait.
    pub(crate) promised_slots: u32,
    /// Whether its client has no task, and no attachment to wind up.
    pub(crate) is_idle: bool,
    /// Why the fleet takes no more of its work, if it does not.
    pub(crate) dismissal: Option<String>,
}

/// The account's state machine.
#[derive(Debug)]
pub struct Account {
    client: Client<Feed>,
    /// What the client has said in this call.
    said: Outbox,
    /// In order, each with the number of the batch that it waits for.
    held: VecDeque<(u64, Action)>,
    /// How many batches have been taken, and how many synced. Only one is on its way at a time.
    taken: u64,
    synced: u64,
    batch: Option<Batch>,
    last_taken_at: Time,
    /// Whether the next batch must not wait for its time.
    is_urgent: bool,
    /// What the last batch said, and how many tasks it had.
    standing: Standing,
    outstanding: u64,
    slots: u64,
    count_at: Time,
    schedulers: BTreeMap<Peer, SchedulerNotes>,
    /// Whether the keeper is done with it, so that nothing more is held.
    is_released: bool,
}

#[derive(Debug, Default)]
struct SchedulerNotes {
    /// The attachment's frontier when the last batch was taken.
    frontier: u64,
    /// What that batch has for it, and the highest that the store is sure to have.
    saving: u64,
    covered: u64,
    /// The batch that the latest held answer to a notice waits for. Later answers must follow that one.
    holds_noted_until: u64,
    /// The tasks that it has lately said are at workers, by job.
    granted: BTreeMap<Serial, u32>,
}

impl Order {
    /// Whether it says anything, but whether the store is out of room.
    pub(crate) fn has_news(&self) -> bool {
        self.is_saved
            || !(self.cancels.is_empty() && self.tasks.is_empty() && self.chunks.is_empty())
    }
}

impl Account {
    /// An account that takes over whatever its earlier life left.
    pub fn new(now: Time, Opening { tenant, saved, mut tasks, .. }: Opening, rng: Rng) -> Self {
        let config = ClientConfig { tenant: tenant.id, local: false };
        let mut client = Client::new(config, Feed::default(), rng);
        let mut latest = Rc::<Terms>::default();
        client.restore(now, saved, |tag| {
            let (spec, terms) = tasks.remove(&tag).expect("each saved task has been read");
            if *terms != *latest {
                latest = Rc::new(Terms::clone(&terms));
            }
            (spec, Rc::clone(&latest))
        });
        Self {
            client,
            said: Outbox::default(),
            held: VecDeque::new(),
            taken: 0,
            synced: 0,
            batch: None,
            last_taken_at: Time::ZERO,
            is_urgent: false,
            standing: Standing::default(),
            outstanding: 0,
            slots: 0,
            count_at: now,
            schedulers: BTreeMap::new(),
            is_released: false,
        }
    }

    /// See [`Client::prefetch_commands`].
    pub fn prefetch_commands(&mut self) {
        self.client.prefetch_commands();
    }

    /// See [`Client::set_date`].
    pub fn set_date(&mut self, now: Time, date: Span) {
        self.client.set_date(now, date);
    }

    /// Takes an order of its keeper's. Its next turn acts on that.
    pub fn obey(&mut self, Order { is_saved, is_backed_up, cancels, tasks, chunks }: Order) {
        if is_saved {
            self.synced = self.taken;
            self.schedulers.values_mut().for_each(|notes| notes.covered = notes.saving);
        }
        let feed = self.client.source();
        feed.is_backed_up = is_backed_up;
        cancels.into_iter().for_each(|tags| feed.cancel(tags));
        tasks.into_iter().for_each(|(terms, tasks)| feed.add(terms, tasks));
        feed.chunks.extend(chunks);
    }

    /// The batch that its last turn has made for the keeper, if any.
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.batch.take()
    }

    /// The chunks that workers have asked for, which the keeper is to read.
    pub fn take_chunk_requests(&mut self) -> Vec<(Attachment, ChunkRequest)> {
        std::mem::take(&mut self.client.source().chunk_requests)
    }

    /// Whether it is connected to any scheduler.
    pub fn has_scheduler(&self) -> bool {
        !self.schedulers.is_empty()
    }

    /// Sends or holds what the client has said. A `Noted` goes at once if the store `covers` its notice.
    fn sort(&mut self, covers: bool, out: &mut Outbox) {
        let needs = self.taken + 1;
        for mut action in self.said.drain() {
            let is_free = match &mut action {
                Action::Send(peer, Message::FromClient(message)) => {
                    let notes = self.schedulers.entry(*peer).or_default();
                    match message {
                        FromClient::Noted if covers && notes.holds_noted_until <= self.synced => {
                            true
                        }
                        FromClient::Noted => {
                            (notes.holds_noted_until, self.is_urgent) = (needs, true);
                            false
                        }
                        FromClient::Progress(progress) => {
                            let granted = std::mem::take(&mut notes.granted).into_iter();
                            progress.granted = granted.take(limits::ACTIVE_JOBS).collect();
                            true
                        }
                        message => matches!(message, FromClient::Attach(_) | FromClient::Chunk(_)),
                    }
                }
                action => matches!(action, Action::UseCells(_)),
            };
            if is_free {
                out.push(action);
            } else {
                self.held.push_back((needs, action));
            }
        }
    }

    fn release(&mut self, out: &mut Outbox) {
        let synced = if self.is_released { u64::MAX } else { self.synced };
        while let Some((_, action)) = self.held.pop_front_if(|(needs, _)| *needs <= synced) {
            out.push(action);
        }
    }

    /// When the next batch is due, if there is anything to put in one.
    fn batch_at(&self) -> Option<Time> {
        let has_news = !self.held.is_empty()
            || !self.client.peek_source().reports.is_empty()
            || self.standing() != self.standing;
        let has_queue = self.outstanding > self.slots && !self.is_urgent;
        let at = if has_queue { self.last_taken_at + BATCH_EVERY } else { Time::ZERO };
        (has_news && self.taken == self.synced && !self.is_released).then_some(at)
    }

    fn standing(&self) -> Standing {
        let dismissal = self.client.dismissal().map(String::from);
        let promised_slots = self.client.promised_slots();
        Standing { slots: self.slots, promised_slots, is_idle: self.client.is_idle(), dismissal }
    }

    fn make_batch(&mut self, now: Time) {
        let lead = if now - self.last_taken_at < RECENT { FRONTIER_LEAD } else { 0 };
        let saved = self.client.save(|peer, frontier| {
            let notes = self.schedulers.entry(peer).or_default();
            let moved = frontier.saturating_sub(notes.frontier.max(limits::LEAST_ALLOWANCE as u64));
            (notes.frontier, notes.saving) =
                (frontier, frontier.saturating_add(moved.saturating_mul(lead)));
            notes.covered = notes.covered.min(notes.saving);
            notes.saving
        });
        (self.taken, self.last_taken_at, self.is_urgent) = (self.taken + 1, now, false);
        (self.standing, self.outstanding) = (self.standing(), saved.task_count());
        let reports = std::mem::take(&mut self.client.source().reports);
        self.batch = Some(Batch { reports, saved, standing: self.standing.clone() });
    }
}

impl Machine for Account {
    type Incoming = ToClient;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let mut covers = false;
        match &input {
            Input::Down(peer) => {
                // The next connection may get the same number.
                self.held.retain(|(_, action)| action.peer() != Some(*peer));
                self.schedulers.remove(peer);
            }
            Input::Message(from, ToClient::Notice { frontier, ids }) => {
                let notes = self.schedulers.get(from);
                covers = ids.is_empty() && notes.is_some_and(|notes| *frontier <= notes.covered);
            }
            Input::Message(from, ToClient::Granted { attachment, ids }) => {
                let granted = &mut self.schedulers.entry(*from).or_default().granted;
                for tag in ids.iter().filter_map(|&id| self.client.tag_of(*attachment, id)) {
                    *granted.entry(TaskKey::of_tag(tag).job).or_default() += 1;
                }
            }
            Input::Cells(_) => self.count_at = now,
            Input::Drain => self.is_released = true,
            _ => {}
        }
        let result = self.client.handle(now, input, &mut self.said);
        self.sort(covers, out);
        result
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        self.client.advance(now, &mut self.said);
        self.sort(false, out);
        self.release(out);
        if std::mem::take(&mut self.client.source().has_roster_changed) || self.count_at <= now {
            (self.slots, self.count_at) = (self.client.view().slots, now + COUNT_EVERY);
        }
        if self.batch_at().is_some_and(|at| at <= now) {
            self.make_batch(now);
        }
    }

    fn deadline(&self) -> Option<Time> {
        earliest(self.client.deadline(), self.batch_at())
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.client.depends_on(peer)
    }

    fn is_drained(&self) -> bool {
        self.is_released && self.client.is_drained()
    }

    fn check_invariants(&self) {
        self.client.check_invariants();
        assert!(self.taken - self.synced <= 1, "one batch is on its way at a time");
        assert!(self.held.iter().all(|&(needs, _)| self.synced < needs && needs <= self.taken + 1));
    }
}

#[cfg(test)]
mod tests;
