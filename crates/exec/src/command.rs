//! Running one command: starting its process, and then seeing it to its end.

mod background;
mod results;
mod running;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;
use spadger_core::{Span, TenantId};
use spadger_os::clock;
use spadger_wire::resource::MEMORY;
use spadger_wire::task_io::{CommandTask, Exit};
use spadger_wire::{Payload, Status};
use spadger_worker::{Allocation, Ending};

use self::background::Tether;
use self::results::Results;
use self::running::RunningCommand;
use crate::control::{TaskHandle, Waiter};
use crate::ending::{failure, unstarted};
use crate::linux::confinement::Confinement;
use crate::linux::memory::MemoryWatch;
use crate::linux::process_tree::{self, Pipes, SpawnOptions, Spawned};
use crate::linux::program::{Program, shell};
use crate::resource_variables::{self, Variables};
use crate::scratch::{Disk, Scratch};
use crate::stdin::{self, StdinPiece};
use crate::store::FoundFiles;
use crate::threads::SPAWNERS;
use crate::throttle::{Permit, Throttle, is_shortage};

/// The exit statuses that a shell gives.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

/// What all of a worker's commands share.
#[derive(Debug)]
pub(crate) struct CommandRunner {
    pub(crate) throttle: Rc<Throttle>,
    pub(crate) disk: Disk,
}

/// One attempt at a command.
pub(crate) struct Attempt {
    pub(crate) payload: Payload,
    pub(crate) retries: u8,
    pub(crate) tenant: TenantId,
    /// Its class's data, if it has any. It then runs in a scratch folder.
    pub(crate) found: Option<Arc<FoundFiles>>,
    pub(crate) given: Vec<Allocation>,
    pub(crate) variables: Variables,
    /// Of a gang's members, only the first does.
    pub(crate) returns_files: bool,
    /// How long it has waited for its blobs.
    pub(crate) loaded_in: Span,
}

impl CommandRunner {
    pub(crate) async fn run(self: Rc<Self>, attempt: Attempt, mut handle: TaskHandle) {
        if handle.begin() {
            let Attempt {
                payload,
                retries,
                tenant,
                found,
                given,
                variables,
                returns_files,
                loaded_in,
            } = attempt;
            let launch = CommandLaunch {
                payload: payload.into_bytes(),
                retries,
                tenant,
                confinement: Arc::clone(&self.disk.confinement),
                scratch: None,
                given,
                variables,
            };
            let (Ok(ending) | Err(ending)) = match found {
                None => self.run_plainly(launch, &handle).await,
                Some(found) => {
                    let run = self.run_in_scratch(launch, found, returns_files, loaded_in, &handle);
                    Box::pin(run).await
                }
            };
            handle.end(ending);
        }
    }

    async fn run_plainly(
        &self,
        launch: CommandLaunch,
        handle: &TaskHandle,
    ) -> Result<Ending, Ending> {
        let (_permit, command) = start(&self.throttle, launch, handle).await?;
        Ok(command.supervise(handle, &self.disk.home).await.into_ending())
    }

    async fn run_in_scratch(
        &self,
        mut launch: CommandLaunch,
        found: Arc<FoundFiles>,
        returns_files: bool,
        loaded_in: Span,
        handle: &TaskHandle,
    ) -> Result<Ending, Ending> {
        let began = clock::now();
        let CommandTask { returns, options, .. } =
            CommandTask::decode(&launch.payload).ok_or_else(malformed)?;
        let returns: Vec<_> = returns.into_iter().map(Bytes::copy_from_slice).collect();
        let scratch = tokio::select! {
            biased;
            () = handle.stopped() => return Err(Ending::silent(Status::Cancelled, Span::ZERO)),
            scratch = Scratch::fill(&self.disk, launch.tenant, &found.blobs) => scratch?,
        };
        // The cache may now free what has been copied.
        drop(found);
        launch.scratch = Some(scratch.path().to_owned());

        let run = async {
            let is_confined = self.disk.confinement.confines(launch.tenant);
            let mut how = options.returning;
            how.includes_unchanged &= returns_files;
            let results = Results::before_command(&scratch, &returns, how, is_confined);
            let results = results.await.map_err(|cause| failure(Span::ZERO, None, cause))?;
            let files_in = loaded_in + (clock::now() - began);
            let (permit, command) = start(&self.throttle, launch, handle).await?;
            let mut finished = command.supervise(handle, &self.disk.home).await;
            let ended = clock::now();
            drop(permit);
            if let Err(cause) = scratch.check_shared_files().await {
                finished.fail(cause);
            }
            if finished.status == Status::Succeeded && !returns.is_empty() {
                let sent = if returns_files {
                    results.send(&mut finished, handle).await
                } else {
                    results.expect_none().await
                };
                sent.unwrap_or_else(|cause| finished.fail(cause));
            }
            if let Some(usage) = &mut finished.printed.usage {
                (usage.files_in, usage.files_out) = (files_in, clock::now() - ended);
            }
            Ok(finished.into_ending())
        };
        let ending = run.await;
        scratch.remove().await;
        ending
    }
}

/// What a command's process is started from.
#[derive(Clone)]
struct CommandLaunch {
    payload: Bytes,
    retries: u8,
    tenant: TenantId,
    confinement: Arc<Confinement>,
    scratch: Option<PathBuf>,
    given: Vec<Allocation>,
    variables: Variables,
}

/// A command's process, and what is still to be done for it.
struct Started {
    process: Spawned,
    stdin: Vec<StdinPiece>,
    live_output: bool,
    memory: MemoryWatch,
    tether: Option<Tether>,
}

/// Why a command's process was not started.
enum Unstarted {
    Shortage(io::Error),
    Refused(Ending),
}

