//! The checkers. They see only what users see: tasks starting in executors, and outcomes arriving
//! at sources. Nothing here looks inside a machine.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::{Attachment, Span, TenantId, Time};
use spadger_wire::{
    Amount, AttemptTerms, Band, Chunk, ChunkRequest, Class, Need, Outcome, Payload, Profile,
    Status, Task, Work,
};
use spadger_worker::{Allocation, Ending, Executor, Start, TaskReport, Ticket, Timed};

use crate::blobs::{self, Disk};

/// The most bytes in a part of a task's output. The rig's workers keep eight of them.
pub(crate) const PART: usize = 4096;

pub(crate) type Shared = Rc<RefCell<Audit>>;

#[derive(Default)]
pub(crate) struct Audit {
    /// By tag.
    pub(crate) tasks: Vec<Record>,
    pub(crate) findings: Vec<String>,
    /// Whether one task in eight prints more than a worker may keep.
    pub(crate) chatty: bool,
    /// Whether workers on even hosts send tasks ahead, as those with framed handlers do.
    pub(crate) sends_ahead: bool,
    /// Hosts that have just started a poisonous task.
    pub(crate) poisoned: Vec<u32>,
    /// When each host last started a task that left it no slot.
    pub(crate) filled_at: BTreeMap<u32, Time>,
    /// The workers that are sick, by host.
    pub(crate) sick: BTreeMap<u32, Sickness>,
    /// Whether a client has said so of each worker, by name.
    pub(crate) shunned: BTreeMap<String, bool>,
    /// Workers that have died or left.
    pub(crate) gone_workers: Vec<Arc<Profile>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sickness {
    FailsAtOnce,
    CannotStart,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) terms: Terms,
    pub(crate) band: Band,
    /// It kills whichever worker runs it.
    pub(crate) poisonous: bool,
    pub(crate) cancelled: bool,
    /// Its client died or left before its outcome.
    pub(crate) abandoned: bool,
    pub(crate) client: u32,
    /// When its client first took it from its source.
    pub(crate) sent: Option<Time>,
    pub(crate) starts: Vec<(Time, u32)>,
    /// The host that last started it, until it ends there.
    pub(crate) running_on: Option<u32>,
    pub(crate) finishes: u32,
    /// The sick workers that have failed it, and those that could not start it.
    pub(crate) failed_on: Vec<u32>,
    pub(crate) refused_on: Vec<u32>,
    /// How often an executor was told to stop it.
    pub(crate) stops: usize,
    /// No worker has what it needs.
    pub(crate) hopeless: bool,
    /// The parts of its current attempt's output that have arrived.
    pub(crate) parts: usize,
    pub(crate) outcome: Option<(Time, Status, u8)>,
}

impl Audit {
    pub(crate) fn is_settled(&self) -> bool {
        self.tasks.iter().all(|task| task.outcome.is_some() || task.abandoned)
    }

    /// Checks the promises that hold under any faults. If `lossless`, no worker failed.
    pub(crate) fn check(&self, lossless: bool) -> Result<(), String> {
        if let Some(finding) = self.findings.first() {
            return Err(finding.clone());
        }
        for (tag, task) in self.tasks.iter().enumerate() {
            let AttemptTerms { preemptible, timeout, .. } = task.terms.class.attempt;
            let runs = task.starts.len() - if preemptible { task.stops } else { 0 };
            let stoppable = preemptible || task.cancelled || task.abandoned || timeout.is_some();
            let met_sickness = !task.failed_on.is_empty() || !task.refused_on.is_empty();
            let may_fail = blobs::is_unreadable(&task.terms.class) || met_sickness;
            let broken = match task.outcome {
                _ if runs > 1 + usize::from(task.terms.retries) => {
                    "ran more often than its retries allow"
                }
                _ if task.stops > 0 && lossless && !stoppable => "was stopped for no reason",
                None if task.abandoned => continue,
                None => "has no outcome",
                Some((.., retries)) if runs > 1 + usize::from(retries) => {
                    "ran again without spending a retry"
                }
                Some((.., retries)) if retries > task.terms.retries => {
                    "spent more retries than it had"
                }
                Some((_, Status::Succeeded, _)) if task.finishes == 0 => {
                    "succeeded without finishing"
                }
                Some((_, Status::Unplaced, _)) if !task.hopeless => {
                    "was unplaced, and had a worker"
                }
                Some((_, Status::Preempted | Status::Running | Status::Unstarted, _)) => {
                    "had an outcome that is no ending"
                }
                Some((_, Status::Cancelled, _)) if !task.cancelled => "was cancelled unasked",
                Some((_, Status::TimedOut, _)) if timeout.is_none() => {
                    "timed out without a timeout"
                }
                Some((_, Status::Failed, _)) if !may_fail => "failed for no reason",
                // Its client cannot know that the lost attempt never started.
                Some((_, Status::Lost, 1..)) if task.hopeless && !lossless => continue,
                Some((_, Status::Lost, retries))
                    if retries < task.terms.retries && !task.cancelled =>
                {
                    "was lost with retries left"
                }
                Some((_, Status::Lost, _)) if lossless => "was lost, and no worker failed",
                Some((.., 1..)) if lossless && timeout.is_none() && !may_fail => {
                    "spent a retry, and no worker failed"
                }
                Some(_) => continue,
            };
            return Err(format!("task {tag} {broken}: {task:?}"));
        }
        Ok(())
    }

