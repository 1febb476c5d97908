//! All of a keeper's jobs, and how each waits for others. There is no IO here.
//!
//! A job comes only after jobs that were stored before it, so there is no cycle. It waits for one that
//! has failed, since that may be retried. It ends if that is cancelled or forgotten, and so in turn do
//! the jobs that come after it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::Duration;

use spadger_core::{Time, counted};

use crate::calls::{Hold, State};
use crate::job::Job;
use crate::marks::Mark;
use crate::records::{Dependency, Stopped};
use crate::tag::{Serial, TaskKey};
use crate::{Ending, JobId};

/// How far back in a pipeline a failure is looked for. Listing a long chain must stay quick.
const LOOKED_BACK: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    jobs: BTreeMap<Serial, Job>,
    serials: BTreeMap<JobId, Serial>,
    /// Those that have changed since they were last settled and stored.
    changed: BTreeSet<Serial>,
    /// Those that may have tasks to send, and did not before.
    woken: BTreeSet<Serial>,
    /// Those whose outstanding tasks are to be cancelled.
    stopped: Vec<Serial>,
}

impl Jobs {
    pub(crate) fn get(&self, serial: Serial) -> Option<&Job> {
        self.jobs.get(&serial)
    }

    pub(crate) fn find(&self, id: JobId) -> Option<Serial> {
        self.serials.get(&id).copied()
    }

    /// The jobs from this serial on, in order.
    pub(crate) fn from(&self, first: Serial) -> impl Iterator<Item = (Serial, &Job)> {
        self.jobs.range(first..).map(|(&serial, job)| (serial, job))
    }

    /// A job whose record or marks are about to change.
    pub(crate) fn change(&mut self, serial: Serial) -> &mut Job {
        self.changed.insert(serial);
        self.touch(serial)
    }

    /// A job, for a change that need not be stored.
    pub(crate) fn touch(&mut self, serial: Serial) -> &mut Job {
        self.jobs.get_mut(&serial).expect("the job is stored")
    }

    /// Adds a job that has just been submitted. If it comes after one that was cancelled, it soon ends.
    pub(crate) fn add(&mut self, serial: Serial, job: Job) {
        let awaited = job.record.awaited.iter().map(|dependency| dependency.job);
        let cancelled = awaited.filter(|&other| self[other].state() == State::Cancelled);
        self.changed.extend(Vec::from_iter(cancelled.chain([serial])));
        self.insert(serial, job);
    }

    /// Adds a job that is as it was last stored. Those that it waits for must have been added.
    pub(crate) fn insert(&mut self, serial: Serial, job: Job) {
        for dependency in &job.record.awaited {
            if let Some(other) = self.jobs.get_mut(&dependency.job) {
                other.dependents.insert(serial);
                other.followers.extend(dependency.is_by_task.then_some(serial));
            }
        }
        if job.record.ended_at.is_none() {
            self.woken.insert(serial);
            self.stopped.extend(job.record.stop.iter().filter(|it| it.is_now).map(|_| serial));
        }
        self.serials.insert(job.record.upload.id, serial);
        self.jobs.insert(serial, job);
    }

    /// Takes out a job that has ended.
    pub(crate) fn remove(&mut self, serial: Serial) -> Job {
        self.tell_dependents(serial, Some("has been forgotten"));
        let job = self.jobs.remove(&serial).expect("the job is stored");
        for dependency in &job.record.awaited {
            self.jobs.entry(dependency.job).and_modify(|it| it.remove_dependent(serial));
        }
        self.serials.remove(&job.record.upload.id);
        self.changed.remove(&serial);
        self.woken.remove(&serial);
        self.stopped.retain(|&other| other != serial);
        job
    }

    /// Whether `other` has done all that a job of so many `tasks` waits for.
    pub(crate) fn is_met(other: &Job, is_by_task: bool, tasks: u32) -> bool {
        match is_by_task {
            true => other.is_complete() || (0..tasks).all(|it| other.mark(it) == Mark::Succeeded),
            false => other.state() == State::Succeeded,
        }
    }

    /// Has a job start no more tasks. The first cause stands, unless a cancel follows a halt.
    pub(crate) fn stop(&mut self, serial: Serial, new: Stopped) {
        if new.is_now {
            self.stopped.push(serial);
        }
        match &mut self.change(serial).record.stop {
            Some(old) if old.is_cancel || !new.is_cancel => old.is_now |= new.is_now,
            stop => *stop = Some(new),
        }
    }

