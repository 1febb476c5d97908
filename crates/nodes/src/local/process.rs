//! A node of a local fleet as a child process, which runs this same program.
//!
//! Each child gets the key through a pipe, and stops when that pipe closes. So the key touches no
//! disk, and no child outlives this process, however it ends.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::{fmt, io};

use rustix::process::{Pid, Signal, setpriority_pgrp};
use spadger_exec::{Handler, WorkerSpec};
use spadger_net::Key;
use spadger_os::key_files;
use spadger_wire::{CellName, HandlerProtocol};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

/// What a scheduler prints before its address, once it has bound it.
pub const LISTENING: &str = "listening on ";
/// What a keeper prints before its folder, once it has read its store.
pub const KEEPING: &str = "keeping jobs in ";

/// Settings in this process's environment that a child must not take for its own.
const NOT_INHERITED: [&str; 11] = [
    "SPADGER_CELL",
    "SPADGER_DEADLINE",
    "SPADGER_IDLE_TIMEOUT",
    "SPADGER_JOIN",
    "SPADGER_ADVERTISE",
    "SPADGER_ALLOW_COMMANDS",
    "SPADGER_HANDLER",
    "SPADGER_FRAMED_HANDLER",
    "SPADGER_METRICS",
    "SPADGER_PYTHON",
    "SPADGER_RESOURCE",
];

/// What every child is started with.
pub struct Spawner {
    key_pem: String,
    offload: bool,
}

impl fmt::Debug for Spawner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner").field("offload", &self.offload).finish_non_exhaustive()
    }
}

impl Spawner {
    /// Children get `key`, which is the fleet's own, and use UDP segmentation offload if `offload`.
    pub fn new(key: &Key, offload: bool) -> Self {
        Self { key_pem: key.to_pem(), offload }
    }

    /// Starts a scheduler, and returns it with the address that it has bound.
    pub(super) async fn scheduler(
        &self,
        address: SocketAddr,
        cell: &CellName,
        seeds: &[String],
    ) -> io::Result<(Child, SocketAddr)> {
        let mut command = self.command("scheduler", seeds)?;
        command.arg(format!("--cell={cell}"));
        command.arg(format!("--listen={address}"));
        let (child, bound) = self.spawn_until(&mut command, LISTENING).await?;
        Ok((child, bound.parse().map_err(io::Error::other)?))
    }

    /// Starts a keeper that has its store in `dir`, and returns it once it has read that. It `is_local` if
    /// it is the one that `submit` starts for this machine.
    pub async fn keeper(&self, dir: &Path, seeds: &[String], is_local: bool) -> io::Result<Child> {
        let mut command = self.command("keeper", seeds)?;
        command.arg("--dir").arg(dir);
        command.args(is_local.then_some("--local"));
        Ok(self.spawn_until(&mut command, KEEPING).await?.0)
    }

    /// Starts a worker. Its timers are not those of `spec`.
    pub(super) async fn worker(&self, spec: &WorkerSpec, seeds: &[String]) -> io::Result<Child> {
        let mut command = self.command("worker", seeds)?;
        command.arg(format!("--name={}", spec.name));
        command.args(spec.cell.iter().map(|cell| format!("--cell={cell}")));
        command.arg(format!("--slots={}", spec.config.slots));
        command.arg(format!("--speed={}", spec.speed));
        command.args(spec.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        command.args(spec.resources.iter().map(|resource| format!("--resource={resource}")));
        command.arg("--only-declared-resources");
        for (name, handler) in &spec.handlers {
            let (flag, value) = match handler {
                Handler::Process(HandlerProtocol::Lines, script) => {
                    (format!("--handler={name}="), script)
                }
                Handler::Process(HandlerProtocol::Frames, script) => {
                    (format!("--framed-handler={name}="), script)
                }
                Handler::Python(python) => ("--python=".into(), &python.interpreter),
                Handler::Function(_) => {
                    return Err(io::Error::other(format!(
                        "the handler `{name}` is a function, which another process cannot call"
                    )));
                }
            };
            let mut flag = OsString::from(flag);
            flag.push(value);
            command.arg(flag);
        }
        command.arg(format!("--cache-size={}", spec.cache_size));
        if let Some(folder) = &spec.cache_dir {
            command.arg("--cache-dir").arg(folder);
        }
        if spec.trusts_tenants {
            command.arg("--trust-tenants");
        } else {
            // The child gets its key through a pipe, and so would not know of the file.
            let hidden = key_files::loaded().into_iter().chain(spec.hidden.clone());
            let hidden = std::env::join_paths(hidden).map_err(io::Error::other)?;
            if !hidden.is_empty() {
                command.arg("--hide").arg(hidden);
            }
        }
        if spec.commands {
            command.arg("--allow-commands");
        }
        self.spawn(command.stdout(Stdio::null())).await
    }

    fn command(&self, role: &str, seeds: &[String]) -> io::Result<Command> {
        let mut command = Command::new(spadger_os::invocation::program()?);
        command.args([role, "--supervised", "--log-level=error"]);
        if !self.offload {
            command.arg("--no-offload");
        }
        if !seeds.is_empty() {
            command.arg(format!("--join={}", seeds.join(",")));
        }
        for name in NOT_INHERITED {
            command.env_remove(name);
        }
        // Its own process group keeps the terminal's Ctrl-C away, so that this process decides.
        command.process_group(0).kill_on_drop(true);
        spadger_os::file_limit::restore_in(command.as_std_mut());
        Ok(command)
    }

    /// Starts a child that says when it is ready, in a line that has this `start`. Returns the rest of that.
    /// If it is killed before then, the error is `Interrupted`.
    async fn spawn_until(&self, command: &mut Command, start: &str) -> io::Result<(Child, String)> {
        let mut child = self.spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).await?;
        let stdout = child.stdout.take().expect("it is piped");
        let mut stderr = child.stderr.take().expect("it is piped");
        let line = BufReader::new(stdout).lines().next_line().await?;
        if let Some(rest) = line.as_ref().and_then(|line| line.strip_prefix(start)) {
            tokio::spawn(
                async move { tokio::io::copy(&mut stderr, &mut tokio::io::stderr()).await },
            );
            return Ok((child, rest.into()));
        }
        let mut cause = String::new();
        stderr.read_to_string(&mut cause).await?;
        if cause.is_empty() {
            let status = child.wait().await?;
            let is_killed = status.signal() == Some(Signal::KILL.as_raw());
            let kind = if is_killed { io::ErrorKind::Interrupted } else { io::ErrorKind::Other };
            return Err(io::Error::new(kind, format!("a process ended as it started ({status})")));
        }
        Err(io::Error::other(cause.trim().trim_start_matches("error: ")))
    }

    async fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let spawned = command.stdin(Stdio::piped()).spawn();
        let mut child = spawned
            .map_err(|cause| io::Error::other(format!("cannot start a process: {cause}")))?;
        let stdin = child.stdin.as_mut().expect("it is piped");
        // A child that has failed already says why itself.
        let _ = stdin.write_all(format!("{}\n", self.key_pem).as_bytes()).await;
        Ok(child)
    }
}

/// Gives all of a child's threads the lowest priority.
pub(super) fn lower_priority(child: &Child) {
    const NICEST: i32 = 19;
    if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // This can only fail if the child has gone.
        let _ = setpriority_pgrp(Some(group), NICEST);
    }
}
