//! Showing a stored job's results, as `run` would have when they came.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use spadger_keeper::calls::{self, Content, Excerpt};
use spadger_keeper::{Ending, EndingStatus, Part};
use spadger_library::stored::{Assembler, Conclusion};
use spadger_library::{LiveEvent, Outcome, Restart, Status};

use super::{Presentation, StoredItem};
use crate::ended::Ended;
use crate::joblog::JobLog;
use crate::output::{LiveTask, Sink, Summary, WriteError};
use crate::task_builder::TaskBuilder;
use crate::{BROKEN_PIPE_STATUS, Console, EndedTally, Grouping, Item, Settings, ValueSource, work};

/// What becomes of the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Showing {
    /// Their output is printed.
    Output,
    /// A line of JSON is printed for each.
    Json,
    /// The files that the job's flags name are written: those that it returns, its results and its log.
    Files,
    /// The failures are summed up.
    Failures,
}

/// Takes a job's results in order, and shows them.
pub struct Replay {
    showing: Showing,
    builder: TaskBuilder,
    sink: Sink,
    console: Console,
    assembler: Assembler,
    /// When it was submitted, by its submitter's clock and by its keeper's.
    stored_at: SystemTime,
    submitted_at: SystemTime,
    announces_commands: bool,
    /// The task whose results are coming.
    item: Item,
    live: LiveTask,
    summary: Summary,
    /// How many tasks' results could not be saved.
    unsaved: u64,
}

impl Showing {
    /// What it needs of each task.
    pub fn content(self) -> Content {
        match self {
            Self::Output => Content::Printed,
            Self::Json | Self::Files => Content::Whole,
            Self::Failures => Content::Ending,
        }
    }
}

impl Replay {
    /// Opens the outputs of the job that has this `presentation`. `parse` reads its command line.
    pub fn open(
        presentation: &[u8],
        submitted_at: SystemTime,
        parse: impl FnOnce(Vec<OsString>) -> Result<Settings, String>,
        showing: Showing,
        console: Console,
    ) -> Result<Self, String> {
        let Presentation { words, sources, shape, stored_at } =
            calls::decode(presentation).ok_or("the job was not stored by `spadger submit`")?;
        let mut settings = parse(words.into_iter().map(OsString::from_vec).collect())?;
        settings.sources = vec![ValueSource::file(""); sources.min(calls::LONGEST)];
        narrow(&mut settings, showing);
        let (builder, layout) = work::interpret(&settings, &shape)?;
        layout.folders.as_ref().map_or(Ok(()), |folders| folders.prepare())?;
        let log = settings.joblog.as_ref().map(|log| JobLog::open(&log.path)).transpose()?;
        let mut sink = Sink::open(&settings, layout, log, console.clone())?;
        sink.prints_outputs = false;
        Ok(Self {
            showing,
            builder,
            sink,
            console,
            assembler: Assembler::new().map_err(|cause| cause.to_string())?,
            stored_at,
            submitted_at,
            announces_commands: settings.output.announces_commands && showing == Showing::Output,
            item: Item::new(0, Vec::new()),
            live: LiveTask::default(),
            summary: Summary::default(),
            unsaved: 0,
        })
    }

    /// Shows the next results. It returns an exit status once nobody reads them any more.
    pub fn show(&mut self, excerpts: Vec<Excerpt>) -> Result<Option<u8>, String> {
        let shown = excerpts.into_iter().try_for_each(|excerpt| self.take(excerpt));
        match shown.and_then(|()| self.sink.flush()) {
            Ok(()) => Ok(None),
            Err(WriteError::BrokenPipe) => Ok(Some(BROKEN_PIPE_STATUS)),
            Err(WriteError::Other(cause)) => Err(cause),
        }
    }

    /// Says why the tasks that it was shown have failed, of those in `tally`.
    pub fn summarise(&self, tally: EndedTally) {
        if let Some(text) = self.summary.failures(tally) {
            self.console.say(&text);
        }
    }

    /// The command of the task that counts so from 0, and was made from this `item`.
    pub fn command(&self, task: u32, item: &[u8]) -> Vec<u8> {
        self.builder.display(&StoredItem::decode(item, u64::from(task) + 1))
    }

    /// How many tasks' files could not be saved. It has said why for each.
    pub fn unsaved(&self) -> u64 {
        self.unsaved
    }

