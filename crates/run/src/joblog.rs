//! The job log, in GNU parallel's format, and resuming from it.

mod history;
pub(crate) mod reader;
mod record;
mod resume;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spadger_os::overwrite::{self, FileKind};
use spadger_wire::Digest;

use self::history::History;
use self::reader::LoggedEnding;
pub(crate) use self::record::{HEADER, LogRecord, NO_HOST};
use self::resume::Matcher;
use crate::earlier::EarlierTasks;
use crate::ended::Ended;
use crate::input::ItemStream;
use crate::notes::{Notes, hidden_beside};
use crate::task_builder::TaskBuilder;
use crate::{Console, Item, Resume};

pub(crate) const KIND: FileKind = FileKind { name: "a job log", starts: reader::starts_log };
const NOTES_ENDING: &str = ".notes";

/// A log that is open, and that no other run can open meanwhile.
#[derive(Debug)]
pub(crate) struct JobLog {
    path: PathBuf,
    file: File,
    /// If the log is a file of its own, and not a stream.
    notes: Option<Notes<LogNote>>,
    /// The highest slot that this run has noted.
    noted_slot: u32,
    unwritten: Vec<u8>,
    /// The length without the last line, if a crash cut that short.
    intact_len: Option<u64>,
}

/// What the log's columns leave out.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LogNote {
    /// The latest run's flags that its commands depend on.
    Flags(Vec<String>),
    /// What a task had on its standard input.
    Block { task: u64, hash: u64 },
    /// A value that `{%}` has had.
    Slot(u32),
    /// A command that failed as this task has run again under another number.
    Superseded { task: u64, command: u64 },
}

