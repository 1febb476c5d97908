//! Reading when and where a job's tasks ran, without their commands or their output.

use std::ops::{ControlFlow, Range};

use spadger_core::Span;
use spadger_jobs::{Attempt, AttemptLog};

use super::Keeper;
use crate::calls::FULL;
use crate::marks::Mark;
use crate::store::Stored;
use crate::tag::{Serial, TaskKey};
use crate::{Ending, EndingStatus};

/// About the most that an attempt takes in an answer, and that a worker's name or a cause does.
const ATTEMPT_BYTES: usize = 40;
const TEXT_BYTES: usize = 800;
/// The endings that one call looks at, which bounds how long it holds up the keeper.
const MOST_READ: usize = 1 << 15;

impl Keeper {
    /// The attempts of those of the `tasks` that have ended, and where to go on from, if there may be more.
    pub(super) fn read_attempts(
        &self,
        serial: Serial,
        tasks: &[Range<u32>],
    ) -> Stored<(AttemptLog, Option<u32>)> {
        let job = &self.jobs[serial];
        let (mut log, mut read) = (AttemptLog::default(), 0);
        for range in tasks {
            let key = |task: u32| TaskKey { job: serial, task: task.min(job.tasks()) };
            let (from, until) = (key(range.start), key(range.end));
            let flow = self.store.read_endings(from, until, |task, ending| {
                let texts = log.workers.count() + log.causes.count();
                read += 1;
                if read > MOST_READ
                    || log.attempts.len() * ATTEMPT_BYTES + texts * TEXT_BYTES > FULL
                {
                    return ControlFlow::Break(task);
                }
                // The store may still have the ending of a task that is being retried.
                if matches!(job.mark(task), Mark::Succeeded | Mark::Failed | Mark::Cancelled) {
                    add(&mut log, u64::from(task) + 1, job.record.submitted_at.into(), &ending);
                }
                ControlFlow::Continue(())
            })?;
            if let ControlFlow::Break(next) = flow {
                return Ok((log, Some(next)));
            }
        }
        Ok((log, None))
    }
}

fn add(log: &mut AttemptLog, task: u64, submitted: Span, ending: &Ending) {
    if ending.status == EndingStatus::Cancelled && ending.ran == Span::ZERO {
        return;
    }
    let (ended, usage) = (Span::micros(ending.at), ending.usage.unwrap_or_default());
    let earlier = ending.earlier.iter().map(|it| Attempt {
        task,
        worker: it.worker.as_ref().map(|name| log.workers.number(name)),
        cause: Some(log.causes.number(&it.cause)),
        is_repeated: true,
        started: ended - it.ended_before - it.ran,
        ran: it.ran,
        ..Attempt::default()
    });
    let earlier: Vec<_> = earlier.collect();
    let has_failed = ending.status != EndingStatus::Succeeded;
    let last = Attempt {
        task,
        worker: ending.worker.as_ref().map(|name| log.workers.number(name)),
        cause: has_failed.then(|| log.causes.number(&ending.describe())),
        started: ended - usage.files_out - ending.ran,
        files_in: usage.files_in,
        ran: ending.ran,
        files_out: usage.files_out,
        ..Attempt::default()
    };
    log.add_task(submitted, earlier.into_iter().chain([last]));
}
