//! The slots, the tasks in them, and their timeouts.
//!
//! A slot may have a *pipeline* of tasks that were sent ahead. Each takes the slot and its ticket when
//! the one before it ends, and its timeout counts from then.

mod eviction;
mod gangs;
mod gpu_loan;
mod holding;
mod invariants;
mod overcommit;
mod preemption;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spadger_core::{Span, TaskId, TenantId, Time, earliest};
use spadger_wire::{Class, DataOwner, Endings, Outcome, Runner, Status, Task, Waits};

use self::eviction::Tenure;
use self::gangs::Hold;
use self::gpu_loan::GpuLoan;
use self::overcommit::Overcommit;
use crate::forecast::Forecast;
use crate::grants::QueuedGrant;
use crate::lanes::{Lane, LaneKey, Lanes, WhichQueue};
use crate::ledger::{Account, AccountKey, Ledger};
use crate::resources::{ResourceHolding, Resources};
use crate::tickets::Tickets;
use crate::{Ending, Executor, Start, TaskReport, Ticket};

/// Reports that are taken from the executor before any is recorded.
const REPORTS_AT_ONCE: usize = 64;

#[derive(Debug)]
pub(crate) struct Slots<E> {
    executor: E,
    capacity: u64,
    used: u64,
    /// The slots of `used` whose tasks have been preempted, and have yet to end.
    yielding: u64,
    /// The slots of `used` whose tasks are expendable, and whether other work may take them now.
    expendable: u64,
    may_evict: bool,
    running: Tickets<RunningTask>,
    pub(crate) resources: Resources,
    /// What each running task has of the resources, if it needs any.
    holdings: BTreeMap<Ticket, ResourceHolding>,
    gpu_loan: GpuLoan,
    overcommit: Overcommit,
    /// The members of gangs that have yet to start.
    holds: BTreeMap<Ticket, Hold>,
    /// None is empty.
    pipelines: BTreeMap<Ticket, VecDeque<SentAhead>>,
    /// An empty buffer for the executor's reports.
    reports: Vec<TaskReport>,
    timeouts: BTreeSet<(Time, Ticket)>,
    /// Output that its account was too full for, in order. Its tasks still have their slots.
    stalled: Vec<(Ticket, Ending)>,
    staged: Option<Staged>,
    /// Tasks that have ended since [`Slots::take_ended`].
    ended: u32,
    least_cost: Span,
    forecast: Forecast,
    counts: Option<Box<Counts>>,
}

/// What a worker has done, for metrics.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The attempts that it has run.
    pub ended: Endings,
    /// How long they waited here for a slot.
    pub waits: Waits,
}

/// The tasks that the executor has copies of: the first `count` of one queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staged {
    pub(crate) lane: LaneKey,
    pub(crate) queue: WhichQueue,
    pub(crate) count: usize,
}

/// How far a lane may go in starting tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub(crate) most_tasks: usize,
    /// The slots that others have a prior claim to.
    pub(crate) keep_free: u64,
}

#[derive(Clone, Copy, Debug)]
struct RunningTask {
    account: AccountKey,
    id: TaskId,
    lane: LaneKey,
    task_slots: u32,
    started: Time,
    /// Whether it may yet be preempted.
    is_preemptible: bool,
    /// Whether its class lets it be stopped and started again, at no cost to its retries.
    may_restart: bool,
    /// Whether it is a gang's member that has yet to start.
    is_held: bool,
    tenure: Tenure,
    timeout: Option<Time>,
    /// The status to report, once the task has been told to stop.
    stopped_as: Option<Status>,
}

#[derive(Clone, Copy, Debug)]
struct SentAhead {
    task: RunningTask,
    time_limit: Option<Span>,
}

