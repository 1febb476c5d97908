//! What was submitted, what really ran, and what the users were told.

use std::cell::RefCell;
use std::rc::Rc;

use spadger_core::Span;
use spadger_keeper::calls::State;
use spadger_keeper::{EndingStatus, JobId};

pub(crate) type Shared = Rc<RefCell<Audit>>;

#[derive(Debug, Default)]
pub(crate) struct Audit {
    pub(crate) jobs: Vec<PlannedJob>,
    /// What was wrong at the moment when it happened.
    pub(crate) findings: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct PlannedJob {
    pub(crate) id: JobId,
    pub(crate) retries: u8,
    /// The job that it comes after, and whether task by task.
    pub(crate) after: Option<(usize, bool)>,
    pub(crate) tasks: Vec<PlannedTask>,
    /// Whether the keeper has said that it is stored.
    pub(crate) is_stored: bool,
    pub(crate) is_cancelled: bool,
    /// How often it has been told to retry. Its faulty tasks are mended before the first.
    pub(crate) retry_orders: u32,
    pub(crate) has_lost_any: bool,
    /// How it ended in the end.
    pub(crate) state: Option<State>,
}

#[derive(Debug, Default)]
pub(crate) struct PlannedTask {
    pub(crate) length: Span,
    /// How many parts it prints before its last.
    pub(crate) parts: u64,
    pub(crate) is_faulty: bool,
    pub(crate) starts: u32,
    /// The number of each start that ran to a success.
    pub(crate) successes: Vec<u32>,
    /// How its user last read that it ended, and with what output.
    pub(crate) read: Option<(EndingStatus, String)>,
}

/// What a task prints in one part of one of its starts.
pub(crate) fn line(job: usize, task: usize, start: u32, part: u64) -> String {
    format!("job {job} task {task} start {start} part {part}\n")
}

impl Audit {
    /// Counts a start, and returns its number and whether it is to fail.
    pub(crate) fn start(&mut self, job: usize, task: usize) -> (u32, bool) {
        if let Some((other, is_by_task)) = self.jobs[job].after {
            let all = &self.jobs[other].tasks;
            let awaited = if is_by_task { &all[task..=task] } else { all };
            if awaited.iter().any(|task| task.successes.is_empty()) {
                self.findings
                    .push(format!("job {job}, task {task} began before what it comes after"));
            }
        }
        let is_mended = self.jobs[job].retry_orders > 0;
        let task = &mut self.jobs[job].tasks[task];
        task.starts += 1;
        (task.starts, task.is_faulty && !is_mended)
    }

    /// Checks it all, once every job has ended. Unless workers have crashed, it must be `lossless`.
    pub(crate) fn check(&self, lossless: bool) -> Result<(), String> {
        if let Some(finding) = self.findings.first() {
            return Err(finding.clone());
        }
        for (number, job) in self.jobs.iter().enumerate() {
            let is_spared = !self.is_cancelled(number) && job.is_stored;
            if lossless && job.has_lost_any {
                return Err(format!("job {number} has lost a task"));
            } else if is_spared && job.state != Some(State::Succeeded) {
                return Err(format!("job {number} has ended as {:?}", job.state));
            }
            for (index, task) in job.tasks.iter().enumerate() {
                let attempts = u32::from(job.retries) + 1;
                // A scheduler gives up on a short task at a silent worker, if it has a retry to spend.
                let most = match (job.is_stored, lossless, task.is_faulty) {
                    (false, ..) => 0,
                    (_, true, false) if job.retries == 0 => 1,
                    _ => attempts * (1 + job.retry_orders),
                };
                if task.starts > most {
                    return Err(format!(
                        "job {number}, task {index} started {} times",
                        task.starts
                    ));
                }
                let printed = |&start: &u32| -> String {
                    (0..=task.parts).map(|part| line(number, index, start, part)).collect()
                };
                let is_right = match &task.read {
                    Some((EndingStatus::Succeeded, output)) => {
                        task.successes.iter().map(printed).any(|it| it == *output)
                    }
                    _ => !is_spared,
                };
                if !is_right {
                    return Err(format!("job {number}, task {index} reads as {task:?}"));
                }
            }
        }
        Ok(())
    }

    /// Whether it has been cancelled, or any job that it comes after.
    fn is_cancelled(&self, job: usize) -> bool {
        let job = &self.jobs[job];
        job.is_cancelled || job.after.is_some_and(|(other, _)| self.is_cancelled(other))
    }
}
