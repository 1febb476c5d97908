//! A keeper's side of its accounts: opening and closing them, and feeding them tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::RngExt;
use spadger_client::{SavedClient, Spec, Terms};
use spadger_core::{KeyId, NodeId, Span, TenantId, Time};
use spadger_wire::{Chunk, ChunkFault, Priority, Tenant, Work, limits};

use super::{Effect, Event, Keeper, TRY_AGAIN_AFTER, Usage};
use crate::account::Standing;
use crate::calls::Hold;
use crate::job::Job;
use crate::marks::Mark;
use crate::records::Stopped;
use crate::store::{ChunkName, Stored};
use crate::tag::{Serial, TaskKey};
use crate::{Batch, Opening, Order, StoreError};

/// How long an account stays open with nothing to do. Closing it ends the handlers that it has brought.
const CLOSE_AFTER: Span = Span::secs(1);
/// How long a job counts as having no worker. Its client offers such tasks several times a second.
const STRANDED_FOR: Span = Span::secs(1);
/// The input that one account's outstanding tasks may have, unless a job has none outstanding.
const MOST_INPUT: usize = 64 << 20;

/// A key, which has one account for all its jobs.
pub(super) type Holder = (TenantId, Option<KeyId>);

/// One life of an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountId {
    holder: Holder,
    life: u64,
}

#[derive(Debug)]
pub(super) struct KeptAccount {
    id: AccountId,
    tenant: Tenant,
    node: NodeId,
    /// What it is to start from, until it has been opened.
    opening: Option<Box<Opening>>,
    /// The jobs that have tasks outstanding, or may have some to send. The first go first.
    jobs: BTreeSet<(Reverse<Priority>, Serial)>,
    input_bytes: usize,
    /// What the store has of its client.
    saved: SavedClient,
    standing: Standing,
    /// What it is to be told after this turn, and whether it was last told that the store is out of room.
    order: Order,
    is_backed_up: bool,
    idle_since: Option<Time>,
}

impl KeptAccount {
    pub(super) fn id(&self) -> AccountId {
        self.id
    }

    fn add_task(&mut self, terms: &Arc<Terms>, spec: Spec) {
        self.input_bytes += spec.payload.len();
        match self.order.tasks.last_mut() {
            Some((last, tasks)) if Arc::ptr_eq(last, terms) => tasks.push(spec),
            _ => self.order.tasks.push((Arc::clone(terms), vec![spec])),
        }
    }
}

impl Keeper {
    /// Gets each saved client ready to take over its tasks.
    pub(super) fn load_accounts(&mut self) -> Stored {
        for (node, tenant, saved) in self.store.clients()? {
            let mut tasks = BTreeMap::new();
            for tag in BTreeSet::from_iter(saved.tags()) {
                let key = TaskKey::of_tag(tag);
                let unknown = || StoreError::damaged("a running task is of no job");
                let job = self.jobs.get(key.job).filter(|job| job.mark(key.task).is_unsent());
                let job = job.ok_or_else(unknown)?;
                let open =
                    self.pages.get(&self.store, &job.record.upload, key)?.map_err(|_| unknown())?;
                let task = open.page.task(key.task, job.slot_of(key.task), &open.context);
                let (terms, payload) = task.map_err(|_| unknown())?;
                let spec = Spec { tag, work: Work::Real { retries: 0 }, payload };
                tasks.insert(tag, (spec, Arc::clone(terms)));
                self.jobs.touch(key.job).restore(key.task);
                self.restore_output(key)?;
            }
            self.add_account(Opening { tenant, node, saved, tasks });
        }
        for serial in Vec::from_iter(self.jobs.from(0).map(|(serial, _)| serial)) {
            self.jobs.touch(serial).review_slots();
        }
        Ok(())
    }