async fn start<'a>(
    throttle: &'a Throttle,
    launch: CommandLaunch,
    handle: &TaskHandle,
) -> Result<(Permit<'a>, RunningCommand), Ending> {
    let cannot_start = |cause| refusal(CANNOT_RUN, format!("cannot start a process: {cause}"));
    loop {
        let wait = async {
            let turn = throttle.turn().await;
            let spawner = SPAWNERS.acquire().await;
            (turn.admit(), spawner)
        };
        let (permit, spawner) = handle.wait_to_start(wait).await?;
        let may_use_reserve = permit.is_alone();
        let launch = launch.clone();
        match spawner.run(move || spawn(&launch, may_use_reserve)).await {
            Ok(started) => {
                handle.show_memory(started.memory.shared_peak());
                // Its process has begun, so it must not go elsewhere for nothing.
                let failed = |cause| Ending { status: Status::Failed, ..cannot_start(cause) };
                return Ok((permit, RunningCommand::new(started).map_err(failed)?));
            }
            Err(Unstarted::Shortage(cause)) => permit.back_off(cause).map_err(cannot_start)?,
            Err(Unstarted::Refused(ending)) => return Err(ending),
        }
    }
}

/// The part of starting a command that blocks.
fn spawn(launch: &CommandLaunch, may_use_reserve: bool) -> Result<Started, Unstarted> {
    let refuse = |code, error| Unstarted::Refused(refusal(code, error));
    let malformed = || Unstarted::Refused(malformed());
    let CommandTask { line, options: asked, attached, .. } =
        CommandTask::decode(&launch.payload).ok_or_else(malformed)?;
    let stdin = stdin::pieces(asked.stdin, attached).ok_or_else(malformed)?;
    let pipes = if stdin.is_empty() { Pipes::Output } else { Pipes::InputAndOutput };
    let options = SpawnOptions { pipes, may_use_reserve };
    let sandbox = launch.confinement.sandbox(launch.tenant).map_err(|cause| match cause {
        _ if is_shortage(&cause) => Unstarted::Shortage(cause),
        _ => refuse(CANNOT_RUN, cause.to_string()),
    })?;
    let text = OsStr::from_bytes;
    let make = |folder: &OsStr| {
        prepare_folder(folder.as_ref(), asked.expects_folder).map_err(|cause| {
            refuse(CANNOT_RUN, format!("cannot work in {}: {cause}", folder.display()))
        })
    };
    let folder = match &launch.scratch {
        Some(scratch) => Some(scratch.clone()),
        None => line.folder.map(text).map(make).transpose()?,
    };
    let attempt = (u16::from(launch.retries) + 1).to_string();

    let mut variables = Vec::new();
    variables.extend(folder.as_ref().map(|folder| ("PWD".as_ref(), folder.as_os_str())));
    variables.extend(line.variables.into_iter().map(|(name, value)| (text(name), text(value))));
    variables.push(("SPADGER_ATTEMPT".as_ref(), attempt.as_ref()));
    resource_variables::add_to(&mut variables, &launch.variables);
    let program = Program {
        name: line.program.map_or(shell(), text),
        arguments: line.arguments.into_iter().map(text).collect(),
        variables,
        own_environment: asked.own_environment,
        folder: folder.as_deref(),
        niceness: asked.niceness,
        sandbox: sandbox.as_deref(),
    };
    let spawned = match process_tree::spawn(&program, options) {
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::NOEXEC) => {
            process_tree::spawn(&through_shell(&program), options)
        }
        spawned => spawned,
    };
    let process =
        spawned.map_err(|cause| match cause.kind() {
            _ if is_shortage(&cause) => Unstarted::Shortage(cause),
            ErrorKind::NotFound => refuse(NOT_FOUND, program.explain(&cause)),
            // These would be the same on any worker.
            ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput => Unstarted::Refused(
                failure(Span::ZERO, Some(Exit::Code(CANNOT_RUN)), program.explain(&cause)),
            ),
            _ => refuse(CANNOT_RUN, program.explain(&cause)),
        })?;
    let limit = launch.given.iter().find(|allocation| allocation.name == MEMORY);
    if limit.is_some_and(|limit| limit.is_borrowed) {
        process.tree.sacrifice_first();
    }
    let limit = limit.map(|limit| limit.amount.as_f64() as u64);
    let memory = MemoryWatch::new(process.tree.descendants().clone(), limit);
    let tether = Tether::of(&launch.given, launch.scratch.as_deref());

    Ok(Started { process, stdin, live_output: asked.live_output, memory, tether })
}

/// Makes `folder` unless it `is_expected`, and returns the path that a shell would put in `PWD`.
fn prepare_folder(folder: &Path, is_expected: bool) -> io::Result<PathBuf> {
    if is_expected {
        folder.metadata()?;
    } else {
        std::fs::create_dir_all(folder)?;
    }
    if folder.components().any(|part| part == Component::ParentDir) {
        return folder.canonicalize();
    }
    Ok(std::path::absolute(folder)?.components().collect())
}

/// How to run a script without a `#!` line, which shells run themselves.
fn through_shell<'a>(script: &Program<'a>) -> Program<'a> {
    let mut arguments = vec!["-c".as_ref(), r#"exec "$0" "$@""#.as_ref(), script.name];
    arguments.extend(&script.arguments);
    Program { name: shell(), arguments, variables: script.variables.clone(), ..*script }
}

fn malformed() -> Ending {
    failure(Span::ZERO, Some(Exit::Code(CANNOT_RUN)), "a command that is malformed".into())
}

fn refusal(code: i32, error: String) -> Ending {
    unstarted(Some(Exit::Code(code)), error)
}