impl<E: Executor> Slots<E> {
    pub(crate) fn new(capacity: u32, executor: E) -> Self {
        Self {
            executor,
            capacity: capacity.into(),
            used: 0,
            yielding: 0,
            expendable: 0,
            may_evict: false,
            running: Tickets::new(),
            resources: Resources::default(),
            holdings: BTreeMap::new(),
            gpu_loan: GpuLoan::default(),
            overcommit: Overcommit::default(),
            holds: BTreeMap::new(),
            pipelines: BTreeMap::new(),
            reports: Vec::new(),
            timeouts: BTreeSet::new(),
            stalled: Vec::new(),
            staged: None,
            ended: 0,
            least_cost: Span::ZERO,
            forecast: Forecast::default(),
            counts: None,
        }
    }

    /// What has been done since this was first called.
    pub(crate) fn counts(&mut self) -> &Counts {
        self.counts.get_or_insert_default()
    }

    /// Sets what a lane is charged for a task that is shorter than that.
    pub(crate) fn set_least_cost(&mut self, least_cost: Span) {
        self.least_cost = least_cost;
    }

    /// How many tasks have ended since the last call.
    pub(crate) fn take_ended(&mut self) -> u32 {
        std::mem::take(&mut self.ended)
    }

    pub(crate) fn forecast(&self) -> &Forecast {
        &self.forecast
    }

    pub(crate) fn used(&self) -> u64 {
        self.used
    }

    pub(crate) fn running_tasks(&self) -> usize {
        self.running.iter().count()
    }

    pub(crate) fn free(&self) -> u64 {
        self.capacity - self.used
    }

    pub(crate) fn yielding(&self) -> u64 {
        self.yielding
    }

    /// Starts as many of the grant's tasks as the quota and what is free allow. Returns how many.
    #[inline]
    pub(crate) fn start(
        &mut self,
        now: Time,
        grant: &mut QueuedGrant,
        quota: Quota,
        lane: &mut Lane,
        account: &mut Account,
    ) -> usize {
        if lane.demand.is_some() || self.resources.has_gpus() || grant.class.gang().is_some() {
            self.start_tasks::<true>(now, grant, quota, lane, account)
        } else {
            self.start_tasks::<false>(now, grant, quota, lane, account)
        }
    }

    /// It is compiled twice, so that tasks pay nothing for resources or gangs where none is involved.
    #[inline]
    fn start_tasks<const HAS_RESOURCES: bool>(
        &mut self,
        now: Time,
        grant: &mut QueuedGrant,
        quota: Quota,
        lane: &mut Lane,
        account: &mut Account,
    ) -> usize {
        let (class, tenant) = (&grant.class, lane.key.tenant());
        let task_slots = u64::from(class.slots());
        let mut started = 0;
        let mut ended_at_once = 0;
        while started < quota.most_tasks && self.free() >= quota.keep_free + task_slots {
            let demand = lane.demand.as_deref().filter(|_| HAS_RESOURCES);
            if demand.is_some_and(|demand| !self.resources.free.fits(demand)) {
                break;
            }
            let Some(task) = grant.tasks.pop_front() else { break };
            started += 1;
            let id = task.id;
            let ticket = self.running.next();
            if grant.loaded_in > Span::ZERO && *class.runner() == Runner::Command {
                self.executor.note_loading(ticket, grant.loaded_in);
            }
            let start = if HAS_RESOURCES {
                self.start_with_resources(now, ticket, task, class, tenant, demand)
            } else {
                self.executor.start(now, ticket, task, class, tenant)
            };
            match start {
                Start::Ended(ending) if !account.is_full() => {
                    if HAS_RESOURCES {
                        self.free_resources(ticket);
                    }
                    if let Some(counts) = &mut self.counts {
                        counts.ended.count(ending.status, ending.ran * task_slots);
                    }
                    account.record(outcome(id, ending));
                    ended_at_once += 1;
                    continue;
                }
                Start::Ended(ending) => self.stalled.push((ticket, ending)),
                Start::Running => {}
            }
            let mut task = RunningTask::new(now, id, grant.account, lane.key, class);
            if HAS_RESOURCES && class.gang().is_some() {
                (task.is_held, task.timeout) = (true, None);
                lane.held += task_slots;
            }
            self.occupy(now, task, lane);
        }
        if let Some(counts) = &mut self.counts {
            counts.waits.record(now - grant.arrived, started as u64);
        }
        lane.charge(self.least_cost * task_slots * ended_at_once.into());
        self.ended += ended_at_once;
        started
    }

