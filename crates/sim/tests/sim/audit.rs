//! The checkers. They see only what users see: tasks starting in executors, and outcomes arriving
//! at sources. Nothing here looks inside a machine.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use spadger_client::Terms;
use spadger_core::{TenantId, Time};
use spadger_wire::{AttemptTerms, Band, Payload, Profile, Status};

use crate::blobs;
use crate::gangs::{self, MemberStart};
use crate::graphs::{ValueRecord, Vertex};
use crate::quotas::Holdings;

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
    pub(crate) holdings: Holdings,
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
    pub(crate) tenant: Option<TenantId>,
    /// For a gang, these and the counts below are of rank 0.
    pub(crate) starts: Vec<(Time, u32)>,
    pub(crate) members: Vec<MemberStart>,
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
    pub(crate) vertex: Option<Vertex>,
    pub(crate) value: ValueRecord,
}

impl Audit {
    pub(crate) fn is_settled(&self) -> bool {
        let is_over = |task: &Record| {
            if task.value.is_kept { task.value.is_forgotten } else { task.outcome.is_some() }
        };
        self.tasks.iter().all(|task| is_over(task) || task.abandoned)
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
                _ if task.value.is_kept && !task.value.is_forgotten && !task.abandoned => {
                    "has a value that was never freed"
                }
                None if task.abandoned || task.is_dropped() => continue,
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
                Some((_, Status::Lost, _)) if self.lacks_input(task) => continue,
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
        gangs::check(self, lossless)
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
        let is_own_loss = |task: &Record| !task.cancelled && !self.lacks_input(task);
        self.tasks.iter().enumerate().filter(move |(_, task)| is_lost(task) && is_own_loss(task))
    }

    /// Whether a value that it takes could not be had. That value's task is checked in its turn.
    fn lacks_input(&self, task: &Record) -> bool {
        task.inputs()
            .iter()
            .map(|&tag| &self.tasks[tag])
            .any(|it| it.value.is_kept && it.has_failed())
    }
}

pub(crate) fn last_words(tag: u64, parts: usize) -> Payload {
    [tag.to_le_bytes(), (parts as u64).to_le_bytes()].concat().into()
}
