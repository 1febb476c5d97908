//! Storing what tasks print and return, and how they end.

use spadger_wire::task_io::Printed;
use spadger_wire::{Runner, Status};

use super::Keeper;
use crate::feed::{Concluded, Report};
use crate::store::Stored;
use crate::tag::TaskKey;
use crate::{Ending, EndingStatus, Part};

/// A last part of up to this size is stored with its task's ending.
const SMALL: usize = 2048;

/// What the store has of a running attempt's output.
#[derive(Debug, Default)]
pub(super) struct OutputSoFar {
    parts: u64,
    /// Whether a part has not been stored, so that none that follows is.
    has_gap: bool,
}

impl Keeper {
    pub(super) fn restore_output(&mut self, key: TaskKey) -> Stored {
        if let parts @ 1.. = self.store.count_parts(key)? {
            self.outputs.insert(key, OutputSoFar { parts, has_gap: false });
        }
        Ok(())
    }

    /// Stores a report, and returns the bytes of input that are no longer outstanding.
    ///
    /// Unless the store `has_room`, it drops the output of a job that is being cancelled. Otherwise
    /// that job could not end, and so could not be forgotten.
    pub(super) fn take_report(&mut self, report: Report, has_room: bool) -> Stored<usize> {
        match report {
            Report::Part(tag, part) => {
                let key = TaskKey::of_tag(tag);
                let is_stopping =
                    self.jobs[key.job].record.stop.as_ref().is_some_and(|it| it.is_now);
                let printed = Printed::decode(&part).filter(|_| has_room || !is_stopping);
                let so_far = self.outputs.entry(key).or_default();
                match printed {
                    // After a failover, parts may come a second time.
                    Some(printed) if printed.part < so_far.parts => {}
                    Some(Printed { part, stdout, stderr, returned, .. })
                        if part == so_far.parts && !so_far.has_gap =>
                    {
                        so_far.parts += 1;
                        self.add_part(key, part, &Part { stdout, stderr, returned })?;
                    }
                    _ => so_far.has_gap = true,
                }
            }
            Report::Restart(tag) => self.drop_output(TaskKey::of_tag(tag))?,
            Report::Stranded(tag, lack) => {
                self.jobs.touch(TaskKey::of_tag(tag).job).stranded = Some((self.moment.now, lack));
            }
            Report::Ended(tag, concluded) => {
                let input_bytes = concluded.input_bytes;
                self.end_task(TaskKey::of_tag(tag), concluded)?;
                return Ok(input_bytes);
            }
        }
        Ok(0)
    }

    fn end_task(&mut self, key: TaskKey, concluded: Concluded) -> Stored {
        let Concluded { outcome, retries, worker, earlier, .. } = concluded;
        let job = &self.jobs[key.job];
        let calls_handler = *job.record.header.class.runner() != Runner::Command;
        let slot = job.slot_of(key.task);
        let has_succeeded = outcome.status == Status::Succeeded;
        if calls_handler && !has_succeeded {
            // Half an answer is none.
            self.drop_output(key)?;
        }
        let OutputSoFar { parts, has_gap } = self.outputs.remove(&key).unwrap_or_default();
        let last = match calls_handler && has_succeeded {
            true => Some(Printed {
                part: parts,
                stdout: outcome.output.into_bytes(),
                ..Printed::default()
            }),
            false => Printed::decode(&outcome.output),
        };
        let Printed { part, stdout, stderr, returned, exit, error, usage } =
            last.unwrap_or_default();
        let is_whole = !has_gap && part == parts;
        let mut ending = Ending {
            status: status_of(outcome.status),
            retries,
            at: self.moment.wall.as_micros() as u64,
            ran: outcome.ran,
            worker: worker.map(|worker| worker.name.clone()),
            slot,
            exit,
            error,
            usage,
            parts,
            last: Part { stdout, stderr, returned },
            earlier,
        };
        if calls_handler && !has_succeeded {
            ending.last.stdout.clear();
        } else if !is_whole {
            ending.last = Part::default();
            if has_succeeded {
                (ending.status, ending.exit) = (EndingStatus::Failed, None);
                ending.error = Some("part of its output is missing".into());
            }
        }
        if ending.last.size() > SMALL {
            self.add_part(key, parts, &std::mem::take(&mut ending.last))?;
            ending.parts += 1;
        }
        let gained = self.store.add_ending(key, &ending)?;
        self.ledger.charge(&mut self.jobs.change(key.job).record.upload, gained, 0);
        self.jobs.end_task(self.moment.now, key, &ending);
        Ok(())
    }

    fn add_part(&mut self, key: TaskKey, number: u64, part: &Part) -> Stored {
        let gained = self.store.add_part(key, number, self.moment.wall.as_micros() as u64, part)?;
        self.ledger.charge(&mut self.jobs.change(key.job).record.upload, gained, 0);
        Ok(())
    }

    fn drop_output(&mut self, key: TaskKey) -> Stored {
        if self.outputs.remove(&key).is_some() {
            let lost = self.store.remove_results(key)?;
            self.ledger.charge(&mut self.jobs.change(key.job).record.upload, 0, lost);
        }
        Ok(())
    }
}

fn status_of(status: Status) -> EndingStatus {
    match status {
        Status::Succeeded => EndingStatus::Succeeded,
        Status::TimedOut => EndingStatus::TimedOut,
        Status::Cancelled => EndingStatus::Cancelled,
        Status::Lost => EndingStatus::Lost,
        Status::Unplaced => EndingStatus::Unplaced,
        _ => EndingStatus::Failed,
    }
}
