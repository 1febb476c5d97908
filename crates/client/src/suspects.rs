//! Finding the workers that fail what others complete, so that the client stops using them.
//!
//! A worker that fails tasks at once frees its slots at once, so late binding would feed it the whole
//! queue. Each runner's tasks are judged apart, since a worker may lack one handler and have another.
//!
//! - A worker is *paused* once it has failed more tasks in a row than chance explains. The chance is
//!   taken from the failures that turned out not to be a worker's fault.
//! - It is *sick* once it has gone on failing, and another worker has succeeded meanwhile. Only then
//!   are people told.
//! - If that would leave no worker, the fault is the tasks', and the paused ones are used again.
//! - A paused or sick worker is given one task now and then, and is used again when one succeeds.
//!
//! For example, A fails two tasks and is paused. If B then fails two as well, both are used again,
//! and failures in a row are no longer a surprise. If B succeeds, A's next failure makes it sick.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spadger_core::{NodeId, Span, Time, excerpt, printable};
use spadger_wire::task_io::{Exit, Printed};
use spadger_wire::{Class, FromClient, Outcome, Payload, Profile, Runner, Status, Verdict, limits};

use crate::Source;
use crate::workers::ListedWorkers;

/// The fewest failures in a row that pause a worker. One is most often the task's own fault.
const LEAST_STREAK: u32 = 2;
/// How many workers a client may be expected to pause by chance, in all its work so far.
const FALSE_ALARMS: f64 = 0.1;
/// The waits before a worker is first tried again, and at most. Each trial may cost a task.
const FIRST_WAIT: Span = Span::secs(1);
const LONGEST_WAIT: Span = Span::secs(600);
/// How much longer the wait gets after a trial that fails.
const BACKOFF: u64 = 2;
/// The same for a worker of one slot, if the trial has cost a task its last attempt. It is divided
/// by the slots, since waiting idles more of a larger worker.
const COSTLY_BACKOFF: u64 = 40;

#[derive(Debug, Default)]
pub(crate) struct Suspects {
    /// Only for the runners that have had a failure.
    records: BTreeMap<Runner, TrackRecord>,
    /// What every scheduler has yet to be told.
    news: Vec<FromClient>,
}

/// The worker at which an attempt has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site<'a> {
    pub(crate) id: NodeId,
    pub(crate) profile: &'a Arc<Profile>,
    /// All the workers that the client knows.
    pub(crate) roster: &'a ListedWorkers,
    /// Whether the fleet has cells that the client does not use.
    pub(crate) has_unseen_cells: bool,
}

impl Site<'_> {
    /// Whether a task of `class` had better look for a worker in those cells, since no other is known.
    fn is_alone_for(&self, class: &Class) -> bool {
        let class = class.avoiding(vec![self.profile.name.clone()]);
        self.has_unseen_cells && !self.roster.iter().any(|(_, worker)| could_run(worker, &class))
    }
}

/// An attempt that has gone wrong.
#[derive(Debug)]
pub(crate) struct Setback<'a> {
    pub(crate) class: &'a Class,
    pub(crate) outcome: &'a Outcome,
    /// Whether its task has no attempt left.
    pub(crate) is_final: bool,
}

#[derive(Debug, Default)]
struct TrackRecord {
    successes: u64,
    /// Failures that turned out not to be a worker's fault.
    excused: u64,
    /// The workers whose latest attempts have failed, and that are still used.
    streaks: BTreeMap<NodeId, FailureStreak>,
    shunned: BTreeMap<NodeId, Shunning>,
    /// The words in which a task was last refused, and the workers that have used those since their
    /// last success.
    refusal: Payload,
    refused_by: BTreeSet<NodeId>,
}

#[derive(Debug)]
struct FailureStreak {
    worker: Arc<Profile>,
    failures: u32,
    /// Those of them that never started.
    unstarted: u32,
    latest: Outcome,
    /// The record's successes when it began.
    successes_before: u64,
}

#[derive(Debug)]
struct Shunning {
    streak: FailureStreak,
    /// What people have been told, once it is sick.
    cause: Option<String>,
    wait: Span,
    trial_at: Time,
    is_on_trial: bool,
}

impl Suspects {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(crate) fn shuns(&self, runner: &Runner, worker: NodeId) -> bool {
        self.records.get(runner).is_some_and(|record| record.shunned.contains_key(&worker))
    }

    pub(crate) fn note_success(
        &mut self,
        runner: &Runner,
        worker: NodeId,
        source: &mut impl Source,
    ) {
        let Some(record) = self.records.get_mut(runner) else { return };
        record.successes += 1;
        record.refused_by.remove(&worker);
        if let Some(shun) = record.shunned.remove(&worker) {
            self.news.push(judge(worker, runner, Verdict::Cleared));
            match shun.cause {
                Some(_) => source.shunned(&shun.streak.worker, None),
                None => record.excused += u64::from(shun.streak.failures),
            }
        } else if let Some(streak) = record.streaks.remove(&worker) {
            record.excused += u64::from(streak.failures);
        }
    }

