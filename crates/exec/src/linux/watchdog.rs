//! The process that outlives this one, however it dies, and ends the tasks that it leaves.
//!
//! The watchdog is a shell that sleeps on a pipe from this process. Each live task's process group
//! and [`TaskMark`] are a line of a file that both have open. So a command costs two small writes, and
//! never wakes the watchdog.
//!
//! A child writes its own line before it calls `exec`. Until then it holds a copy of the pipe, so
//! the watchdog cannot wake too early and miss it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use rustix::process::Pid;
use spadger_os::environment;

use super::mark::TaskMark;

/// The table comes as standard output, and any [file to keep open](keep_open_until_tasks_end) as standard
/// error, because a child can be given no other spare descriptors.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
exec 3<&1 4>&2 >/dev/null 2>&1
read -r _
groups= marks=
while read -r group mark <&3; do
    [ -z "$group" ] || { groups="$groups -$group"; marks="$marks -e $mark"; }
done
[ -n "$groups" ] || exit
marked() { echo /proc/[0-9]*/limits | xargs grep -lsF $marks | cut -d/ -f3; }
outside_groups() {
    for id in $(marked); do
        read -r stat < /proc/$id/stat && set -- ${stat##*) } &&
            case "$groups " in *" -$3 "*) ;; *) echo $id ;; esac
    done
}
kill -s TERM -- $groups $(outside_groups)
sleep 0.2
kill -s KILL -- $groups
for _ in 1 2 3 4 5; do kill -s KILL -- $(marked) || break; done
"#;
const BLANK_LINE: [u8; 32] = *b"                               \n";

/// No event loop takes this lock: an [`WatchdogEntry`] frees its line without it.
static WATCHDOG: Mutex<Option<Watchdog>> = Mutex::new(None);
static KEPT_OPEN: OnceLock<File> = OnceLock::new();

struct Watchdog {
    /// The shell. Dropping this closes its input, which it takes for this process's death.
    _process: Child,
    table: Arc<WatchdogTable>,
    lines: u64,
    free_lines: mpsc::Receiver<u64>,
}

#[derive(Debug)]
struct WatchdogTable {
    file: File,
    freed: mpsc::Sender<u64>,
}

/// A line of the watchdog's file, which is blank again once this is dropped.
#[derive(Debug)]
pub(crate) struct WatchdogEntry {
    table: Arc<WatchdogTable>,
    line: u64,
}

impl WatchdogEntry {
    /// Takes a blank line, and starts the watchdog if this is the first.
    pub(crate) fn new() -> io::Result<Self> {
        let mut watchdog = lock();
        let watchdog = match &mut *watchdog {
            Some(watchdog) => watchdog,
            none => none.insert(Watchdog::start()?),
        };
        let line = match watchdog.free_lines.try_recv() {
            Ok(line) => line,
            Err(_) => watchdog.add_line()?,
        };
        Ok(Self { table: Arc::clone(&watchdog.table), line })
    }

    /// Has the watchdog end a task if this process dies. It neither allocates nor locks.
    pub(crate) fn set(&self, group: Pid, mark: TaskMark) -> io::Result<()> {
        let mut text = BLANK_LINE;
        write!(&mut text[..], "{group} {mark}")?;
        self.table.write(self.line, &text)
    }
}

impl Drop for WatchdogEntry {
    fn drop(&mut self) {
        // The line has its space already, so this cannot fail for want of any.
        let _ = self.table.write(self.line, &BLANK_LINE);
        let _ = self.table.freed.send(self.line);
    }
}

/// Keeps `file` open, and so any lock on it held, until this process and all its tasks have ended.
/// It must be called before the first task starts, and only the first call counts.
pub fn keep_open_until_tasks_end(file: File) {
    let _ = KEPT_OPEN.set(file);
}

/// The process group and the mark of every task that this process has started, and that is not over.
pub(crate) fn tasks() -> io::Result<Vec<(Pid, TaskMark)>> {
    let Some(watchdog) = &*lock() else { return Ok(Vec::new()) };
    let mut text = vec![0; watchdog.lines as usize * BLANK_LINE.len()];
    watchdog.table.file.read_exact_at(&mut text, 0)?;
    let text = String::from_utf8_lossy(&text);
    let task = |line: &str| {
        let (group, mark) = line.trim_end().split_once(' ')?;
        Some((Pid::from_raw(group.parse().ok()?)?, TaskMark(mark.parse().ok()?)))
    };
    Ok(text.lines().filter_map(task).collect())
}

impl Watchdog {
    fn start() -> io::Result<Self> {
        let file =
            File::from(rustix::fs::memfd_create("spadger", rustix::fs::MemfdFlags::CLOEXEC)?);

        let mut shell = environment::shell();
        shell.args(["-c", SCRIPT, "spadger-watchdog"]).current_dir("/").process_group(0);
        let kept_open = KEPT_OPEN.get().map(File::try_clone).transpose()?;
        shell.stdin(Stdio::piped()).stdout(file.try_clone()?);
        shell.stderr(kept_open.map_or_else(Stdio::null, Stdio::from));
        let process = shell.spawn().map_err(|cause| match cause.kind() {
            // The error must not read as if the task's own program were at fault.
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                io::Error::other(format!("cannot start /bin/sh: {cause}"))
            }
            _ => cause,
        })?;
        let (freed, free_lines) = mpsc::channel();
        Ok(Self {
            _process: process,
            table: Arc::new(WatchdogTable { file, freed }),
            lines: 0,
            free_lines,
        })
    }

    fn add_line(&mut self) -> io::Result<u64> {
        let line = self.lines;
        self.table.write(line, &BLANK_LINE)?;
        self.lines += 1;
        Ok(line)
    }
}

impl WatchdogTable {
    fn write(&self, line: u64, text: &[u8; BLANK_LINE.len()]) -> io::Result<()> {
        self.file.write_all_at(text, line * text.len() as u64)
    }
}

fn lock() -> MutexGuard<'static, Option<Watchdog>> {
    WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn only_the_groups_that_are_still_listed_are_ended() {
        let mut watchdog = Watchdog::start().unwrap();
        let mut start = || {
            let child = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
            let line = watchdog.add_line().unwrap();
            let entry = WatchdogEntry { table: Arc::clone(&watchdog.table), line };
            entry.set(Pid::from_child(&child), TaskMark::new()).unwrap();
            (child, entry)
        };
        let (mut unlisted, entry) = start();
        let (mut listed, _entry) = start();
        drop(entry);
        // Waiting closes its input, as this process's death would.
        watchdog._process.wait().unwrap();
        assert_eq!(listed.wait().unwrap().signal(), Some(15));
        assert_eq!(unlisted.try_wait().unwrap(), None);
        unlisted.kill().unwrap();
        unlisted.wait().unwrap();
    }
}
