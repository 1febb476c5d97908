//! A child in a process group of its own, which ends with all that it has started.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process_group};
use spadger_protocol::real::Exit;
use tokio::process::{Child, Command};

use super::watchdog::{Entry, MARK};

/// Dropping this kills whatever is left of the group.
#[derive(Debug)]
pub(super) struct ProcessGroup {
    pub(super) leader: Child,
    /// `None` once the group is over, since another may then get its id.
    id: Option<(Pid, Entry)>,
}

impl ProcessGroup {
    /// This blocks until the program is loaded, so keep it off the event loop.
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        let (entry, mark) = Entry::new()?;
        let leader = command.env(MARK, mark).process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let group = Self { leader, id: Some((id.expect("a new child has an id"), entry)) };
        group.id.iter().try_for_each(|(id, entry)| entry.set(*id))?;
        Ok(group)
    }

    /// Waits for the leader to end. It is `None` if something else in this process has reaped it.
    pub(super) async fn wait(&mut self) -> Option<Exit> {
        let status = self.leader.wait().await.ok()?;
        status.code().map(Exit::Code).or(status.signal().map(Exit::Signal))
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some((id, _)) = self.id {
            // It fails when the group has gone already.
            let _ = kill_process_group(id, signal);
        }
    }

    pub(super) fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.id.take_if(|_| self.leader.id().is_none());
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Bash where there is one, since that is what most people's command lines are written for.
pub(super) fn shell() -> &'static Path {
    static SHELL: LazyLock<&Path> = LazyLock::new(|| {
        let mut bashes =
            ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"].map(Path::new).into_iter();
        bashes.find(|path| path.exists()).unwrap_or(Path::new("/bin/sh"))
    });
    &SHELL
}
