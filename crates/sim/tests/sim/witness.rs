//! The workers' executor, which writes down what it runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Amount, Class, DataOwner, Need, Profile, Status, Task, Work, task_io};
use spadger_worker::{Allocation, Ending, Executor, Membership, Start, TaskReport, Ticket, Timed};

use crate::audit::{PART, Shared, Sickness, last_words};
use crate::blobs::Disk;
use crate::gangs::MemberStart;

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
    /// The rank of the member that is being started, and its start's place in its gang's record.
    member: Option<(u32, usize)>,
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
    may_borrow: bool,
    parts: usize,
    /// Whose answer it is, if that may be kept.
    keeping: Option<(TenantId, DataOwner)>,
    member: Option<(u32, usize)>,
}

impl Attempt {
    /// Whether it stands for its task, as the first member of a gang does.
    fn is_first(self) -> bool {
        self.member.is_none_or(|(rank, _)| rank == 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.audit.borrow_mut().holdings.forget_host(self.host);
    }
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
            member: None,
        }
    }

    /// What is wrong with giving a task this, beside all that the running tasks have.
    fn fault_in(&self, given: &[Allocation], class: &Class) -> Option<&'static str> {
        let needs = class.resources();
        let is_as_needed = |(allocation, need): (&Allocation, &Need)| {
            let of_devices: u64 = allocation.devices.iter().map(|(_, amount)| amount.0).sum();
            (&allocation.name, allocation.amount) == (&need.name, need.amount)
                && of_devices == if need.name == "gpus" { need.amount.0 } else { 0 }
        };
        if given.len() != needs.len() || !given.iter().zip(needs).all(is_as_needed) {
            return Some("it was not given what it needs");
        } else if given.iter().any(|it| it.is_borrowed) && !class.attempt.preemptible {
            return Some("it borrows, and cannot be stopped");
        }
        let mut taken = BTreeMap::<(&str, Option<&str>), u64>::new();
        let running =
            self.running.iter().map(|(ticket, it)| (&self.given[ticket][..], it.may_borrow));
        let all =
            running.chain([(given, class.may_borrow_memory())]).flat_map(|(given, may_borrow)| {
                given.iter().filter(move |allocation| !may_borrow || allocation.name != "mem")
            });
        for allocation in all {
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

    fn end(&self, ticket: Ticket, attempt: Attempt, ending: Ending) -> Ending {
        let (Attempt { tag, parts, keeping, member, .. }, audit) =
            (attempt, &mut *self.audit.borrow_mut());
        audit.holdings.remove((self.host, ticket));
        let task = &mut audit.tasks[tag as usize];
        if let Some((_, place)) = member {
            task.members[place].has_finished = ending.status == Status::Succeeded;
        }
        task.finishes += u32::from(ending.status == Status::Succeeded && attempt.is_first());
        task.running_on.take_if(|host| *host == self.host);
        let keeping = keeping.filter(|_| ending.status == Status::Succeeded);
        match keeping.and_then(|owner| self.disk.keep(tag, task.value_len(), owner)) {
            Some(id) => Ending { status: Status::Kept, output: task_io::encode(&id), ..ending },
            None => Ending { output: last_words(tag, parts), ..ending },
        }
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
        let member = self.member.take();
        let is_first = member.is_none_or(|(rank, _)| rank == 0);
        let sickness = audit.sick.get(&self.host).copied();
        if sickness == Some(Sickness::CannotStart) {
            audit.tasks[tag as usize].refused_on.push(self.host);
            return Start::Ended(Ending::silent(Status::Unstarted, Span::ZERO));
        }
        audit.tasks[tag as usize].starts.extend(is_first.then_some((now, self.host)));
        if sickness == Some(Sickness::FailsAtOnce) {
            audit.tasks[tag as usize].failed_on.push(self.host);
            return Start::Ended(Ending::silent(Status::Failed, Span::ZERO));
        }
        audit.tasks[tag as usize].running_on = Some(self.host);
        let wanted = audit.tasks[tag as usize].terms.class.clone();
        let keeping =
            class.data.as_ref().filter(|it| it.keeps_answer).map(|it| (it.tenant, it.owner));
        let attempt = Attempt {
            tag,
            slots: wanted.slots(),
            may_borrow: wanted.may_borrow_memory(),
            parts: 0,
            keeping,
            member,
        };
        let owner = audit.tasks[tag as usize].tenant.unwrap();
        if !audit.holdings.add((self.host, ticket), owner, &wanted) {
            audit.findings.push(format!("task {tag} took its tenant over its quota at {now:?}"));
        }
        let taken = self.running.values().map(|other| other.slots).sum::<u32>() + attempt.slots;
        if taken == self.profile.slots {
            audit.filled_at.insert(self.host, now);
        } else if taken > self.profile.slots {
            audit
                .findings
                .push(format!("task {tag} started on host {} with too few slots free", self.host));
        } else if let Some(fault) = self.fault_in(&given, &wanted) {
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
            Start::Ended(ending) => Start::Ended(self.end(ticket, attempt, ending)),
            Start::Running => {
                self.running.insert(ticket, attempt);
                self.printing
                    .extend((self.audit.borrow().chatty && tag % 8 == 7).then_some(ticket));
                Start::Running
            }
        }
    }

    fn start_member(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        member: Membership<'_>,
    ) -> Start {
        let tag = usize::from_le_bytes(task.payload[..].try_into().unwrap());
        let mut audit = self.audit.borrow_mut();
        let (starts, rank, hosts) = (&mut audit.tasks[tag].members, member.rank, member.hosts);
        self.member = Some((rank, starts.len()));
        starts.push(MemberStart {
            at: now,
            rank,
            host: self.host,
            hosts: hosts.into(),
            has_finished: false,
        });
        drop(audit);
        self.start_with(now, ticket, task, class, member.tenant, member.given)
    }

    /// Each task uses half of what it has asked for.
    fn memory_in_use(&self, ticket: Ticket) -> Option<Amount> {
        let memory = self.given.get(&ticket)?.iter().find(|allocation| allocation.name == "mem")?;
        Some(Amount(memory.amount.0 / 2))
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
        if let Some(attempt) = self.running.get(&ticket).filter(|it| it.is_first()) {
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
        let ending = self.end(ticket, attempt, ending);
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
        let is_due = !self.printing.is_empty() || self.disk.has_events();
        if is_due { Some(Time::ZERO) } else { self.timed.deadline() }
    }
}

impl std::fmt::Debug for Witness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Witness").field("host", &self.host).finish_non_exhaustive()
    }
}
