//! The job log, in GNU parallel's format, and resuming from it.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Resume;
use crate::history::History;
use crate::input::{Item, Items};
use crate::record::{HEADER, Record};
use crate::spool::Spool;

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
    /// unchanged. `command` gives an item's command.
    pub(crate) fn resume(
        &mut self,
        resume: Resume,
        mut items: Items,
        command: impl Fn(&Item) -> Vec<u8>,
    ) -> Result<Items, String> {
        let refuse =
            |cause: &dyn std::fmt::Display| format!("cannot resume from {}: {cause}", self.name);
        self.size().ok_or_else(|| refuse(&"it is not a file"))?;
        let history = History::read(BufReader::new(&self.file)).map_err(|cause| refuse(&cause))?;
        // A last line without a newline counts only if its whole command is there.
        let unterminated = history.torn.and_then(|torn| torn.entry);
        let mut last_line_is_whole = false;
        let last_task = history.last.max(unterminated.map_or(0, |(task, _)| task));
        let mut to_run = Spool::new();
        let mut seen = 0;

        for item in items.by_ref().take(last_task as usize) {
            let item = item?;
            let mut entry = history.get(item.number);
            if entry.is_some_and(|entry| !entry.is_of(&command(&item))) {
                return Err(refuse(&format_args!(
                    "the input or the command has changed, and task {} is now `{}`",
                    item.number,
                    String::from_utf8_lossy(&command(&item)).chars().take(200).collect::<String>()
                )));
            }
            if let Some((task, last)) = unterminated
                && task == item.number
                && last.is_of(&command(&item))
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