impl JobLog {
    /// Opens `path`, or standard output for `-`, and changes nothing yet.
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let refuse = |cause| format!("cannot open the job log {}: {cause}", path.display());
        let (file, is_own_file) = match overwrite::own_stream(path) {
            Some(stream) => (stream, false),
            None => {
                let file = File::options().read(true).append(true).create(true).open(path);
                (file.map_err(refuse)?, path.is_file())
            }
        };
        // Some network file systems have no locks, and that is no reason to stop.
        if is_own_file && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(format!("another run is writing to the job log {}", path.display()));
        }
        let notes = is_own_file.then(|| Notes::at(hidden_beside(path, NOTES_ENDING)));
        let path = path.to_owned();
        Ok(Self { path, file, notes, noted_slot: 0, unwritten: Vec::new(), intact_len: None })
    }

    /// Where a run that writes it has its [marker](crate::marker), if it can be resumed from.
    pub(crate) fn marker_path(&self) -> Option<PathBuf> {
        self.notes.as_ref().map(|_| hidden_beside(&self.path, ".running"))
    }

    /// Leaves out the items that the log has dealt with.
    pub(crate) fn resume(
        &mut self,
        resume: Resume,
        items: ItemStream,
        builder: &TaskBuilder,
        earlier: &EarlierTasks,
    ) -> Result<ItemStream, String> {
        let refuse =
            |cause: &dyn Display| format!("cannot resume from {}: {cause}", self.path.display());
        let notes = self.notes.as_ref().ok_or_else(|| refuse(&"it is not a file"))?.read()?;
        let history = History::read(BufReader::new(&self.file), builder.is_piped);
        let history = history.map_err(|cause| refuse(&cause))?;
        let mut matcher = Matcher::new(builder, earlier, resume, notes);
        let items = matcher.leave_out_done(history, items).map_err(|cause| refuse(&cause))?;
        self.intact_len = matcher.torn_at;
        Ok(items)
    }

    /// An item for each task whose last line is a failure. Its one value is the command. The `flags`
    /// must include those that the tasks had.
    pub(crate) fn failures(&mut self, flags: &[String]) -> Result<ItemStream, String> {
        let refuse =
            |cause: &dyn Display| format!("cannot retry from {}: {cause}", self.path.display());
        let (mut lacking, mut superseded) = (Vec::new(), BTreeSet::new());
        for note in self.notes.as_ref().ok_or_else(|| refuse(&"it is not a file"))?.read()? {
            match note {
                LogNote::Flags(had) => lacking = had,
                LogNote::Superseded { task, command } => drop(superseded.insert((task, command))),
                LogNote::Block { .. } | LogNote::Slot(_) => {}
            }
        }
        lacking.retain(|flag| !flags.contains(flag));

        let mut failures = BTreeMap::new();
        let mut intact_len = None;
        let read = reader::read(BufReader::new(&self.file), |line, torn_at| {
            let Some(line) = line else {
                intact_len = torn_at;
                return Ok(());
            };
            let command = record::with_newlines(line.command);
            let key = (line.task, Digest::short([command.trim_ascii_end()]));
            if line.ending == LoggedEnding::Succeeded || superseded.contains(&key) {
                failures.remove(&key);
            } else if torn_at.is_some() {
                return Err(
                    "its last command may have been cut short: end that line, or remove it".into(),
                );
            } else if line.sent > 0 {
                return Err(format!(
                    "task {} had input that the log lacks: give --resume-failed, and the input",
                    line.task
                ));
            } else {
                failures.insert(key, command);
            }
            Ok(())
        });
        read.map_err(|cause| refuse(&cause))?;
        if !lacking.is_empty() && !failures.is_empty() {
            return Err(refuse(&format_args!(
                "its tasks ran with {}, which the log lacks: give the first command line again, \
                 with --resume-failed",
                spadger_core::excerpt(&lacking.join(" "), 300)
            )));
        }
        self.intact_len = intact_len;
        let items =
            failures.into_iter().map(|((task, _), command)| Ok(Item::new(task, vec![command])));
        Ok(Box::new(items))
    }

    /// Makes the log ready for the records of a run with these `flags`. They follow those that it
    /// has if `continues`, and otherwise those are moved to another file.
    pub(crate) fn begin(
        &mut self,
        continues: bool,
        flags: Vec<String>,
        console: &Console,
    ) -> Result<(), String> {
        if self.notes.is_some() && !continues {
            let kept = console.keep_old(&self.path)?;
            if let Some(kept) = kept {
                self.clear_notes(Some(hidden_beside(&kept, NOTES_ENDING)))?;
                *self = Self::open(&self.path)?;
            }
        }
        self.prepare_end().map_err(|cause| self.explain(cause))?;
        if self.unwritten.starts_with(HEADER.as_bytes()) {
            self.clear_notes(None)?;
        }
        if !flags.is_empty() || self.notes.as_ref().is_some_and(Notes::exist) {
            self.note(&LogNote::Flags(flags))?;
        }
        self.flush()
    }

    /// Adds a task's record, which [`JobLog::flush`] writes.
    pub(crate) fn add(&mut self, ended: &Ended<'_>) -> Result<(), String> {
        let (item, record) = (ended.item, LogRecord::of(ended));
        if let Some(hash) = item.block_hash {
            self.note(&LogNote::Block { task: item.number, hash })?;
        }
        if item.slot > self.noted_slot && ended.builder.command_has_slot() {
            self.noted_slot = item.slot;
            self.note(&LogNote::Slot(item.slot))?;
        }
        if let Some(task) = item.failed_as {
            let command = Digest::short([record.command.trim_ascii_end()]);
            self.note(&LogNote::Superseded { task, command })?;
        }
        self.unwritten.extend(record.line());
        Ok(())
    }

    /// Hands the records to the system, so that they outlive this process.
    pub(crate) fn flush(&mut self) -> Result<(), String> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.map_err(|cause| self.explain(cause))
    }

    /// Has the next record start a line, below a header.
    fn prepare_end(&mut self) -> io::Result<()> {
        let mut size = 0;
        if self.notes.is_some() {
            self.intact_len.map_or(Ok(()), |length| self.file.set_len(length))?;
            size = self.file.metadata()?.len();
        }
        if size == 0 {
            self.unwritten = format!("{HEADER}\n").into();
            return Ok(());
        }
        let mut last = [0];
        self.file.read_exact_at(&mut last, size - 1)?;
        self.unwritten.extend((last != *b"\n").then_some(b'\n'));
        Ok(())
    }

    fn note(&mut self, note: &LogNote) -> Result<(), String> {
        self.notes.as_mut().map_or(Ok(()), |notes| notes.add(note))
    }

    fn clear_notes(&mut self, kept: Option<PathBuf>) -> Result<(), String> {
        let cleared = self.notes.as_mut().map_or(Ok(()), |notes| notes.clear(kept));
        cleared.map_err(|cause| self.explain(cause))
    }

    fn explain(&self, cause: io::Error) -> String {
        format!("cannot write the job log {}: {cause}", self.path.display())
    }
}
