//! Deciding which jobs to submit and which to cancel. Each job is one worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use spadger_core::{NodeId, Span, Time};
use spadger_wire::{Class, Profile, Promise, Prospect, limits};

use crate::{Demand, Grants};

/// How long a request must have been needless before it gives up its place in Slurm's queue.
const WITHDRAW_AFTER: Span = Span::secs(3);
/// How long a job may run without a worker in the fleet.
const JOINS_WITHIN: Span = Span::secs(180);
/// How long a job that is ending counts towards the limit. Slurm can take hours over a dead node.
const ENDS_WITHIN: Span = Span::secs(60);
/// How long a worker must last to show that the failures before it are over.
const SOUND_AFTER: Span = Span::secs(10);
/// The wait after a failure doubles between these.
const FIRST_BACK_OFF: Span = Span::secs(5);
const LONGEST_BACK_OFF: Span = Span::secs(600);
/// After so many failures in a row, clients are not kept waiting through the back-off.
const FAILURES_TO_GIVE_UP: u32 = 3;
/// How long a node is left out once a job has failed on it. It is idle, so Slurm would choose it again.
const AVOID_FOR: Span = Span::secs(600);
/// Slurm's queue is read a quarter as often as things have lately changed, within these.
const QUICKEST_POLL: Span = Span::secs(1);
const SLOWEST_POLL: Span = Span::secs(30);
/// Parts of the reasons for which a job would wait for ever.
const HOPELESS: [&str; 8] = [
    "BadConstraints",
    "DependencyNeverSatisfied",
    "Invalid",
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "PerJob",
    "requeued held",
];

/// Slurm's number for a job.
pub type JobId = u64;

/// One of the allocator's jobs, as Slurm lists it.
#[derive(Clone, Debug)]
pub struct ListedJob {
    /// Its number.
    pub id: JobId,
    /// How far it has got.
    pub state: JobState,
    /// Where it runs or ran, if anywhere.
    pub node: String,
}

/// How far a job has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It waits, for this reason.
    Pending(String),
    /// It has a node.
    Running,
    /// It is giving that back.
    Completing,
    /// It has ended in this state of Slurm's.
    Ended(String),
}

/// A worker of the fleet. An allocator's own are called after their nodes and their jobs.
#[derive(Clone, Debug)]
pub struct FleetWorker {
    /// What the fleet knows it by.
    pub id: NodeId,
    /// How it describes itself.
    pub profile: Arc<Profile>,
    /// How long it has until its deadline.
    pub time_left: Option<Span>,
    /// Whether it runs no task, and is not leaving.
    pub is_idle: bool,
}

/// What the allocator is to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Submit a job that keeps off these nodes, and give the result to [`Planner::submitted`].
    Submit(Vec<String>),
    /// Cancel this job, unless it has started.
    Withdraw(JobId),
    /// Cancel this job in any case.
    Cancel(JobId),
    /// Have this worker leave.
    Drain(NodeId),
    /// Say that this job's worker, of this name, has joined.
    Joined(JobId, String),
    /// Say that this job has ended in good order.
    Finished(JobId),
    /// Say that this job has failed, why, and how long it is until the next is submitted.
    Failed(JobId, String, Span),
}

/// The allocator's state machine.
#[derive(Debug)]
pub struct Planner {
    grants: Grants,
    max_workers: usize,
    jobs: BTreeMap<JobId, Job>,
    /// Failures in a row. While there are any, one job is tried at a time.
    failures: u32,
    next_try: Time,
    /// Nodes on which jobs have failed, and until when they are left out.
    avoided: BTreeMap<String, Time>,
    surplus_since: Option<Time>,
    changed_at: Time,
    /// When Slurm's queue was read, unless it may have a job that is not known here.
    listed_at: Option<Time>,
}

#[derive(Debug)]
struct Job {
    stage: Stage,
    since: Time,
    /// Whether it was submitted by this process, and its worker has yet to prove sound.
    is_fresh: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Pending,
    /// It runs, and its worker has not joined.
    Starting,
    Working,
    /// Its worker has been told to leave.
    Draining,
    /// Its worker has left.
    Left,
    /// It has been withdrawn, but may have started first.
    Withdrawn,
    /// It has been given up on, and that has been said.
    Cancelled,
}

impl Planner {
    /// A planner that has yet to see Slurm's queue.
    pub fn new(grants: Grants, max_workers: usize) -> Self {
        Self {
            grants,
            max_workers,
            jobs: BTreeMap::new(),
            failures: 0,
            next_try: Time::ZERO,
            avoided: BTreeMap::new(),
            surplus_since: None,
            changed_at: Time::ZERO,
            listed_at: None,
        }
    }

    /// The workers that clients may wait for.
    pub fn promise(&self, now: Time) -> Promise {
        if self.failures >= FAILURES_TO_GIVE_UP && now < self.next_try {
            return Promise::default();
        }
        let prospects: Vec<_> = self.grants.prospects().cloned().collect();
        let largest = prospects.iter().map(|prospect| prospect.profile.slots).max().unwrap_or(0);
        let more = self.max_workers.saturating_sub(self.count(|job| job.stage == Stage::Working));
        Promise {
            prospects,
            slots: largest.saturating_mul(more as u32).min(limits::PROMISED_SLOTS),
        }
    }

