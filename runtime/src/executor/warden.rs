//! The process that outlives this one, however it dies, and ends the process groups that it leaves.
//!
//! The warden is a shell that sleeps on a pipe from this process. The live groups are lines of a
//! file that both have open. So a command costs two small writes, and never wakes the warden.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use slab::Slab;

/// The file comes as standard output, because a child can be given no other spare descriptor.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
exec 3<&1 >/dev/null
read -r _
groups=
while read -r group <&3; do [ -z "$group" ] || groups="$groups -$group"; done
[ -z "$groups" ] || { kill -s TERM -- $groups; sleep 0.2; kill -s KILL -- $groups; }
"#;
/// The length of a line of the file.
const LINE: usize = 16;

static WARDEN: Mutex<Option<Warden>> = Mutex::new(None);

struct Warden {
    /// It holds this end of the pipe.
    _process: Child,
    file: File,
    file_length: u64,
    lines: Slab<()>,
}

/// A line of the warden's file, which is blank again once this is dropped.
#[derive(Debug)]
pub(super) struct Entry(usize);

impl Entry {
    /// Takes a line, and starts the warden if this is the first.
    pub(super) fn new() -> io::Result<Self> {
        let mut warden = lock();
        let warden = match &mut *warden {
            Some(warden) => warden,
            none => none.insert(Warden::start()?),
        };
        let line = warden.lines.vacant_key();
        if line as u64 * LINE as u64 >= warden.file_length {
            warden.write(line, "")?;
            warden.file_length += LINE as u64;
        }
        Ok(Self(warden.lines.insert(())))
    }

    /// Has the warden end `group` if this process dies.
    pub(super) fn set(&self, group: Pid) -> io::Result<()> {
        lock().as_ref().map_or(Ok(()), |warden| warden.write(self.0, &group.to_string()))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(warden) = &mut *lock() {
            // The line has its space already, so this cannot fail for want of any.
            let _ = warden.write(self.0, "");
            warden.lines.remove(self.0);
        }
    }
}

impl Warden {
    fn start() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let file =
            File::from(rustix::fs::memfd_create("spadger", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;

        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "spadger-warden"]).current_dir("/").process_group(0);
        let process =
            shell.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(Stdio::null()).spawn();
        let process =
            process.map_err(|cause| io::Error::other(format!("cannot start /bin/sh: {cause}")))?;
        Ok(Self { _process: process, file, file_length: 0, lines: Slab::new() })
    }

    fn write(&self, line: usize, text: &str) -> io::Result<()> {
        let text = format!("{text:width$}\n", width = LINE - 1);
        self.file.write_all_at(text.as_bytes(), (line * LINE) as u64)
    }
}

fn lock() -> MutexGuard<'static, Option<Warden>> {
    WARDEN.lock().unwrap_or_else(PoisonError::into_inner)
}
