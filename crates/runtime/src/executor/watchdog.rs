//! The process that outlives this one, however it dies, and ends the process groups that it leaves.
//!
//! The watchdog is a shell that sleeps on a pipe from this process. The live groups are lines of a
//! file that both have open. So a command costs three small writes, and never wakes the watchdog.
//!
//! A child runs for a moment before its id is known. Until then its line holds a mark that is also
//! in its environment, where the watchdog looks for it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use slab::Slab;

use crate::entropy;

/// The file comes as standard output, because a child can be given no other spare descriptor.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
exec 3<&1 >/dev/null
read -r _
groups= marks=
while read -r line <&3; do
    case $line in x*) marks="$marks -e SPADGER_MARK=$line" ;; ?*) groups="$groups -$line" ;; esac
done
[ -z "$marks" ] || for file in $(sleep 0.1; grep -ls $marks /proc/[0-9]*/environ); do
    file=${file#/proc/}
    groups="$groups -${file%/environ}"
done
[ -z "$groups" ] || { kill -s TERM -- $groups; sleep 0.2; kill -s KILL -- $groups; }
"#;
/// The variable that holds a child's mark.
pub(super) const MARK: &str = "SPADGER_MARK";
/// The length of a line of the file.
const LINE: usize = 32;

static WATCHDOG: Mutex<Option<Watchdog>> = Mutex::new(None);

struct Watchdog {
    /// It holds this end of the pipe.
    _process: Child,
    file: File,
    last_mark: u64,
    lines: Slab<()>,
}

/// A line of the watchdog's file, which is blank again once this is dropped.
#[derive(Debug)]
pub(super) struct Entry(usize);

impl Entry {
    /// Takes a line, and starts the watchdog if this is the first. It also returns the child's mark.
    pub(super) fn new() -> io::Result<(Self, String)> {
        let mut watchdog = lock();
        let watchdog = match &mut *watchdog {
            Some(watchdog) => watchdog,
            none => none.insert(Watchdog::start()?),
        };
        let mark = watchdog.mark(watchdog.lines.vacant_key())?;
        Ok((Self(watchdog.lines.insert(())), mark))
    }

    /// Has the watchdog end `group` if this process dies.
    pub(super) fn set(&self, group: Pid) -> io::Result<()> {
        lock().as_ref().map_or(Ok(()), |watchdog| watchdog.write(self.0, &group.to_string()))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut *lock() {
            // The line has its space already, so this cannot fail for want of any.
            let _ = watchdog.write(self.0, "");
            watchdog.lines.remove(self.0);
        }
    }
}

impl Watchdog {
    fn start() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let file =
            File::from(rustix::fs::memfd_create("spadger", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;

        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "spadger-watchdog"]).current_dir("/").process_group(0);
        let process =
            shell.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(Stdio::null()).spawn();
        let process =
            process.map_err(|cause| io::Error::other(format!("cannot start /bin/sh: {cause}")))?;
        Ok(Self { _process: process, file, last_mark: entropy::seed(), lines: Slab::new() })
    }

    fn mark(&mut self, line: usize) -> io::Result<String> {
        self.last_mark = self.last_mark.wrapping_add(1);
        let mark = format!("x{:016x}", self.last_mark);
        self.write(line, &mark).map(|()| mark)
    }

    fn write(&self, line: usize, text: &str) -> io::Result<()> {
        let text = format!("{text:width$}\n", width = LINE - 1);
        self.file.write_all_at(text.as_bytes(), (line * LINE) as u64)
    }
}

fn lock() -> MutexGuard<'static, Option<Watchdog>> {
    WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_child_whose_id_was_never_written_is_found_by_its_mark() {
        let mut watchdog = Watchdog::start().unwrap();
        let [mut marked, mut settled] = [0, 1].map(|line| {
            let mark = watchdog.mark(line).unwrap();
            Command::new("sleep").arg("60").env(MARK, mark).process_group(0).spawn().unwrap()
        });
        watchdog.write(1, "").unwrap();
        // Waiting closes its input, as this process's death would.
        watchdog._process.wait().unwrap();
        assert_eq!(marked.wait().unwrap().signal(), Some(15));
        assert_eq!(settled.try_wait().unwrap(), None);
        settled.kill().unwrap();
        settled.wait().unwrap();
    }
}
