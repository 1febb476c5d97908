//! The job log, in GNU parallel's format, and resuming from it.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use crate::history::History;
use crate::shelf::Shelf;
use crate::{Item, Items};

pub(crate) const COLUMNS: &str =
    "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand";

/// A log that is open, and that no other run can open meanwhile.
#[derive(Debug)]
pub struct JobLog {
    name: String,
    file: File,
    unwritten: Vec<u8>,
    /// Where a line begins that a crash cut short.
    sound_bytes: Option<u64>,
}

/// Which tasks a resumed run leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// All that are in the log.
    Logged,
    /// Those that succeeded.
    Succeeded,
}

/// One line of the log.
#[derive(Debug)]
pub struct Record<'a> {
    /// The task's place in the input.
    pub number: u64,
    /// The worker's name.
    pub host: &'a str,
    /// When it started, since 1970.
    pub started: Duration,
    /// How long it ran.
    pub ran: Duration,
    /// The bytes of its output.
    pub received: u64,
    /// Its exit status, which is -1 if it did not end by itself.
    pub exit: i32,
    /// The signal that ended it, or 0.
    pub signal: i32,
    /// What it ran.
    pub command: &'a [u8],
}

impl JobLog {
    /// Opens `path`, or standard output for `-`, and changes nothing yet.
    pub fn open(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        let file = match path.to_str() {
            Some("-") => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            _ => File::options().read(true).append(true).create(true).open(path),
        };
        let file = file.map_err(|cause| format!("cannot open the job log {name}: {cause}"))?;
        let log = Self { name, file, unwritten: Vec::new(), sound_bytes: None };
        // Some network file systems have no locks, and that is no reason to stop.
        if log.size().is_some() && matches!(log.file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(format!("another run is writing to the job log {}", log.name));
        }
        Ok(log)
    }

    /// Leaves out the items that the log has dealt with, once all that it names are seen to be
    /// unchanged. `command` gives an item's command.
    pub fn resume(
        &mut self,
        resume: Resume,
        mut items: Items,
        command: impl Fn(&Item) -> Vec<u8>,
    ) -> Result<Items, String> {
        let refuse =
            |cause: &dyn std::fmt::Display| format!("cannot resume from {}: {cause}", self.name);
        self.size().ok_or_else(|| refuse(&"it is not a file"))?;
        let history = History::read(BufReader::new(&self.file)).map_err(|cause| refuse(&cause))?;
        let unsure = history.torn.and_then(|torn| torn.entry);
        let (mut shelf, mut seen, mut whole) = (Shelf::new(), 0, false);

        for item in
            items.by_ref().take(history.last.max(unsure.map_or(0, |(task, _)| task)) as usize)
        {
            let item = item?;
            let mut mark = history.get(item.number);
            if mark.is_some_and(|mark| !mark.is_of(&command(&item))) {
                return Err(refuse(&format_args!(
                    "the input or the command has changed, and task {} is now `{}`",
                    item.number,
                    String::from_utf8_lossy(&command(&item)).chars().take(200).collect::<String>()
                )));
            }
            if let Some((_, last)) =
                unsure.filter(|&(task, last)| task == item.number && last.is_of(&command(&item)))
            {
                (mark, whole) = (Some(last), true);
            }
            if mark.is_none_or(|mark| mark.failed() && resume == Resume::Succeeded) {
                shelf.push(&item)?;
            }
            seen = item.number;
        }
        if seen < history.last {
            return Err(refuse(&format_args!(
                "the input has changed: it ends after {seen} tasks, and the log has task {}",
                history.last
            )));
        }
        self.sound_bytes = history.torn.filter(|_| !whole).map(|torn| torn.start);
        Ok(Box::new(shelf.into_items()?.chain(items)))
    }

    /// Makes the log ready for records: after those that it has if `keep`, and otherwise empty.
    pub fn begin(&mut self, keep: bool) -> Result<(), String> {
        let length = if keep { self.sound_bytes } else { Some(0) };
        if let Some(length) = length.filter(|_| self.size().is_some()) {
            self.file.set_len(length).map_err(|cause| self.trouble(cause))?;
        }
        let mut last = [0];
        match self.size().unwrap_or(0) {
            0 => self.unwritten = format!("{COLUMNS}\n").into(),
            size => {
                self.file
                    .read_exact_at(&mut last, size - 1)
                    .map_err(|cause| self.trouble(cause))?;
                self.unwritten.extend((last != *b"\n").then_some(b'\n'));
            }
        }
        self.flush()
    }

    /// Adds a record, which [`JobLog::flush`] writes.
    pub fn add(&mut self, record: &Record<'_>) {
        let Record { number, host, started, ran, received, exit, signal, command } = *record;
        let (host, started, ran) =
            (host.replace(char::is_control, " "), started.as_secs_f64(), ran.as_secs_f64());
        let columns = format!(
            "{number}\t{host}\t{started:.3}\t{ran:10.3}\t0\t{received}\t{exit}\t{signal}\t"
        );
        self.unwritten.extend([columns.as_bytes(), &one_line(command), b"\n"].concat());
    }

    /// Hands the records to the system, so that they outlive this process.
    pub fn flush(&mut self) -> Result<(), String> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.map_err(|cause| self.trouble(cause))
    }

    /// Its length, if it is a file of its own.
    fn size(&self) -> Option<u64> {
        let metadata =
            self.file.metadata().ok().filter(|metadata| metadata.is_file() && self.name != "-")?;
        Some(metadata.len())
    }

    fn trouble(&self, cause: io::Error) -> String {
        format!("cannot write the job log {}: {cause}", self.name)
    }
}

/// A command as the log has it.
pub(crate) fn one_line(command: &[u8]) -> Vec<u8> {
    command.iter().map(|&byte| if byte == b'\n' { 0 } else { byte }).collect()
}