    /// Whether it is time to read Slurm's queue. An allocator that has no jobs leaves Slurm alone.
    pub fn wants_listing(&self, now: Time) -> bool {
        let interval = Span((now - self.changed_at).0 / 4).clamp(QUICKEST_POLL, SLOWEST_POLL);
        self.listed_at.is_none_or(|at| !self.jobs.is_empty() && now - at >= interval)
    }

    /// Takes Slurm's list of the allocator's jobs. Those that an earlier process submitted become its own.
    pub fn take_listing(&mut self, now: Time, listed: &[ListedJob]) -> Vec<Step> {
        self.listed_at = Some(now);
        for job in
            listed.iter().filter(|it| matches!(it.state, JobState::Pending(_) | JobState::Running))
        {
            self.jobs.entry(job.id).or_insert(Job {
                stage: Stage::Pending,
                since: now,
                is_fresh: false,
            });
        }
        let mut steps = Vec::new();
        for (id, stage) in self.jobs.iter().map(|(&id, job)| (id, job.stage)).collect::<Vec<_>>() {
            let gone = ListedJob { id, state: JobState::Ended("GONE".into()), node: String::new() };
            let job = listed.iter().find(|job| job.id == id).unwrap_or(&gone);
            match (&job.state, stage) {
                (JobState::Pending(reason), Stage::Pending)
                    if HOPELESS.iter().any(|part| reason.contains(part)) =>
                {
                    steps.extend(self.give_up(
                        now,
                        id,
                        format!("Slurm would never start it ({reason})"),
                    ));
                }
                (JobState::Running, Stage::Pending | Stage::Withdrawn) => {
                    self.move_on(now, id, Stage::Starting)
                }
                (JobState::Ended(state), _) => steps.extend(self.end(now, job, state, stage)),
                _ => {}
            }
        }
        steps
    }

    /// Takes the answer to [`Step::Submit`]: the job, if Slurm has taken it. Returns the wait before the next.
    pub fn submitted(&mut self, now: Time, job: Option<JobId>) -> Span {
        self.changed_at = now;
        let Some(id) = job else {
            // `sbatch` can time out after Slurm has taken the job.
            self.listed_at = None;
            return self.back_off(now);
        };
        self.jobs.insert(id, Job { stage: Stage::Pending, since: now, is_fresh: true });
        Span::ZERO
    }