    /// `successes` is how many tasks the client has seen succeed.
    pub(crate) fn note_setback(
        &mut self,
        now: Time,
        site: Site<'_>,
        setback: Setback<'_>,
        successes: u64,
    ) {
        let Setback { class, outcome, is_final } = setback;
        let runner = class.runner();
        let record = TrackRecord::of(&mut self.records, runner, successes);
        if let Some(shun) = record.shunned.get_mut(&site.id) {
            shun.streak.add(outcome);
            if std::mem::take(&mut shun.is_on_trial) {
                let costly =
                    if is_final { COSTLY_BACKOFF / u64::from(site.profile.slots) } else { 0 };
                shun.wait = (shun.wait * costly.max(BACKOFF)).min(LONGEST_WAIT);
                shun.trial_at = now + shun.wait;
                // Another scheduler may have a trial that it has yet to use.
                self.news.push(judge(site.id, runner, Verdict::Paused));
            }
            return;
        }
        let mut streak = record.streaks.remove(&site.id).unwrap_or_else(|| FailureStreak {
            worker: Arc::clone(site.profile),
            failures: 0,
            unstarted: 0,
            latest: outcome.clone(),
            successes_before: record.successes,
        });
        streak.add(outcome);
        if !is_surprising(streak.failures, record.successes, record.excused) {
            record.streaks.insert(site.id, streak);
            return;
        }
        let class = class.avoiding(Vec::new());
        let is_other = |(id, worker): (&NodeId, &Arc<Profile>)| {
            *id != site.id && !record.shunned.contains_key(id) && could_run(worker, &class)
        };
        if site.roster.iter().any(is_other) {
            tracing::debug!(worker = ?site.id, failures = streak.failures, "pausing a worker");
            let shun = Shunning {
                streak,
                cause: None,
                wait: FIRST_WAIT,
                trial_at: now + FIRST_WAIT,
                is_on_trial: false,
            };
            record.shunned.insert(site.id, shun);
            self.news.push(judge(site.id, runner, Verdict::Paused));
            return;
        }
        let is_paused = |_: &NodeId, shun: &mut Shunning| {
            shun.cause.is_none() && could_run(&shun.streak.worker, &class)
        };
        let paused: Vec<_> = record.shunned.extract_if(.., is_paused).collect();
        for streak in paused.iter().map(|(_, shun)| &shun.streak).chain([&streak]) {
            record.excused += u64::from(streak.failures - streak.unstarted);
        }
        self.news
            .extend(paused.into_iter().map(|(worker, _)| judge(worker, runner, Verdict::Cleared)));
    }

    /// The class of a task's next attempt after a failure at `site`: one that avoids that worker if
    /// another that is in use could run it, and the task's earlier workers too if it can.
    pub(crate) fn class_for_retry(&self, class: &Class, site: Site<'_>) -> Class {
        let shunned = self.records.get(class.runner()).map(|record| &record.shunned);
        let has_worker = |class: &Class| {
            let is_in_use = |id| shunned.is_none_or(|shunned| !shunned.contains_key(id));
            site.roster.iter().any(|(id, worker)| is_in_use(id) && could_run(worker, class))
                || site.is_alone_for(class)
        };
        let choices =
            [also_avoiding(class, site), Some(class.avoiding(vec![site.profile.name.clone()]))];
        choices.into_iter().flatten().find(has_worker).unwrap_or_else(|| class.avoiding(Vec::new()))
    }

    /// The class with which to place a task again that could not start at `site`, unless every
    /// worker has refused it, or has refused another in the same words.
    pub(crate) fn class_for_restart(
        &mut self,
        class: &Class,
        site: Site<'_>,
        refusal: &Payload,
        successes: u64,
    ) -> Option<Class> {
        let record = TrackRecord::of(&mut self.records, class.runner(), successes);
        if record.refusal != *refusal {
            (record.refusal, record.refused_by) = (refusal.clone(), BTreeSet::new());
        }
        record.refused_by.insert(site.id);
        let has_worker = |class: &Class| {
            site.roster
                .iter()
                .any(|(id, worker)| !record.refused_by.contains(id) && could_run(worker, class))
                || site.is_alone_for(class)
        };
        also_avoiding(class, site).filter(has_worker)
    }

    /// Forgets a worker that has left the fleet.
    pub(crate) fn forget(&mut self, worker: NodeId) {
        for (runner, record) in &mut self.records {
            record.streaks.remove(&worker);
            record.refused_by.remove(&worker);
            self.news.extend(
                record.shunned.remove(&worker).map(|_| judge(worker, runner, Verdict::Cleared)),
            );
        }
    }