    #[inline(always)]
    fn occupy(&mut self, now: Time, task: RunningTask, lane: &mut Lane) {
        self.forecast.start(now);
        let ticket = self.running.insert(task);
        if let Some(at) = task.timeout {
            self.timeouts.insert((at, ticket));
        }
        let task_slots = u64::from(task.task_slots);
        self.used += task_slots;
        lane.running += task_slots;
        if task.is_preemptible {
            lane.preemptible += task_slots;
        }
    }

    fn vacate(&mut self, ticket: Ticket, ran: Span, lane: &mut Lane) {
        self.forecast.end(ran);
        let task = self.running.remove(ticket);
        self.free_resources(ticket);
        if let Some(at) = task.timeout {
            self.timeouts.remove(&(at, ticket));
        }
        let task_slots = u64::from(task.task_slots);
        self.used -= task_slots;
        if task.stopped_as == Some(Status::Preempted) {
            self.yielding -= task_slots;
        }
        if task.tenure == Tenure::Expendable {
            self.expendable -= task_slots;
        }
        lane.running -= task_slots;
        lane.held -= if task.is_held { task_slots } else { 0 };
        if task.is_preemptible {
            lane.preemptible -= task_slots;
        }
        lane.charge((self.least_cost - ran) * task_slots);
        self.ended += 1;
    }

    /// Records what the running tasks have to report, and stops those that are out of time.
    pub(crate) fn collect(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) {
        self.end_stopped_holds();
        // Endings come first, so that a late turn does not time out a task that finished in time.
        self.poll(now, ledger, lanes);
        if self.timeouts.first().is_some_and(|&(at, _)| at <= now) {
            self.unstage(now, ledger, lanes);
            self.time_out(now);
            self.poll(now, ledger, lanes);
        }
    }

    #[inline]
    fn poll(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) {
        // What is stalled goes first, or a task's ending could pass a part of its output.
        for (ticket, ending) in std::mem::take(&mut self.stalled) {
            self.record_or_stall(ticket, ending, ledger, lanes);
        }
        self.executor.gather();
        let mut reports = std::mem::take(&mut self.reports);
        loop {
            reports.extend(std::iter::from_fn(|| self.executor.poll(now)).take(REPORTS_AT_ONCE));
            if reports.is_empty() {
                break;
            }
            // Tasks end in no order, so each is a cache miss away. In a loop this short, those overlap.
            for report in &reports {
                let task = &self.running[report.ticket];
                std::hint::black_box((task.account, task.stopped_as, task.timeout.is_some()));
            }
            for TaskReport { ticket, ending, has_successor } in reports.drain(..) {
                if has_successor {
                    // The executor starts few tasks unseen, so the account is not overfilled by much.
                    self.record(ticket, ending, ledger, lanes);
                    self.succeed(now, ticket, lanes);
                } else if ending.status != Status::Running && self.pipelines.contains_key(&ticket) {
                    self.record(ticket, ending, ledger, lanes);
                    self.advance_pipeline(now, ticket, lanes);
                } else {
                    self.record_or_stall(ticket, ending, ledger, lanes);
                }
            }
        }
        self.reports = reports;
    }

    /// Moves the oldest staged task into the slot that has just been vacated.
    fn succeed(&mut self, now: Time, ticket: Ticket, lanes: &mut Lanes) {
        let staged = self.staged.as_mut().expect("only a staged task can be a successor");
        staged.count -= 1;
        let Staged { lane: key, queue, count } = *staged;
        if count == 0 {
            self.staged = None;
        }
        let lane = &mut lanes[key];
        let grant = lane.grants(queue).iter().next().expect("a staged task is in its queue");
        let task = RunningTask::new(now, grant.tasks[0].id, grant.account, key, &grant.class);
        if let Some(counts) = &mut self.counts {
            counts.waits.record(now - grant.arrived, 1);
        }
        lane.grants(queue).drop_front();
        assert_eq!(self.running.next(), ticket, "a successor has the ticket that was just freed");
        self.occupy(now, task, lane);
    }

