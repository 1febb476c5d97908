//! The job log, in GNU parallel's format, and resuming from it.

mod history;
mod reader;
mod record;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use spadger_protocol::limits;

use self::history::{Entry, History};
pub(crate) use self::record::{HEADER, Record};
use crate::Resume;
use crate::input::spool::Spool;
use crate::input::{Item, Items};
use crate::task_builder::TaskBuilder;

/// A log that is open, and that no other run can open meanwhile.
#[derive(Debug)]
pub(crate) struct JobLog {
    name: String,
    file: File,
    unwritten: Vec<u8>,
    /// The length without the last line, if a crash cut that short.
    intact_len: Option<u64>,
}

impl JobLog {
    /// Opens `path`, or standard output for `-`, and changes nothing yet.
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        let file = match path.to_str() {
            Some("-") => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            _ => File::options().read(true).append(true).create(true).open(path),
        };
        let file = file.map_err(|cause| format!("cannot open the job log {name}: {cause}"))?;
        let log = Self { name, file, unwritten: Vec::new(), intact_len: None };
        // Some network file systems have no locks, and that is no reason to stop.
        if log.size().is_some() && matches!(log.file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(format!("another run is writing to the job log {}", log.name));
        }
        Ok(log)
    }

    /// Leaves out the items that the log has dealt with, once all that it names are seen to be
    /// unchanged.
    pub(crate) fn resume(
        &mut self,
        resume: Resume,
        mut items: Items,
        builder: &TaskBuilder,
    ) -> Result<Items, String> {
        let refuse = |cause: &dyn Display| format!("cannot resume from {}: {cause}", self.name);
        self.size().ok_or_else(|| refuse(&"it is not a file"))?;
        let history = History::read(BufReader::new(&self.file), builder.is_piped);
        let history = history.map_err(|cause| refuse(&cause))?;
        // A last line without a newline counts only if its whole command is there.
        let unterminated = history.torn.and_then(|torn| torn.entry);
        let mut last_line_is_whole = false;
        let last_task = history.last.max(unterminated.map_or(0, |(task, _)| task));
        let mut to_run = Spool::new();
        let mut seen = 0;

        for item in items.by_ref().take(last_task as usize) {
            let mut item = item?;
            let mut entry = history.get(item.number);
            if entry.is_some_and(|entry| !is_of(entry, &mut item, builder)) {
                let command = builder.display(&item);
                let command: String = String::from_utf8_lossy(&command).chars().take(200).collect();
                let block = match item.block_len {
                    0 => String::new(),
                    len => format!(" on {len} bytes"),
                };
                return Err(refuse(&format_args!(
                    "the input or the command has changed, and task {} is now `{command}`{block}",
                    item.number,
                )));
            }
            if let Some((task, last)) = unterminated
                && task == item.number
                && is_of(last, &mut item, builder)
            {
                entry = Some(last);
                last_line_is_whole = true;
            }
            if entry.is_none_or(|entry| entry.failed() && resume == Resume::Succeeded) {
                to_run.push(&item)?;
            }
            seen = item.number;
        }
        if seen < history.last {
            return Err(refuse(&format_args!(
                "the input has changed: it ends after {seen} tasks, and the log has task {}",
                history.last
            )));
        }
        self.intact_len = history.torn.filter(|_| !last_line_is_whole).map(|torn| torn.start);
        Ok(Box::new(to_run.into_items()?.chain(items)))
    }

    /// An item for each task whose last line is a failure. Its one value is the command.
    pub(crate) fn failures(&mut self) -> Result<Items, String> {
        let refuse = |cause: &dyn Display| format!("cannot retry from {}: {cause}", self.name);
        self.size().ok_or_else(|| refuse(&"it is not a file"))?;
        let mut failures = BTreeMap::new();
        let mut intact_len = None;
        let read = reader::read(BufReader::new(&self.file), |line, torn_at| {
            match line {
                None => intact_len = torn_at,
                Some(line) if !line.failed => drop(failures.remove(&line.task)),
                Some(_) if torn_at.is_some() => {
                    return Err(
                        "its last command may have been cut short: end that line, or remove it"
                            .into(),
                    );
                }
                Some(line) if line.sent > 0 => {
                    return Err(format!(
                        "task {} had input that the log lacks: give --resume-failed, and the input",
                        line.task
                    ));
                }
                Some(line) => drop(failures.insert(line.task, record::with_newlines(line.command))),
            }
            Ok(())
        });
        read.map_err(|cause| refuse(&cause))?;
        self.intact_len = intact_len;
        Ok(Box::new(failures.into_iter().map(|(task, command)| Ok(Item::new(task, vec![command])))))
    }

    /// Makes the log ready for records: after those that it has if `keep`, and otherwise empty.
    pub(crate) fn begin(&mut self, keep: bool) -> Result<(), String> {
        let length = if keep { self.intact_len } else { Some(0) };
        if let Some(length) = length.filter(|_| self.size().is_some()) {
            self.file.set_len(length).map_err(|cause| self.explain(cause))?;
        }
        let mut last = [0];
        match self.size().unwrap_or(0) {
            0 => self.unwritten = format!("{HEADER}\n").into(),
            size => {
                self.file
                    .read_exact_at(&mut last, size - 1)
                    .map_err(|cause| self.explain(cause))?;
                if last != *b"\n" {
                    self.unwritten.push(b'\n');
                }
            }
        }
        self.flush()
    }

    /// Adds a record, which [`JobLog::flush`] writes.
    pub(crate) fn add(&mut self, record: &Record<'_>) {
        self.unwritten.extend(record.line());
    }

    /// Hands the records to the system, so that they outlive this process.
    pub(crate) fn flush(&mut self) -> Result<(), String> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.map_err(|cause| self.explain(cause))
    }

    /// Its length, if it is a file of its own.
    fn size(&self) -> Option<u64> {
        let metadata =
            self.file.metadata().ok().filter(|metadata| metadata.is_file() && self.name != "-")?;
        Some(metadata.len())
    }

    fn explain(&self, cause: io::Error) -> String {
        format!("cannot write the job log {}: {cause}", self.name)
    }
}

/// Whether `entry` is that of `item`, in whichever slot it ran.
fn is_of(entry: Entry, item: &mut Item, builder: &TaskBuilder) -> bool {
    let slots = if builder.command_has_slot() { limits::SLOTS } else { 1 };
    // GNU parallel logs no length for a part of a file.
    let lengths = [item.block_len, 0];
    let is_logged = |command: &[u8]| lengths.iter().any(|&sent| entry.is_of(command, sent));
    let found = (1..=slots).any(|slot| {
        item.slot = slot;
        builder.template().is_logged(item, is_logged)
    });
    item.slot = 1;
    found
}