    /// Judges the paused workers by the latest outcomes, and returns what every scheduler is to be told.
    pub(crate) fn review(&mut self, source: &mut impl Source) -> Vec<FromClient> {
        for (runner, record) in &mut self.records {
            let (successes, excused) = (record.successes, record.excused);
            let is_explained = |_: &NodeId, shun: &mut Shunning| {
                shun.cause.is_none() && !is_surprising(shun.streak.failures, successes, excused)
            };
            for (worker, shun) in record.shunned.extract_if(.., is_explained) {
                record.streaks.insert(worker, shun.streak);
                self.news.push(judge(worker, runner, Verdict::Cleared));
            }
            for (&worker, Shunning { streak, cause, is_on_trial, .. }) in &mut record.shunned {
                let has_gone_on = streak.failures + streak.unstarted > LEAST_STREAK;
                if cause.is_none() && has_gone_on && successes > streak.successes_before {
                    let cause = cause.insert(streak.describe());
                    source.shunned(&streak.worker, Some(cause));
                    self.news.push(judge(worker, runner, Verdict::Sick(cause.clone())));
                    *is_on_trial = false;
                }
            }
        }
        std::mem::take(&mut self.news)
    }

    /// The trials that are due, each for one scheduler to make. One that is not used is due again.
    pub(crate) fn trials(&mut self, now: Time) -> Vec<(NodeId, FromClient)> {
        let mut trials = Vec::new();
        for (runner, record) in &mut self.records {
            for (&worker, shun) in
                record.shunned.iter_mut().filter(|(_, shun)| shun.trial_at <= now)
            {
                (shun.trial_at, shun.is_on_trial) = (now + shun.wait, true);
                trials.push((worker, judge(worker, runner, Verdict::Trial)));
            }
        }
        trials
    }

    pub(crate) fn next_trial(&self) -> Option<Time> {
        self.records
            .values()
            .flat_map(|record| record.shunned.values())
            .map(|shun| shun.trial_at)
            .min()
    }

    /// What a new scheduler is to be told.
    pub(crate) fn verdicts(&self) -> impl Iterator<Item = FromClient> {
        self.records.iter().flat_map(|(runner, record)| {
            record.shunned.iter().map(move |(&worker, shun)| {
                judge(worker, runner, shun.cause.clone().map_or(Verdict::Paused, Verdict::Sick))
            })
        })
    }
}

impl TrackRecord {
    /// A runner's record. A new one begins with the `successes` that the client has seen.
    fn of<'a>(
        records: &'a mut BTreeMap<Runner, Self>,
        runner: &Runner,
        successes: u64,
    ) -> &'a mut Self {
        records.entry(runner.clone()).or_insert_with(|| Self { successes, ..Self::default() })
    }
}

impl FailureStreak {
    fn add(&mut self, outcome: &Outcome) {
        self.failures = self.failures.saturating_add(1);
        self.unstarted =
            self.failures.min(self.unstarted + u32::from(outcome.status == Status::Unstarted));
        self.latest = outcome.clone();
    }

    fn describe(&self) -> String {
        let Printed { exit, error, stderr, .. } =
            Printed::decode(&self.latest.output).unwrap_or_default();
        let stderr = String::from_utf8_lossy(&stderr);
        let last_words =
            stderr.trim().lines().next_back().map(|line| format!(" ({line})")).unwrap_or_default();
        let ending = match (error, exit) {
            _ if self.latest.status == Status::TimedOut => "timed out".into(),
            (Some(error), _) => error,
            (None, Some(Exit::Code(code))) => format!("exit status {code}{last_words}"),
            (None, Some(Exit::Signal(signal))) => format!("killed by signal {signal}{last_words}"),
            (None, None) => "failed".into(),
        };
        let what = if self.latest.status == Status::Unstarted { "cannot start" } else { "fails" };
        // A character has up to four bytes, and the words here are fewer than the cause.
        format!(
            "it {what} tasks that other workers complete: {}",
            excerpt(&printable(&ending), limits::CAUSE / 5)
        )
    }
}

/// Whether so many failures in a row are unlikely to have come up by chance in all the work so far.
fn is_surprising(failures: u32, successes: u64, excused: u64) -> bool {
    let outcomes = (successes + excused).max(1) as f64;
    failures >= LEAST_STREAK
        && outcomes * (excused as f64 / outcomes).powf(failures.into()) < FALSE_ALARMS
}

fn also_avoiding(class: &Class, site: Site<'_>) -> Option<Class> {
    let avoided = [class.avoided(), std::slice::from_ref(&site.profile.name)].concat();
    (avoided.len() <= limits::AVOIDED).then(|| class.avoiding(avoided))
}

fn could_run(worker: &Profile, class: &Class) -> bool {
    class.placement.needs.as_ref().is_none_or(|needs| worker.meets(needs))
}

fn judge(worker: NodeId, runner: &Runner, verdict: Verdict) -> FromClient {
    FromClient::Judge { worker, runner: runner.clone(), verdict }
}
