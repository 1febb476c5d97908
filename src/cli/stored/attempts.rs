//! Reading a stored job's attempts, and keeping up with them while it runs.

use std::ops::Range;

use spadger_keeper::calls::{Content, Cursor, Reply, Request, State, Summary};
use spadger_report::tasks::TaskReport;
use tokio::time::Instant;

use super::results::{commands, read_task};
use super::{Found, Keepers, unexpected};
use crate::cli::failure::Fallible;

/// The most runs of tasks that one call asks for.
const MOST_RANGES: usize = 4096;

/// What has been read of one round of a job. A task is read once, when it has ended.
pub(in crate::cli) struct StoredTasks {
    pub(in crate::cli) report: TaskReport,
    round: u64,
    is_read: Vec<bool>,
    /// How far the job had got when the latest pass over its tasks began.
    progress: Option<(u32, u32, State)>,
    /// Where that pass is to go on, unless it is over.
    next: Option<u32>,
}

impl StoredTasks {
    pub(in crate::cli) fn new(job: &Summary) -> Self {
        let is_read = vec![false; job.tasks as usize];
        Self {
            report: TaskReport::default(),
            round: job.round,
            is_read,
            progress: None,
            next: None,
        }
    }

    /// Starts over if the job has been retried.
    pub(in crate::cli) fn keep_to_round(&mut self, job: &Summary) {
        if job.round != self.round {
            *self = Self::new(job);
        }
    }

    /// Whether it has stopped short of tasks that had ended.
    pub(in crate::cli) fn is_partial(&self) -> bool {
        self.next.is_some()
    }

    /// Reads the tasks that have ended since the last time, or as many as it can by the `deadline`.
    pub(in crate::cli) async fn read(
        &mut self,
        keepers: &mut Keepers,
        found: &Found,
        deadline: Option<Instant>,
    ) -> Fallible<()> {
        let job = &found.job;
        let progress = Some((job.succeeded, job.failed, job.state));
        if self.next.is_none() && self.progress != progress {
            (self.progress, self.next) = (progress, Some(0));
        }
        // Nothing changes until the calls are over, so this may be given up at any of them.
        let (mut logs, mut next) = (Vec::new(), self.next);
        while let Some(from) = next
            && deadline.is_none_or(|deadline| Instant::now() < deadline)
        {
            let (tasks, rest) = self.unread(from);
            let Reply::Attempts(log, stopped_at) =
                keepers.call(&found.keeper, &Request::Attempts { job: job.id, tasks }).await?
            else {
                return Err(unexpected());
            };
            logs.push(*log);
            next = stopped_at.or(rest);
        }
        self.next = next;
        for attempt in logs.iter().flat_map(|log| &log.attempts) {
            *self
                .is_read
                .get_mut(attempt.task.wrapping_sub(1) as usize)
                .ok_or_else(unexpected)? = true;
        }
        if logs.iter().any(|log| !log.attempts.is_empty()) {
            self.report.extend(&logs);
        }
        self.name_tasks(keepers, found).await
    }

    /// Some runs of unread tasks `from` one on, and where any more start.
    fn unread(&self, from: u32) -> (Vec<Range<u32>>, Option<u32>) {
        let (mut ranges, mut start) = (Vec::new(), from);
        for run in self.is_read.get(from as usize..).unwrap_or_default().chunk_by(|a, b| a == b) {
            if ranges.len() == MOST_RANGES {
                return (ranges, Some(start));
            }
            let end = start + run.len() as u32;
            ranges.extend((!run[0]).then_some(start..end));
            start = end;
        }
        (ranges, None)
    }

    async fn name_tasks(&mut self, keepers: &mut Keepers, found: &Found) -> Fallible<()> {
        let mut excerpts = Vec::new();
        for number in self.report.unnamed_tasks() {
            let from = Cursor { task: number as u32 - 1, ..Cursor::default() };
            excerpts.extend(read_task(keepers, found, from, Content::Ending).await?.0);
        }
        if !excerpts.is_empty() {
            for (task, command) in commands(keepers, found, &excerpts).await? {
                self.report.set_command(task, &command);
            }
        }
        Ok(())
    }
}