    /// Takes any event but a call. One from an account that has been closed is dropped.
    pub(super) fn hear_of_account(&mut self, event: Event) -> Stored {
        match event {
            Event::Batch(id, batch) if self.is_open(id) => self.take_batch(id.holder, batch),
            Event::Refused(id, cause) if self.is_open(id) => self.dismiss(id.holder, cause),
            Event::Chunk(id, attachment, request) if self.is_open(id) => {
                let name = ChunkName::new(id.holder.0, request.blob, request.index);
                let content = self.store.chunk(&name).map_err(|error| self.store.explain(&error));
                let content = content.and_then(|it| it.ok_or("its keeper lacks its data".into()));
                let chunk = Chunk {
                    number: request.number,
                    content: content.map_err(ChunkFault::Unreadable),
                };
                self.account(id.holder).order.chunks.push((attachment, chunk));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Sends what can be sent, and opens and closes accounts as they are needed.
    pub(super) fn tend_accounts(&mut self) -> Stored {
        // Sending a task may stop its job, and so end others.
        loop {
            self.jobs.settle(self.moment.wall);
            self.cancel_stopped();
            for serial in self.jobs.take_woken() {
                self.join_account(serial);
            }
            for holder in Vec::from_iter(self.accounts.keys().copied()) {
                self.feed(holder)?;
            }
            if !self.jobs.has_stopped_any() {
                break;
            }
        }
        for holder in Vec::from_iter(self.accounts.keys().copied()) {
            self.give_order(holder)?;
        }
        Ok(())
    }

    /// Takes a job that has no task outstanding off its account's list.
    pub(super) fn leave_account(&mut self, serial: Serial) {
        let job = &self.jobs[serial];
        if let Some(account) = self.accounts.get_mut(&holder_of(job)) {
            account.jobs.remove(&place_of(serial, job));
        }
    }

    /// The node that has a job's tasks, if it has any.
    pub(super) fn client_of(&self, job: &Job) -> Option<NodeId> {
        self.accounts.get(&holder_of(job)).filter(|_| job.outstanding > 0).map(|it| it.node)
    }

    /// Why the tasks of a job that has not ended wait, if that is not for slots.
    pub(super) fn hold_of(&self, job: &Job) -> Option<(Hold, String)> {
        let header = &job.record.header;
        if job.record.stop.is_some() {
            return None;
        }
        let own_limit = match header.delay {
            Some(_) => Some("its --delay keeps its tasks apart"),
            _ if job.outstanding == 0 => Some("the jobs that are ahead of it go first"),
            _ => None,
        };
        let stranded = job.stranded.as_ref().filter(|(at, _)| self.moment.now - *at < STRANDED_FOR);
        let lack = || self.lack_of_room(&job.record.upload.tenant, Usage::default());
        (self.jobs.explain_wait(job))
            .or_else(|| Some((Hold::Store, lack()?)))
            .or_else(|| Some((Hold::Worker, stranded?.1.clone())))
            .or_else(|| Some((Hold::Turn, own_limit?.into())))
    }

    fn is_open(&self, id: AccountId) -> bool {
        self.accounts.get(&id.holder).is_some_and(|account| account.id == id)
    }

    fn account(&mut self, holder: Holder) -> &mut KeptAccount {
        self.accounts.get_mut(&holder).expect("the account is open")
    }

    fn add_account(&mut self, opening: Opening) {
        let holder = (opening.tenant.id, opening.tenant.key);
        let account = KeptAccount {
            id: AccountId { holder, life: self.rng.random() },
            tenant: opening.tenant.clone(),
            node: opening.node,
            jobs: BTreeSet::new(),
            input_bytes: opening.tasks.values().map(|(spec, _)| spec.payload.len()).sum(),
            saved: opening.saved.clone(),
            opening: Some(Box::new(opening)),
            standing: Standing::default(),
            order: Order::default(),
            is_backed_up: false,
            idle_since: None,
        };
        self.accounts.insert(holder, account);
    }

    /// Lists a job with its key's account, if it has anything for that to do.
    fn join_account(&mut self, serial: Serial) {
        if self.jobs[serial].outstanding == 0 && self.jobs.next_ready(serial).is_none() {
            return;
        }
        let job = &self.jobs[serial];
        let (holder, place) = (holder_of(job), place_of(serial, job));
        if !self.accounts.contains_key(&holder) {
            let (tenant, node) = (job.record.upload.tenant.clone(), NodeId(self.rng.random()));
            let (saved, tasks) = Default::default();
            self.add_account(Opening { tenant, node, saved, tasks });
        }
        self.account(holder).jobs.insert(place);
    }

    fn take_batch(&mut self, holder: Holder, Batch { reports, saved, standing }: Batch) -> Stored {
        let tenant = self.account(holder).tenant.clone();
        let has_room = self.lack_of_room(&tenant, Usage::default()).is_none();
        let mut freed = 0;
        for report in reports {
            freed += self.take_report(report, has_room)?;
        }
        let account = self.accounts.get_mut(&holder).expect("the account is open");
        account.input_bytes -= freed;
        account.order.is_saved = true;
        if saved != account.saved {
            self.store.put_client(account.node, &tenant, &saved)?;
        }
        (account.saved, account.standing) = (saved, standing.clone());
        match standing.dismissal {
            // Its client first hears how its running tasks have ended.
            Some(cause) if standing.is_idle => self.dismiss(holder, cause)?,
            Some(cause) => self.stop_jobs_of(holder, &cause),
            None => {}
        }
        Ok(())
    }

    fn stop_jobs_of(&mut self, holder: Holder, cause: &str) {
        for (_, serial) in self.account(holder).jobs.clone() {
            self.jobs.stop(serial, Stopped::cancel(cause.into(), true));
        }
    }

    /// Ends the jobs of an account that the fleet takes no more work from, and closes it.
    fn dismiss(&mut self, holder: Holder, cause: String) -> Stored {
        tracing::warn!(
            "stopping the jobs of {}: {cause}",
            self.account(holder).tenant.describe_key()
        );
        self.stop_jobs_of(holder, &cause);
        for (_, serial) in self.account(holder).jobs.clone() {
            let job = self.jobs.change(serial);
            for task in 0..job.tasks() {
                if job.mark(task) == Mark::Sent {
                    job.take_back(task, Mark::Again);
                    self.outputs.remove(&TaskKey { job: serial, task });
                }
            }
        }
        self.close(holder)
    }

    fn close(&mut self, holder: Holder) -> Stored {
        let account = self.accounts.remove(&holder).expect("the account is open");
        self.effects.push(Effect::Close(account.id));
        self.store.remove_client(account.node)
    }

    fn cancel_stopped(&mut self) {
        for serial in self.jobs.take_stopped() {
            let job = &self.jobs[serial];
            if let Some(account) =
                self.accounts.get_mut(&holder_of(job)).filter(|_| job.outstanding > 0)
            {
                let tag = |task| TaskKey { job: serial, task }.tag(job.tasks());
                account.order.cancels.push(tag(0)..tag(job.tasks()));
            }
        }
    }

    /// Sends an account as many tasks as its jobs have room for.
    fn feed(&mut self, holder: Holder) -> Stored {
        let account = &self.accounts[&holder];
        let has_room = self.lack_of_room(&account.tenant, Usage::default()).is_none();
        let may_send = has_room && account.standing.dismissal.is_none();
        let mut handlers = 0;
        for place in Vec::from_iter(account.jobs.iter().take(limits::ACTIVE_JOBS).copied()) {
            let serial = place.1;
            // More would have workers end one handler's processes to start another's, over and over.
            handlers += usize::from(self.jobs[serial].brings_handler());
            if may_send
                && (handlers <= limits::BROUGHT_HANDLERS || !self.jobs[serial].brings_handler())
            {
                self.feed_job(holder, serial)?;
            }
            if self.jobs[serial].outstanding == 0 && self.jobs.next_ready(serial).is_none() {
                self.account(holder).jobs.remove(&place);
                self.pages.remove(serial);
                // That has made way for another.
                self.wake_by(self.moment.now);
            }
        }
        self.account(holder).order.is_backed_up = !has_room;
        if !has_room {
            self.wake_by(self.moment.now + TRY_AGAIN_AFTER);
        }
        Ok(())
    }

    fn feed_job(&mut self, holder: Holder, serial: Serial) -> Stored {
        let now = self.moment.now;
        let account = self.accounts.get_mut(&holder).expect("the account is open");
        for _ in 0..self.jobs.touch(serial).room(now, &account.standing) {
            let Some(task) = self.jobs.next_ready(serial) else { break };
            let (key, job) = (TaskKey { job: serial, task }, self.jobs.touch(serial));
            if now < job.next_start {
                self.wake_at = spadger_core::earliest(self.wake_at, Some(job.next_start));
                break;
            } else if account.input_bytes >= MOST_INPUT && job.outstanding > 0 {
                break;
            }
            if job.mark(task) == Mark::Again {
                let lost = self.store.remove_results(key)?;
                self.ledger.charge(&mut job.record.upload, 0, lost);
            }
            let slot = job.send(now, task);
            let open = self.pages.get(&self.store, &job.record.upload, key)?;
            match open.and_then(|open| open.page.task(task, slot, &open.context)) {
                Ok((terms, payload)) => {
                    let (tag, work) = (key.tag(job.tasks()), Work::Real { retries: 0 });
                    account.add_task(terms, Spec { tag, work, payload });
                    self.jobs.change(serial);
                }
                Err(cause) => {
                    job.take_back(task, Mark::Again);
                    self.jobs.stop(serial, Stopped::error(cause));
                }
            }
        }
        Ok(())
    }

    fn give_order(&mut self, holder: Holder) -> Stored {
        let now = self.moment.now;
        let account = self.accounts.get_mut(&holder).expect("the account is open");
        if account.opening.is_some() && now < self.resume_at {
            self.wake_by(self.resume_at);
            return Ok(());
        }
        self.effects.extend(account.opening.take().map(|it| Effect::Open(account.id, it)));
        let order = std::mem::take(&mut account.order);
        let was_backed_up = std::mem::replace(&mut account.is_backed_up, order.is_backed_up);
        if order.has_news() || was_backed_up != order.is_backed_up {
            self.effects.push(Effect::Order(account.id, order));
        }
        if !account.jobs.is_empty() || !account.standing.is_idle {
            account.idle_since = None;
            return Ok(());
        }
        let close_at = *account.idle_since.get_or_insert(now) + CLOSE_AFTER;
        if close_at <= now {
            return self.close(holder);
        }
        self.wake_by(close_at);
        Ok(())
    }
}

fn holder_of(job: &Job) -> Holder {
    let tenant = &job.record.upload.tenant;
    (tenant.id, tenant.key)
}

fn place_of(serial: Serial, job: &Job) -> (Reverse<Priority>, Serial) {
    (Reverse(job.record.header.class.placement.priority), serial)
}
