//! Running one command: starting its process, and then seeing it to its end.

mod running;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use rustix::io::Errno;
use spadger_protocol::real::{CommandTask, Exit};
use spadger_protocol::{Payload, Span};
use spadger_worker::Ending;

use self::running::Command;
use super::control::TaskHandle;
use super::failure;
use super::process_group::{self, Options, Spawned};
use super::program::{Program, shell};
use super::spawner::Spawner;
use super::stdin::{self, StdinPiece};
use super::throttle::{Permit, Throttle, is_shortage};

/// The exit statuses that a shell gives.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

pub(super) async fn run(
    throttle: Rc<Throttle>,
    line: Payload,
    retries: u8,
    mut handle: TaskHandle,
) {
    if !handle.begin() {
        return;
    }
    let ending = match start(&throttle, line.into_bytes(), retries, &handle).await {
        Ok((_permit, command)) => command.supervise(&handle).await,
        Err(ending) => ending,
    };
    handle.end(ending);
}

/// A command's process, and what is still to be done for it.
struct Started {
    process: Spawned,
    stdin: Vec<StdinPiece>,
    live_output: bool,
}

/// Why a command's process was not started.
enum Unstarted {
    Shortage(io::Error),
    Refused(Ending),
}

async fn start<'a>(
    throttle: &'a Throttle,
    payload: Bytes,
    retries: u8,
    handle: &TaskHandle,
) -> Result<(Permit<'a>, Command), Ending> {
    let cannot_start = |cause| refusal(CANNOT_RUN, format!("cannot start a process: {cause}"));
    loop {
        let wait = async {
            let turn = throttle.turn().await;
            let spawner = Spawner::acquire().await;
            (turn.admit(), spawner)
        };
        let (permit, spawner) = handle.wait_to_start(wait).await?;
        let may_use_reserve = permit.is_alone();
        let payload = payload.clone();
        match spawner.run(move || spawn(&payload, retries, may_use_reserve)).await {
            Ok(started) => return Ok((permit, Command::new(started).map_err(cannot_start)?)),
            Err(Unstarted::Shortage(cause)) => permit.back_off(cause).map_err(cannot_start)?,
            Err(Unstarted::Refused(ending)) => return Err(ending),
        }
    }
}

/// The part of starting a command that blocks.
fn spawn(payload: &Bytes, retries: u8, may_use_reserve: bool) -> Result<Started, Unstarted> {
    let refuse = |code, error| Unstarted::Refused(refusal(code, error));
    let malformed =
        || refuse(CANNOT_RUN, "a command that is malformed, or too new for this worker".into());
    let CommandTask { line, options: asked, attached } =
        CommandTask::decode(payload).ok_or_else(malformed)?;
    let stdin = stdin::pieces(asked.stdin, attached).ok_or_else(malformed)?;
    let options = Options { piped_input: !stdin.is_empty(), may_use_reserve };
    let text = OsStr::from_bytes;
    let make = |folder: &OsStr| {
        make_folder(folder.as_ref()).map_err(|cause| {
            refuse(CANNOT_RUN, format!("cannot work in {}: {cause}", folder.display()))
        })
    };
    let folder = line.folder.map(text).map(make).transpose()?;
    let attempt = (u16::from(retries) + 1).to_string();

    let mut variables = Vec::new();
    variables.extend(folder.as_ref().map(|folder| ("PWD".as_ref(), folder.as_os_str())));
    variables.extend(line.variables.into_iter().map(|(name, value)| (text(name), text(value))));
    variables.push(("SPADGER_ATTEMPT".as_ref(), attempt.as_ref()));
    let program = Program {
        name: line.program.map_or(shell(), text),
        arguments: line.arguments.into_iter().map(text).collect(),
        variables,
        folder: folder.as_deref(),
        niceness: asked.niceness,
    };
    let spawned = match process_group::spawn(&program, options) {
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::NOEXEC) => {
            process_group::spawn(&through_shell(&program), options)
        }
        spawned => spawned,
    };
    let process = spawned.map_err(|cause| match cause.kind() {
        _ if is_shortage(&cause) => Unstarted::Shortage(cause),
        ErrorKind::NotFound => refuse(NOT_FOUND, program.explain(&cause)),
        _ => refuse(CANNOT_RUN, program.explain(&cause)),
    })?;
    Ok(Started { process, stdin, live_output: asked.live_output })
}

/// Makes `folder` if it is missing, and returns the path that a shell would put in `PWD`.
fn make_folder(folder: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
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

fn refusal(code: i32, error: String) -> Ending {
    failure(Span::ZERO, Some(Exit::Code(code)), error)
}