    /// Offers the executor a grant's tasks for good, until it refuses one.
    #[inline]
    pub(crate) fn send_ahead(&mut self, now: Time, grant: &mut QueuedGrant, lane: &mut Lane) {
        if self.gpu_loan.is_recalled() {
            return;
        }
        let class = &grant.class;
        while let Some(next) = grant.tasks.front()
            && let Some(ticket) = self.executor.send_ahead(next, class)
        {
            let task = RunningTask::new(now, next.id, grant.account, lane.key, class);
            let sent = SentAhead { task, time_limit: class.attempt.timeout };
            self.pipelines.entry(ticket).or_default().push_back(sent);
            grant.tasks.pop_front();
            lane.sent_ahead += 1;
            if let Some(counts) = &mut self.counts {
                counts.waits.record(now - grant.arrived, 1);
            }
        }
    }

    /// Moves the first task of a pipeline into its slot, which has just been vacated.
    fn advance_pipeline(&mut self, now: Time, ticket: Ticket, lanes: &mut Lanes) {
        let pipeline = self.pipelines.get_mut(&ticket).expect("the slot has a pipeline");
        let SentAhead { task, time_limit } = pipeline.pop_front().expect("no pipeline is empty");
        if pipeline.is_empty() {
            self.pipelines.remove(&ticket);
        }
        let lane = &mut lanes[task.lane];
        lane.sent_ahead -= 1;
        if task.tenure == Tenure::Expendable {
            self.expendable += u64::from(task.task_slots);
        }
        assert_eq!(self.running.next(), ticket, "a pipeline keeps its ticket");
        let timeout = time_limit.map(|limit| now + limit);
        self.occupy(now, RunningTask { started: now, timeout, ..task }, lane);
    }

    pub(crate) fn end_handlers(&mut self, tenant: TenantId, owner: DataOwner) {
        self.executor.end_handlers(tenant, owner);
    }

    pub(crate) fn staged(&self) -> Option<Staged> {
        self.staged
    }