    fn take(&mut self, excerpt: Excerpt) -> Result<(), WriteError> {
        match excerpt {
            Excerpt::Task { task, item } => {
                self.item = StoredItem::decode(&item, u64::from(task) + 1);
                self.live = LiveTask::default();
                if self.announces_commands {
                    self.console.show_command(&self.builder.display(&self.item));
                }
                Ok(())
            }
            Excerpt::Part(part) => self.add(part),
            Excerpt::Restarted => {
                self.assembler.clear();
                self.print(LiveEvent::Restarted { after: Restart::Failed })
            }
            Excerpt::Ended(ending) => self.end(ending),
            Excerpt::Unfinished => {
                self.assembler.clear();
                self.sink.finish_live(&self.item, &mut self.live)
            }
        }
    }

    fn add(&mut self, Part { stdout, stderr, returned }: Part) -> Result<(), WriteError> {
        if self.showing != Showing::Output {
            return self.assembler.add(stdout, stderr, returned).map_err(WriteError::Other);
        }
        let (stdout, stderr) = (self.assembler.output(stdout), self.assembler.output(stderr));
        self.print(LiveEvent::Printed { stdout, stderr })
    }

    fn print(&mut self, event: LiveEvent) -> Result<(), WriteError> {
        self.live.add(event);
        self.sink.write_live(&self.item, &self.builder, &mut self.live)
    }

    fn end(&mut self, ending: Ending) -> Result<(), WriteError> {
        let Ending {
            status,
            retries,
            at,
            ran,
            worker,
            slot,
            exit,
            error,
            usage,
            last,
            earlier,
            ..
        } = ending;
        self.item.slot = slot;
        self.add(last)?;
        let (index, status) = (self.item.number - 1, status_of(status));
        let conclusion =
            Conclusion { index, status, retries, ran, worker, exit, error, usage, earlier };
        let mut outcome = self.assembler.finish(conclusion);
        match self.showing {
            Showing::Output => return self.end_output(&outcome),
            // As in a run, a task that was cancelled has no results.
            _ if status == Status::Cancelled => return Ok(()),
            Showing::Files => self.save_files(&mut outcome),
            Showing::Json | Showing::Failures => {}
        }
        let ended = Ended {
            item: &self.item,
            outcome: &outcome,
            submitted_at: self.submitted_at,
            at: SystemTime::UNIX_EPOCH + Duration::from_micros(at),
            builder: &self.builder,
            live_stdout_len: None,
        };
        if self.showing == Showing::Failures {
            self.summary.add(&ended);
            return Ok(());
        }
        self.sink.write(&ended)
    }

    fn end_output(&mut self, outcome: &Outcome) -> Result<(), WriteError> {
        let has_succeeded = outcome.status() == Status::Succeeded;
        if self.builder.calls_handler && has_succeeded {
            self.add(Part { stdout: Bytes::from_static(b"\n"), ..Part::default() })?;
        }
        self.sink.finish_live(&self.item, &mut self.live)?;
        if !has_succeeded {
            self.sink.flush()?;
            self.console.say(&format!("task {}: {outcome}", self.item.number));
        }
        Ok(())
    }

    fn save_files(&mut self, outcome: &mut Outcome) {
        let returned = outcome.take_returned();
        let mut saved = Ok(());
        if outcome.status() == Status::Succeeded {
            saved = self.builder.transfers.save_stored(&self.item, &returned, self.stored_at);
        }
        if let Some(folders) = &self.sink.layout.folders
            && let Err(cause) = folders.check_free(&self.item)
        {
            self.item.refusal = Some(cause.as_str().into());
            saved = Err(cause);
        }
        if let Err(cause) = saved {
            self.unsaved += 1;
            outcome.fail(cause);
        }
    }
}

/// Leaves only the outputs that are being shown. No other file is touched, whoever stored the job.
fn narrow(settings: &mut Settings, showing: Showing) {
    let output = &mut settings.output;
    output.grouping = if output.tag.is_some() { Grouping::Lines } else { Grouping::Bytes };
    output.prints_commands &= showing == Showing::Output;
    if showing != Showing::Files {
        output.json = (showing == Showing::Json).then(|| "-".into());
        (output.results, output.files, settings.joblog) = (None, false, None);
    }
}

fn status_of(status: EndingStatus) -> Status {
    match status {
        EndingStatus::Succeeded => Status::Succeeded,
        EndingStatus::Failed => Status::Failed,
        EndingStatus::TimedOut => Status::TimedOut,
        EndingStatus::Cancelled => Status::Cancelled,
        EndingStatus::Lost => Status::Lost,
        EndingStatus::Unplaced => Status::Unplaced,
    }
}