    /// Checks that a sick worker cost no task more than one attempt, and none that it could not start.
    /// It holds if one worker is sick, and another that could run every task is always there.
    pub(crate) fn check_sickness_is_contained(&self) -> Result<(), String> {
        let is_hurt = |task: &Record| {
            let Some((_, status, retries)) = task.outcome else { return false };
            let spent = usize::from(retries) + usize::from(status == Status::Failed);
            task.failed_on.len() > 1 || spent > task.failed_on.len()
        };
        match self.tasks.iter().position(is_hurt) {
            Some(tag) => {
                Err(format!("task {tag} lost too much to a sick worker: {:?}", self.tasks[tag]))
            }
            None => Ok(()),
        }
    }

    /// Checks that each lost task could have started at a worker that is really gone.
    pub(crate) fn check_losses_have_a_cause(&self) -> Result<(), String> {
        for (tag, task) in self.lost() {
            let needs = task.terms.class.placement.needs.clone().unwrap_or_default();
            // An earlier attempt's loss stands for one that could not be placed.
            let was_retried = task.outcome.is_some_and(|(.., retries)| retries > 0);
            let has_cause = self.gone_workers.iter().any(|worker| worker.meets(&needs));
            if !(has_cause || task.hopeless && was_retried) {
                return Err(format!("task {tag} was lost, and no worker for it is gone: {task:?}"));
            }
        }
        Ok(())
    }

    /// Checks that at most `most` tasks were lost that never started.
    pub(crate) fn check_losses_are_few(&self, most: usize) -> Result<(), String> {
        match self.lost().filter(|(_, task)| task.starts.is_empty()).count() {
            lost if lost > most => Err(format!("{lost} tasks were lost that never started")),
            _ => Ok(()),
        }
    }

    fn lost(&self) -> impl Iterator<Item = (usize, &Record)> {
        let is_lost = |task: &Record| matches!(task.outcome, Some((_, Status::Lost, _)));
        // A cancelled task ends as its attempt did, without a retry.
        self.tasks.iter().enumerate().filter(move |(_, task)| is_lost(task) && !task.cancelled)
    }
}

/// A source that sends what a test has queued.
pub(crate) struct Script {
    pub(crate) audit: Shared,
    pub(crate) jobs: VecDeque<(Terms, Vec<Spec>)>,
    pub(crate) cancels: Vec<u64>,
    pub(crate) terms: Terms,
    pub(crate) chunks: Vec<(Attachment, Chunk)>,
}

impl Source for Script {
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        let (terms, specs) = self.jobs.pop_front()?;
        for spec in &specs {
            self.audit.borrow_mut().tasks[spec.tag as usize].sent = Some(now);
        }
        tasks.extend(specs);
        self.terms = terms;
        Some(&self.terms)
    }

    fn band_of(&self, tag: u64) -> Band {
        self.audit.borrow().tasks[tag as usize].band
    }

    fn complete(
        &mut self,
        now: Time,
        tag: u64,
        outcome: Outcome,
        Trail { retries, .. }: Trail<'_>,
    ) {
        let mut audit = self.audit.borrow_mut();
        if audit.tasks[tag as usize].outcome.replace((now, outcome.status, retries)).is_some() {
            audit.findings.push(format!("task {tag} had two outcomes"));
        }
        let parts = audit.tasks[tag as usize].parts;
        if outcome.status == Status::Succeeded && outcome.output != last_words(tag, parts) {
            audit
                .findings
                .push(format!("task {tag} had another task's outcome, or part of its output"));
        }
    }

    fn output(&mut self, tag: u64, part: Payload) {
        let parts = &mut self.audit.borrow_mut().tasks[tag as usize].parts;
        *parts += usize::from(PART - part.len() == *parts);
    }

    fn restart(&mut self, tag: u64, _after: Status) {
        self.audit.borrow_mut().tasks[tag as usize].parts = 0;
    }

    fn shunned(&mut self, worker: &Profile, cause: Option<&str>) {
        self.audit.borrow_mut().shunned.insert(worker.name.clone(), cause.is_some());
    }

    fn read_chunk(&mut self, attachment: Attachment, request: ChunkRequest) {
        let content = blobs::chunk(request.blob, request.index).map(Into::into);
        self.chunks.push((attachment, Chunk { number: request.number, content }));
    }

    /// The latest comes first, since a worker must not rely on their order.
    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.chunks.pop()
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop().map(|tag| tag..tag + 1)
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        (has_room && !self.jobs.is_empty()).then_some(Time::ZERO)
    }
}