    /// Offers the executor further tasks of one queue, and returns how many of them it took.
    pub(crate) fn stage<'a>(
        &mut self,
        lane: LaneKey,
        queue: WhichQueue,
        tasks: impl Iterator<Item = &'a Task>,
        class: &Class,
    ) -> usize {
        let taken = tasks.take_while(|task| self.executor.stage(task, class)).count();
        if taken > 0 {
            self.staged.get_or_insert(Staged { lane, queue, count: 0 }).count += taken;
        }
        taken
    }

    /// Takes the staged tasks back, and records those that had started.
    pub(crate) fn unstage(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) {
        if self.staged.is_some() {
            self.executor.unstage();
            self.poll(now, ledger, lanes);
            self.staged = None;
        }
    }

    pub(crate) fn flush(&mut self, now: Time) {
        self.executor.flush(now);
    }

    /// Stops the tasks that are out of time.
    fn time_out(&mut self, now: Time) {
        while let Some(&(_, ticket)) = self.timeouts.first().filter(|&&(at, _)| at <= now) {
            self.timeouts.pop_first();
            self.running[ticket].stop(now, ticket, Status::TimedOut, &mut self.executor);
        }
    }

    #[inline]
    fn record_or_stall(
        &mut self,
        ticket: Ticket,
        ending: Ending,
        ledger: &mut Ledger,
        lanes: &mut Lanes,
    ) {
        let task = &self.running[ticket];
        if ledger.is_full(task.account) && !task.is_evicted() {
            self.stalled.push((ticket, ending));
        } else {
            self.record(ticket, ending, ledger, lanes);
        }
    }

    #[inline]
    fn record(
        &mut self,
        ticket: Ticket,
        mut ending: Ending,
        ledger: &mut Ledger,
        lanes: &mut Lanes,
    ) {
        let task = self.running[ticket];
        let account = ledger.account(task.account);
        if task.is_evicted() {
            match self.running[ticket].report_after_eviction(ending, account.is_full()) {
                Some(report) => ending = report,
                None => return self.executor.resume(ticket),
            }
        }
        if ending.status == Status::Running {
            self.executor.resume(ticket);
        } else {
            self.vacate(ticket, ending.ran, &mut lanes[task.lane]);
        }
        if ending.status == Status::Cancelled {
            ending.status = task.stopped_as.unwrap_or(Status::Cancelled);
        }
        if let Some(counts) = &mut self.counts {
            counts.ended.count(ending.status, ending.ran * task.task_slots.into());
        }
        account.record(outcome(task.id, ending));
    }

    /// Cancels the running tasks of `account` that `unwanted` picks.
    pub(crate) fn cancel(
        &mut self,
        now: Time,
        account: AccountKey,
        unwanted: impl Fn(TaskId) -> bool,
    ) {
        for (ticket, task) in self.running.iter_mut() {
            if task.account == account && unwanted(task.id) {
                task.stop(now, ticket, Status::Cancelled, &mut self.executor);
            }
        }
        for (&ticket, pipeline) in &self.pipelines {
            for (index, SentAhead { task, .. }) in pipeline.iter().enumerate() {
                if task.account == account && unwanted(task.id) {
                    self.executor.stop_ahead(ticket, index + 1);
                }
            }
        }
    }

    /// Each running task's account and lane, its slots, and when it started.
    pub(crate) fn running(&self) -> impl Iterator<Item = (AccountKey, LaneKey, u32, Time)> {
        self.running
            .iter()
            .map(|(_, task)| (task.account, task.lane, task.task_slots, task.started))
    }

    /// The tasks that run, or that were sent ahead.
    fn started(&self) -> impl Iterator<Item = &RunningTask> {
        let sent_ahead = self.pipelines.values().flatten().map(|sent| &sent.task);
        self.running.iter().map(|(_, task)| task).chain(sent_ahead)
    }

    pub(crate) fn ids(&self, account: AccountKey) -> impl Iterator<Item = TaskId> {
        self.started().filter(move |task| task.account == account).map(|task| task.id)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let is_evicted = |&(ticket, _): &(Ticket, Ending)| self.running[ticket].is_evicted();
        if self.stalled.iter().any(is_evicted) || self.has_stopped_holds() {
            return Some(Time::ZERO);
        }
        let own = earliest(self.timeouts.first().map(|&(at, _)| at), self.overcommit.look_at);
        earliest(self.executor.deadline(), own)
    }

    /// The account of each task that has started.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = AccountKey> {
        self.started().map(|task| task.account)
    }
}

impl RunningTask {
    #[inline]
    fn new(now: Time, id: TaskId, account: AccountKey, lane: LaneKey, class: &Class) -> Self {
        Self {
            account,
            id,
            lane,
            task_slots: class.slots(),
            started: now,
            is_preemptible: class.attempt.preemptible,
            may_restart: class.attempt.preemptible,
            is_held: false,
            tenure: Tenure::Secure,
            timeout: class.attempt.timeout.map(|limit| now + limit),
            stopped_as: None,
        }
    }

    /// The first reason is the one that is reported. An executor may let a task that has timed out
    /// run on for time that was not its own, so a further reason is passed on too.
    fn stop(&mut self, now: Time, ticket: Ticket, status: Status, executor: &mut impl Executor) {
        if self.stopped_as.is_none_or(|first| first == Status::TimedOut) {
            tracing::debug!(task = ?self.id, ?status, "stopping");
            self.stopped_as.get_or_insert(status);
            match status {
                _ if self.is_held => {}
                Status::TimedOut => executor.time_out(now, ticket),
                _ => executor.stop(now, ticket),
            }
        }
    }
}

#[inline]
fn outcome(id: TaskId, Ending { status, ran, output }: Ending) -> Outcome {
    Outcome { id, status, ran, output }
}