    /// Has a job run the tasks that have not succeeded, and returns how many. If it comes after a job
    /// that would only end it again, it returns why.
    pub(crate) fn retry(&mut self, serial: Serial) -> Result<u32, String> {
        self.woken.insert(serial);
        for Dependency { job, id, .. } in &self[serial].record.awaited {
            match self.get(*job).map(|other| &other.record.stop) {
                None => return Err(format!("it comes after {id}, which has been forgotten")),
                Some(Some(stop)) if stop.is_cancel => {
                    return Err(format!(
                        "it comes after {id}, which was cancelled: retry that first"
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(self.change(serial).retry())
    }

    /// Counts the ending of an outstanding task.
    pub(crate) fn end_task(&mut self, now: Time, key: TaskKey, ending: &Ending) {
        let job = self.change(key.job);
        let stop = job.end(now, key.task, ending);
        if job.mark(key.task) == Mark::Succeeded {
            for serial in job.followers.clone() {
                let dependent = self.touch(serial);
                if key.task < dependent.cursor && dependent.record.stop.is_none() {
                    dependent.late.insert(key.task);
                    self.woken.insert(serial);
                }
            }
        }
        if let Some(stop) = stop {
            self.stop(key.job, stop);
        }
    }

    /// Finds the next task of a job that could be sent now. It stays the next until it is.
    pub(crate) fn next_ready(&mut self, serial: Serial) -> Option<u32> {
        loop {
            let job = &self[serial];
            if job.record.stop.is_some() || job.awaits_whole_job() {
                return None;
            }
            let has_succeeded = |other: Serial, task| {
                self.get(other).is_some_and(|other| other.mark(task) == Mark::Succeeded)
            };
            let is_ready = |&task: &u32| {
                job.mark(task).is_unsent()
                    && job.record.awaited.iter().all(|it| has_succeeded(it.job, task))
            };
            match job.late.first().copied() {
                Some(task) if is_ready(&task) => return Some(task),
                Some(_) => _ = self.touch(serial).late.pop_first(),
                None => {
                    let next = (job.cursor..job.tasks()).find(is_ready);
                    let cursor = next.unwrap_or(job.tasks());
                    self.touch(serial).cursor = cursor;
                    return next;
                }
            }
        }
    }

    /// Notes when each changed job has ended, and passes that on to those that come after it.
    pub(crate) fn settle(&mut self, wall: Duration) {
        let mut unsettled = self.changed.clone();
        while let Some(serial) = unsettled.pop_first() {
            let job = self.touch(serial);
            let state = job.state();
            if state == State::Unfinished {
                continue;
            }
            job.record.ended_at.get_or_insert(wall);
            let end = (state == State::Cancelled).then_some("was cancelled");
            unsettled.extend(self.tell_dependents(serial, end));
        }
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<Serial> {
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn take_woken(&mut self) -> BTreeSet<Serial> {
        std::mem::take(&mut self.woken)
    }

    pub(crate) fn has_stopped_any(&self) -> bool {
        !self.stopped.is_empty()
    }

    pub(crate) fn take_stopped(&mut self) -> Vec<Serial> {
        std::mem::take(&mut self.stopped)
    }

    /// Names the job that this one waits for, and any failure behind that.
    pub(crate) fn explain_wait(&self, job: &Job) -> Option<(Hold, String)> {
        let title = |job: &Job| format!("{} ({})", job.record.upload.id, job.record.header.name);
        let nearest = self.blocker_of(job)?;
        let mut text = format!("it comes after {}", title(nearest));
        let chain = std::iter::successors(Some(nearest), |job| self.blocker_of(job));
        let Some((depth, failed)) =
            chain.take(LOOKED_BACK).enumerate().find(|(_, job)| job.state() != State::Unfinished)
        else {
            return Some((Hold::Job, text));
        };
        if depth > 0 {
            text += &format!(", and so after {}", title(failed));
        }
        let trouble = match failed.record.stop {
            Some(_) => "stopped early".into(),
            None => counted(failed.record.failed.into(), "failed task"),
        };
        Some((Hold::FailedJob, format!("{text}, which has {trouble}")))
    }

    /// A job that this one waits for, if it has no task that could run meanwhile. One that has failed comes first.
    fn blocker_of(&self, job: &Job) -> Option<&Job> {
        let has_none_ready =
            job.outstanding == 0 && job.late.is_empty() && job.cursor == job.tasks();
        if !job.awaits_whole_job() && !has_none_ready {
            return None;
        }
        let awaited = job.record.awaited.iter().filter_map(|dependency| self.get(dependency.job));
        awaited.max_by_key(|other| other.state() != State::Unfinished)
    }

    /// Frees the dependents of a job that has ended, if they have all that they wait for. With an `end`
    /// such as "was cancelled", it stops the others. Returns those that have changed.
    fn tell_dependents(&mut self, serial: Serial, end: Option<&str>) -> Vec<Serial> {
        let mut changed = Vec::new();
        for dependent in self[serial].dependents.clone() {
            let (job, other) = (&self[serial], &self[dependent]);
            let mut awaited = other.record.awaited.iter().filter(|it| it.job == serial);
            if awaited.all(|it| Self::is_met(job, it.is_by_task, other.tasks())) {
                self.touch(serial).remove_dependent(dependent);
                self.change(dependent).record.awaited.retain(|it| it.job != serial);
                self.woken.insert(dependent);
            } else if let Some(end) = end.filter(|_| other.record.stop.is_none()) {
                let (id, name) = (job.record.upload.id, &job.record.header.name);
                let cause = format!("it comes after {id} ({name}), which {end}");
                self.stop(dependent, Stopped::cancel(cause, false));
            } else {
                continue;
            }
            changed.push(dependent);
        }
        changed
    }
}

impl Index<Serial> for Jobs {
    type Output = Job;

    fn index(&self, serial: Serial) -> &Job {
        &self.jobs[&serial]
    }
}