fn last_words(tag: u64, parts: usize) -> Payload {
    [tag.to_le_bytes(), (parts as u64).to_le_bytes()].concat().into()
}

/// An executor that notes what it runs. Each task carries its tag, and echoes it.
///
/// The length of a part of its output tells that part's place.
pub(crate) struct Witness {
    audit: Shared,
    host: u32,
    profile: Arc<Profile>,
    timed: Timed,
    running: BTreeMap<Ticket, Attempt>,
    /// What each ticket's latest task was given.
    given: BTreeMap<Ticket, Vec<Allocation>>,
    printing: VecDeque<Ticket>,
    staged: VecDeque<(Task, Class)>,
    pipelines: BTreeMap<Ticket, VecDeque<SentAhead>>,
    disk: Disk,
}

struct SentAhead {
    task: Task,
    class: Class,
    is_stopped: bool,
}

#[derive(Clone, Copy)]
struct Attempt {
    tag: u64,
    slots: u32,
    parts: usize,
}

impl Witness {
    pub(crate) fn new(audit: Shared, host: u32, profile: Arc<Profile>, disk: Disk) -> Self {
        Self {
            audit,
            host,
            profile,
            timed: Timed::default(),
            running: BTreeMap::new(),
            given: BTreeMap::new(),
            printing: VecDeque::new(),
            staged: VecDeque::new(),
            pipelines: BTreeMap::new(),
            disk,
        }
    }

    /// What is wrong with giving a task this, beside all that the running tasks have.
    fn fault_in(&self, given: &[Allocation], needs: &[Need]) -> Option<&'static str> {
        let is_as_needed = |(allocation, need): (&Allocation, &Need)| {
            let of_devices: u64 = allocation.devices.iter().map(|(_, amount)| amount.0).sum();
            (&allocation.name, allocation.amount) == (&need.name, need.amount)
                && of_devices == if need.name == "gpus" { need.amount.0 } else { 0 }
        };
        if given.len() != needs.len() || !given.iter().zip(needs).all(is_as_needed) {
            return Some("it was not given what it needs");
        }
        let mut taken = BTreeMap::<(&str, Option<&str>), u64>::new();
        for allocation in self.running.keys().flat_map(|ticket| &self.given[ticket]).chain(given) {
            *taken.entry((&allocation.name, None)).or_default() += allocation.amount.0;
            for (device, amount) in &allocation.devices {
                *taken.entry((&allocation.name, Some(device))).or_default() += amount.0;
            }
        }
        let is_overdrawn = |((name, device), amount): ((&str, Option<&str>), u64)| {
            amount > device.map_or(self.profile.total_of(name), |_| Amount::ONE).0
        };
        taken.into_iter().any(is_overdrawn).then_some("a resource is overdrawn")
    }

    fn end(&self, Attempt { tag, parts, .. }: Attempt, ending: Ending) -> Ending {
        let task = &mut self.audit.borrow_mut().tasks[tag as usize];
        task.finishes += u32::from(ending.status == Status::Succeeded);
        task.running_on.take_if(|host| *host == self.host);
        Ending { output: last_words(tag, parts), ..ending }
    }
}

impl Executor for Witness {
    fn start(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
    ) -> Start {
        self.start_with(now, ticket, task, class, tenant, Vec::new())
    }

