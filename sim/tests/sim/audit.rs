//! The checkers. They see only what users see: tasks starting in executors, and outcomes arriving
//! at sources. Nothing here looks inside a machine.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use spadger_protocol::{
    Class, Outcome, Source, Span, Spec, Status, Task, Terms, Time, Trail, Work,
};
use spadger_worker::{Ending, Executor, Start, Ticket, Timed};

pub(crate) type Shared = Rc<RefCell<Audit>>;

#[derive(Default)]
pub(crate) struct Audit {
    /// By tag.
    pub(crate) tasks: Vec<Record>,
    pub(crate) findings: Vec<String>,
    /// Hosts that have just started a poisonous task.
    pub(crate) poisoned: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) terms: Terms,
    /// It kills whichever worker runs it.
    pub(crate) poisonous: bool,
    pub(crate) cancelled: bool,
    /// Its client died or left before its outcome.
    pub(crate) abandoned: bool,
    pub(crate) client: u32,
    pub(crate) starts: Vec<(Time, u32)>,
    pub(crate) finishes: u32,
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
            let runs = task.starts.len();
            let broken = match task.outcome {
                _ if runs > 1 + usize::from(task.terms.retries) => {
                    "ran more often than its retries allow"
                }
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
                Some((_, Status::Cancelled, _)) if !task.cancelled => "was cancelled unasked",
                Some((_, Status::TimedOut, _)) if task.terms.class.timeout.is_none() => {
                    "timed out without a timeout"
                }
                Some((_, Status::Lost, retries))
                    if retries < task.terms.retries && !task.cancelled =>
                {
                    "was lost with retries left"
                }
                Some((_, Status::Lost, _)) if lossless => "was lost, and no worker failed",
                Some((.., 1..)) if lossless && task.terms.class.timeout.is_none() => {
                    "spent a retry, and no worker failed"
                }
                Some(_) => continue,
            };
            return Err(format!("task {tag} {broken}: {task:?}"));
        }
        Ok(())
    }
}

/// A source that sends what a test has queued.
pub(crate) struct Script {
    pub(crate) audit: Shared,
    pub(crate) jobs: VecDeque<(Terms, Vec<Spec>)>,
    pub(crate) cancels: Vec<u64>,
    pub(crate) terms: Terms,
}

impl Source for Script {
    fn next_job(&mut self, _now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        let (terms, specs) = self.jobs.pop_front()?;
        tasks.extend(specs);
        self.terms = terms;
        Some(&self.terms)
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
        if outcome.status == Status::Succeeded && outcome.output[..] != tag.to_le_bytes()[..] {
            audit.findings.push(format!("task {tag} had another task's outcome"));
        }
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop().map(|tag| tag..tag + 1)
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        (has_room && !self.jobs.is_empty()).then_some(Time::ZERO)
    }
}

/// An executor that notes what it runs. Each task carries its tag, and echoes it.
pub(crate) struct Witness {
    audit: Shared,
    host: u32,
    slots: usize,
    timed: Timed,
    running: BTreeMap<Ticket, u64>,
}

impl Witness {
    pub(crate) fn new(audit: Shared, host: u32, slots: u32) -> Self {
        Self {
            audit,
            host,
            slots: slots as usize,
            timed: Timed::default(),
            running: BTreeMap::new(),
        }
    }

    fn end(&self, tag: u64, ending: Ending) -> Ending {
        self.audit.borrow_mut().tasks[tag as usize].finishes +=
            u32::from(ending.status == Status::Succeeded);
        Ending { output: tag.to_le_bytes().to_vec().into(), ..ending }
    }
}

impl Executor for Witness {
    fn start(&mut self, now: Time, ticket: Ticket, mut task: Task, class: &Class) -> Start {
        let tag = u64::from_le_bytes(task.payload[..].try_into().unwrap());
        let mut audit = self.audit.borrow_mut();
        audit.tasks[tag as usize].starts.push((now, self.host));
        if self.running.len() >= self.slots {
            audit
                .findings
                .push(format!("task {tag} started on host {} with no slot free", self.host));
        }
        if audit.tasks[tag as usize].poisonous {
            audit.poisoned.push(self.host);
            task.work = Work::Sleep(Span::LONGEST);
        }
        drop(audit);
        match self.timed.start(now, ticket, task, class) {
            Start::Ended(ending) => Start::Ended(self.end(tag, ending)),
            Start::Running => {
                self.running.insert(ticket, tag);
                Start::Running
            }
        }
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        self.timed.stop(now, ticket);
    }

    fn poll(&mut self, now: Time) -> Option<(Ticket, Ending)> {
        let (ticket, ending) = self.timed.poll(now)?;
        let tag = self.running.remove(&ticket).unwrap();
        Some((ticket, self.end(tag, ending)))
    }

    fn deadline(&self) -> Option<Time> {
        self.timed.deadline()
    }
}
