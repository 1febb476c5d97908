//! What becomes of the processes that a command leaves in the background.
//!
//! They run on, as they would under a shell. Two things stand in the way. They may still hold the
//! command's output, which [`divert_output`] then sends to a file. Or they may use something that
//! goes with the task, such as its memory or its scratch folder, and then the task has a [`Tether`].

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use procfs::process::Stat;
use spadger_os::environment;
use spadger_wire::resource::MEMORY;
use spadger_worker::Allocation;

use crate::home::Home;

/// It copies two pipes, which come as its input and its error, to its output, which is the file `$1`.
const COPY_OUTPUT: &str = r#"
trap '' HUP INT QUIT TERM
exec 3<&0 4<&2 2>/dev/null
{ cat <&3 & cat <&4; wait; [ -s "$1" ] || { rm -f -- "$1"; rmdir -- "${1%/*}"; }; } &
"#;

/// What a task has that its processes cannot keep once it has ended.
#[derive(Clone, Debug)]
pub(super) enum Tether {
    /// The memory or the devices of this name, which other tasks will be given.
    Resource(String),
    /// Its scratch folder, which will be removed.
    Folder(PathBuf),
}

impl Tether {
    /// This blocks.
    pub(super) fn of(given: &[Allocation], scratch: Option<&Path>) -> Option<Self> {
        match given.iter().find(|its| its.name == MEMORY || !its.devices.is_empty()) {
            Some(allocation) => Some(Self::Resource(allocation.name.clone())),
            None => Some(Self::Folder(scratch?.canonicalize().ok()?)),
        }
    }

    /// Whether `process` would lose by the task's end. A daemon works elsewhere, and needs no folder.
    pub(super) fn holds(&self, process: &Stat) -> bool {
        match self {
            Self::Resource(_) => true,
            Self::Folder(folder) => std::fs::read_link(format!("/proc/{}/cwd", process.pid))
                .is_ok_and(|own| own.starts_with(folder)),
        }
    }

    /// Why a task fails that has left `process` running.
    pub(super) fn explain(&self, process: &Stat) -> String {
        let what = match self {
            Self::Resource(name) => format!("`{name}`"),
            Self::Folder(_) => "scratch folder".into(),
        };
        format!(
            "it left {:?} in the background, which cannot keep the task's {what} and was killed: \
             make the command wait for it, or stop it",
            process.comm
        )
    }
}

/// Has all that comes through the pipes from now on written to a new file, and returns its path.
///
/// The copying outlives this process, so that no writer is killed by SIGPIPE. This blocks.
pub(super) fn divert_output(home: &Home, [stdout, stderr]: [OwnedFd; 2]) -> io::Result<PathBuf> {
    let (file, path) = home.lasting_file("output-")?;
    let mut shell = environment::shell();
    shell.args(["-c", COPY_OUTPUT, "spadger-output"]).arg(&path).current_dir("/").process_group(0);
    let status = shell.stdin(stdout).stderr(stderr).stdout(file).status()?;
    if status.success() { Ok(path) } else { Err(io::Error::other(format!("/bin/sh: {status}"))) }
}
