//! The folder of this machine's own keeper, and starting its [fleet](super::local_fleet) when it is needed.
//!
//! ```text
//! ~/.local/state/spadger/
//!     store/       the keeper's
//!     fleet        locked for as long as the fleet or any of its tasks runs. It has the process id and the address
//!     fleet.key    made anew by each life of the fleet
//!     fleet.log    what the latest life has said
//! ```

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use spadger_keeper::Store;
use spadger_os::{invocation, state_folder};
use tokio::time::{Instant, sleep};

use crate::cli::failure::{Failure, Fallible};
use crate::cli::network_flags::NetworkArgs;
use crate::cli::observer::FleetArgs;

/// How often a fleet that is starting or ending is looked at, and how long that may take.
const LOOK_EVERY: Duration = Duration::from_millis(2);
const STARTS_WITHIN: Duration = Duration::from_secs(60);
/// The only settings in the environment that the fleet is started with.
const INHERITED: [&str; 2] = ["SPADGER_STORE_SIZE", "SPADGER_NO_OFFLOAD"];

#[derive(Clone, Debug)]
pub(in crate::cli) struct LocalFolder(pub(super) PathBuf);

impl LocalFolder {
    pub(super) fn find() -> Fallible<Self> {
        let no_home = || {
            Failure::usage(
                "there is no home folder to store jobs in: set XDG_STATE_HOME, or give --connect",
            )
        };
        state_folder::path().map(Self).ok_or_else(no_home)
    }

    pub(super) fn has_store(&self) -> bool {
        Store::folder_in(&self.0).exists()
    }

    pub(super) fn key(&self) -> PathBuf {
        self.0.join("fleet.key")
    }

    /// The way to its fleet, which is started unless it is running.
    pub(super) async fn start_fleet(&self) -> Fallible<FleetArgs> {
        let explain =
            |cause: io::Error| Failure::other(format!("cannot use {}: {cause}", self.0.display()));
        state_folder::make_private(&self.0).map_err(explain)?;
        let (give_up_at, mut child) = (Instant::now() + STARTS_WITHIN, None::<Child>);
        while Instant::now() < give_up_at {
            if let Some(status) = child.as_mut().and_then(|child| child.try_wait().ok().flatten()) {
                let log = fs::read_to_string(self.log()).unwrap_or_default();
                let cause = log.lines().rev().find_map(|line| line.strip_prefix("error: "));
                let unknown = || {
                    format!(
                        "this machine's keeper has not started ({status}): see {}",
                        self.log().display()
                    )
                };
                return Err(Failure::other(cause.map_or_else(unknown, String::from)));
            }
            let mut options = File::options();
            let lock = options
                .read(true)
                .write(true)
                .create(true)
                .open(self.0.join("fleet"))
                .map_err(explain)?;
            match lock.try_lock() {
                Ok(()) if child.is_none() => child = Some(self.spawn(lock).map_err(explain)?),
                Ok(()) => {}
                Err(TryLockError::Error(cause)) => return Err(explain(cause)),
                Err(TryLockError::WouldBlock) => {
                    if let Some(fleet) =
                        self.read_address(&io::read_to_string(lock).map_err(explain)?)?
                    {
                        return Ok(fleet);
                    }
                }
            }
            sleep(LOOK_EVERY).await;
        }
        Err(Failure::other(format!(
            "this machine's keeper has not started in time: see {}",
            self.log().display()
        )))
    }

    fn log(&self) -> PathBuf {
        self.0.join("fleet.log")
    }

    /// Reads the line `PID ADDRESS HOST` of a fleet that is running, if it has written that.
    fn read_address(&self, text: &str) -> Fallible<Option<FleetArgs>> {
        let line = text.strip_suffix('\n').unwrap_or_default();
        let [_, address, host] = Vec::from_iter(line.splitn(3, ' '))[..] else {
            return Ok(None);
        };
        // A host's name may change while it runs, so the port decides.
        if host != spadger_os::hostname() && std::net::UdpSocket::bind(address).is_ok() {
            return Err(Failure::other(format!(
                "the keeper of {} is running on the host {host}: go there, or set XDG_STATE_HOME",
                self.0.display()
            )));
        }
        let network = NetworkArgs { key: Some(self.key()), no_offload: false };
        Ok(Some(FleetArgs { connect: vec![address.into()], network }))
    }

    /// Starts the fleet, which takes the `lock` over as its standard input.
    fn spawn(&self, lock: File) -> io::Result<Child> {
        lock.set_len(0)?;
        // Whoever waits for a pipe of this command's to close must not wait for the fleet.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut command = Command::new(invocation::program()?);
        command.arg("local-fleet").arg(&self.0).current_dir("/");
        for (name, _) in env::vars_os() {
            if name
                .to_str()
                .is_some_and(|name| name.starts_with("SPADGER_") && !INHERITED.contains(&name))
            {
                command.env_remove(name);
            }
        }
        spadger_os::file_limit::restore_in(&mut command);
        command.stdin(lock).stdout(Stdio::null()).stderr(File::create(self.log())?).spawn()
    }
}