    /// Takes all of the fleet's `workers`. With `is_whole`, no scheduler is missing that could have more.
    pub fn take_workers(
        &mut self,
        now: Time,
        workers: &[FleetWorker],
        is_whole: bool,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        let present: BTreeMap<_, _> =
            workers.iter().filter_map(|it| Some((it.place()?.1, it))).collect();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            let Job { stage, since, is_fresh } = self.jobs[&id];
            match (present.get(&id), stage) {
                (Some(_), Stage::Working) if now - since >= SOUND_AFTER && is_fresh => {
                    self.failures = 0;
                    self.jobs.insert(id, Job { stage, since, is_fresh: false });
                }
                (Some(_), Stage::Working | Stage::Draining | Stage::Cancelled) => {}
                (Some(worker), _) => {
                    let node = worker.place().map_or("", |(node, _)| node);
                    let lifetime = worker.time_left.filter(|_| is_fresh && stage != Stage::Left);
                    self.grants.learn(node, &worker.profile, lifetime);
                    self.move_on(now, id, Stage::Working);
                    steps.push(Step::Joined(id, worker.profile.name.clone()));
                }
                (None, Stage::Working | Stage::Draining) => self.move_on(now, id, Stage::Left),
                (None, Stage::Starting | Stage::Left)
                    if is_whole && now - since >= JOINS_WITHIN =>
                {
                    let cause = format!("it has had no worker in the fleet for {JOINS_WITHIN}");
                    steps.extend(self.give_up(now, id, cause));
                }
                (None, _) => {}
            }
        }
        steps
    }

    /// Matches the jobs to `demands`. It submits at most one, so call it again after that.
    pub fn plan(&mut self, now: Time, demands: &[Demand], workers: &[FleetWorker]) -> Vec<Step> {
        let shares = demands.iter().filter_map(|demand| {
            let at_once = self.grants.most_at_once(&demand.class);
            (at_once > 0).then(|| (&demand.class, demand.tasks as f64 / at_once as f64))
        });
        let (classes, shares): (Vec<_>, Vec<_>) = shares.unzip();
        // Thirds must add up to one.
        let wanted = (shares.iter().sum::<f64>() - 1e-9).ceil() as usize;
        let coming = self.count(|job| matches!(job.stage, Stage::Pending | Stage::Starting));
        if coming > wanted {
            return self.withdraw(now, coming - wanted);
        }
        self.surplus_since = None;
        let may_try = self.failures == 0 || (coming == 0 && now >= self.next_try);
        if coming == wanted || !may_try || self.listed_at.is_none() {
            return Vec::new();
        }
        let is_ending =
            |job: &Job| matches!(job.stage, Stage::Left | Stage::Withdrawn | Stage::Cancelled);
        if self.count(|job| !is_ending(job) || now - job.since < ENDS_WITHIN) < self.max_workers {
            return vec![Step::Submit(self.excluded(now, &classes))];
        }
        let is_leaving = |job: &Job| {
            job.stage == Stage::Draining || (is_ending(job) && now - job.since < ENDS_WITHIN)
        };
        if coming + self.count(is_leaving) >= wanted {
            return Vec::new();
        }
        self.make_room(now, &classes, workers).into_iter().collect()
    }

    /// Withdraws up to `surplus` jobs, the newest first.
    fn withdraw(&mut self, now: Time, surplus: usize) -> Vec<Step> {
        if now - *self.surplus_since.get_or_insert(now) < WITHDRAW_AFTER {
            return Vec::new();
        }
        let pending = self.jobs.iter().rev().filter(|(_, job)| job.stage == Stage::Pending);
        let ids: Vec<_> = pending.map(|(&id, _)| id).take(surplus).collect();
        if !ids.is_empty() {
            self.surplus_since = None;
        }
        ids.iter().for_each(|&id| self.move_on(now, id, Stage::Withdrawn));
        ids.into_iter().map(Step::Withdraw).collect()
    }

    /// Sends away one idle worker that can run none of `classes`, so that one which can may take its place.
    fn make_room(
        &mut self,
        now: Time,
        classes: &[&Class],
        workers: &[FleetWorker],
    ) -> Option<Step> {
        let useless = workers.iter().filter(|worker| {
            let own =
                Prospect { profile: Profile::clone(&worker.profile), lifetime: worker.time_left };
            worker.is_idle && classes.iter().all(|class| own.most_at_once(class) == 0)
        });
        let mut own = useless.filter_map(|worker| Some((worker.id, worker.place()?.1)));
        let (worker, id) =
            own.find(|(_, id)| self.jobs.get(id).is_some_and(|job| job.stage == Stage::Working))?;
        self.move_on(now, id, Stage::Draining);
        Some(Step::Drain(worker))
    }

    /// The nodes that could run none of `classes`, and those that have failed, unless no other is left.
    fn excluded(&self, now: Time, classes: &[&Class]) -> Vec<String> {
        let nodes = self.grants.nodes_for(classes);
        let is_avoided = |node: &str| self.avoided.get(node).is_some_and(|&until| now < until);
        let has_choice = nodes.iter().any(|(node, &is_able)| is_able && !is_avoided(node));
        let excluded =
            nodes.iter().filter(|&(node, is_able)| !is_able || (has_choice && is_avoided(node)));
        excluded.map(|(&node, _)| node.into()).collect()
    }

    fn end(&mut self, now: Time, job: &ListedJob, state: &str, stage: Stage) -> Option<Step> {
        let was_fresh = self.jobs.remove(&job.id).is_some_and(|job| job.is_fresh);
        self.changed_at = now;
        let cause = match (stage, state) {
            (Stage::Cancelled, _) => return None,
            (Stage::Pending | Stage::Starting, _) => {
                format!("it has ended as {state} before its worker joined")
            }
            (_, "FAILED" | "NODE_FAIL" | "OUT_OF_MEMORY") => format!("it has ended as {state}"),
            _ => {
                if was_fresh && stage != Stage::Withdrawn {
                    self.failures = 0;
                }
                return Some(Step::Finished(job.id));
            }
        };
        self.avoided.insert(job.node.clone(), now + AVOID_FOR);
        Some(Step::Failed(job.id, cause, self.back_off(now)))
    }

    fn give_up(&mut self, now: Time, id: JobId, cause: String) -> [Step; 2] {
        self.move_on(now, id, Stage::Cancelled);
        [Step::Cancel(id), Step::Failed(id, cause, self.back_off(now))]
    }

    /// Counts a failure, and returns the wait. Jobs that were submitted together fail as one.
    fn back_off(&mut self, now: Time) -> Span {
        if now >= self.next_try || self.failures == 0 {
            self.next_try =
                now + (FIRST_BACK_OFF * (1 << self.failures.min(16))).min(LONGEST_BACK_OFF);
            self.failures += 1;
        }
        self.next_try - now
    }

    fn move_on(&mut self, now: Time, id: JobId, stage: Stage) {
        self.jobs.entry(id).and_modify(|job| (job.stage, job.since) = (stage, now));
        self.changed_at = now;
    }

    fn count(&self, is_counted: impl Fn(&Job) -> bool) -> usize {
        self.jobs.values().filter(|job| is_counted(job)).count()
    }
}

impl FleetWorker {
    /// Its node and its job, if its name is `NODE-JOB`.
    fn place(&self) -> Option<(&str, JobId)> {
        let (node, job) = self.profile.name.rsplit_once('-')?;
        Some((node, job.parse().ok()?))
    }
}