    fn start_with(
        &mut self,
        now: Time,
        ticket: Ticket,
        mut task: Task,
        class: &Class,
        tenant: TenantId,
        given: Vec<Allocation>,
    ) -> Start {
        let tag = u64::from_le_bytes(task.payload[..].try_into().unwrap());
        let mut audit = self.audit.borrow_mut();
        let sickness = audit.sick.get(&self.host).copied();
        if sickness == Some(Sickness::CannotStart) {
            audit.tasks[tag as usize].refused_on.push(self.host);
            return Start::Ended(Ending::silent(Status::Unstarted, Span::ZERO));
        }
        audit.tasks[tag as usize].starts.push((now, self.host));
        if sickness == Some(Sickness::FailsAtOnce) {
            audit.tasks[tag as usize].failed_on.push(self.host);
            return Start::Ended(Ending::silent(Status::Failed, Span::ZERO));
        }
        audit.tasks[tag as usize].running_on = Some(self.host);
        let wanted = audit.tasks[tag as usize].terms.class.clone();
        let attempt = Attempt { tag, slots: wanted.slots(), parts: 0 };
        let taken = self.running.values().map(|other| other.slots).sum::<u32>() + attempt.slots;
        if taken == self.profile.slots {
            audit.filled_at.insert(self.host, now);
        } else if taken > self.profile.slots {
            audit
                .findings
                .push(format!("task {tag} started on host {} with too few slots free", self.host));
        } else if let Some(fault) = self.fault_in(&given, wanted.resources()) {
            audit.findings.push(format!("task {tag} on host {}: {fault}", self.host));
        } else if wanted.placement.needs.is_some_and(|needs| !self.profile.meets(&needs)) {
            audit.findings.push(format!("task {tag} was misplaced on host {}", self.host));
        } else if !self.disk.has_blobs_of(class) {
            audit
                .findings
                .push(format!("task {tag} started on host {} without its blobs", self.host));
        }
        if audit.tasks[tag as usize].poisonous {
            audit.poisoned.push(self.host);
            task.work = Work::Sleep(Span::LONGEST);
        }
        drop(audit);
        self.given.insert(ticket, given);
        match self.timed.start(now, ticket, task, class, tenant) {
            Start::Ended(ending) => Start::Ended(self.end(attempt, ending)),
            Start::Running => {
                self.running.insert(ticket, attempt);
                self.printing
                    .extend((self.audit.borrow().chatty && tag % 8 == 7).then_some(ticket));
                Start::Running
            }
        }
    }

    /// Workers on odd hosts stage, as those with handlers do.
    fn stage(&mut self, task: &Task, class: &Class) -> bool {
        let can_stage = self.host % 2 == 1 && task.work != Work::Noop;
        if can_stage {
            self.staged.push_back((task.clone(), class.clone()));
        }
        can_stage
    }

    fn unstage(&mut self) {
        self.staged.clear();
    }

    fn send_ahead(&mut self, task: &Task, class: &Class) -> Option<Ticket> {
        let sends_ahead = self.audit.borrow().sends_ahead && self.host.is_multiple_of(2);
        if !sends_ahead || task.work == Work::Noop || class.data.is_some() {
            return None;
        }
        let has_room = |ticket| self.pipelines.get(ticket).is_none_or(|ahead| ahead.len() < 3);
        let (&ticket, _) =
            self.running.iter().find(|(ticket, head)| head.slots == 1 && has_room(ticket))?;
        let sent = SentAhead { task: task.clone(), class: class.clone(), is_stopped: false };
        self.pipelines.entry(ticket).or_default().push_back(sent);
        Some(ticket)
    }

    fn stop_ahead(&mut self, ticket: Ticket, place: usize) {
        self.pipelines.get_mut(&ticket).unwrap()[place - 1].is_stopped = true;
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        if let Some(attempt) = self.running.get(&ticket) {
            self.audit.borrow_mut().tasks[attempt.tag as usize].stops += 1;
        }
        self.timed.stop(now, ticket);
    }

    fn resume(&mut self, ticket: Ticket) {
        self.printing
            .extend(self.running.get(&ticket).filter(|attempt| attempt.parts < 12).map(|_| ticket));
    }

    fn poll(&mut self, now: Time) -> Option<TaskReport> {
        static ZEROS: [u8; PART] = [0; PART];
        if let Some(ticket) = self.printing.pop_front() {
            let attempt = self.running.get_mut(&ticket).unwrap();
            let output = ZEROS[attempt.parts..].into();
            attempt.parts += 1;
            return Some(TaskReport::new(
                ticket,
                Ending { status: Status::Running, ran: Span::ZERO, output },
            ));
        }
        let TaskReport { ticket, ending, .. } = self.timed.poll(now)?;
        let attempt = self.running.remove(&ticket).unwrap();
        let ending = self.end(attempt, ending);
        if let Some(next) = self.pipelines.get_mut(&ticket).and_then(VecDeque::pop_front) {
            self.start(now, ticket, next.task, &next.class, TenantId::FLEET);
            if next.is_stopped {
                self.stop(now, ticket);
            }
        }
        // Parts of its output may be waiting at the worker, and must not be taken for a successor's.
        let successor = if attempt.parts == 0 { self.staged.pop_front() } else { None };
        let has_successor = successor.is_some();
        if let Some((task, class)) = successor {
            self.start(now, ticket, task, &class, TenantId::FLEET);
        }
        Some(TaskReport { ticket, ending, has_successor })
    }

    fn deadline(&self) -> Option<Time> {
        if self.printing.is_empty() { self.timed.deadline() } else { Some(Time::ZERO) }
    }
}
