//! The handler that answers Python calls.
//!
//! It is a framed handler, and all of it is in the Python package. So is the choice of its name and
//! its command, which `python/spadger/_launch.py` prints when a worker asks.
//!
//! Its processes speak a little more than other framed handlers do:
//!
//! - An exception is an answer like any other. So `ID error` is free to mean a *note* of a call that
//!   is still running, which goes to the client as standard error.
//! - `0 error` says that the process will exit after its next answer.
//! - An answer may be [`Python::IN_FILE`] and a name. The real answer is then the file of that name in
//!   the folder [`Python::FOLDER`], and the worker keeps that without a copy, or else sends it.
//! - They end as programs do, and so flush their files: when their pipe closes, or on SIGINT if
//!   their call is cancelled. A call with no input has all the idle ones end, and waits for that.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use spadger_os::{environment, invocation};

/// How a worker starts processes for Python calls.
#[derive(Clone, Debug)]
pub struct Python {
    /// What `--python` names.
    pub interpreter: OsString,
    /// The shell command that starts one process.
    pub command: OsString,
    /// Whether they write straight to this process's standard output and error.
    pub shares_output: bool,
}

impl Python {
    /// The folder of the package's own files, in the processes' scratch folder.
    pub(crate) const FOLDER: &str = ".spadger";
    /// How an answer starts that names a file. `python/spadger/_wire.py` has it too.
    pub(crate) const IN_FILE: &[u8] = b"\0\xff\xff\xff\xff";
    /// How long a process gets to exit, once it has no more calls to answer.
    pub(crate) const EXITS_WITHIN: Duration = Duration::from_secs(60);
    /// How long it gets for the `finally` blocks of a call that is cancelled.
    pub(crate) const STOPS_WITHIN: Duration = Duration::from_secs(2);

    /// Asks `interpreter` for the handler's name, and how a worker is to start it. This blocks.
    pub fn ask(interpreter: OsString, worker: &str, slots: u32) -> Result<(String, Self), String> {
        let mut command = Command::new(&interpreter);
        command.args(["-P", "-m", "spadger._launch", &slots.to_string(), worker]);
        if let Some(folder) = invocation::sent_folder() {
            let own = environment::variable("PYTHONPATH");
            let path = [folder].into_iter().chain(own.iter().flat_map(env::split_paths));
            command.env("PYTHONPATH", env::join_paths(path).map_err(|cause| cause.to_string())?);
        }
        let shown = interpreter.display();
        let output = command.stdin(Stdio::null()).output();
        let output =
            output.map_err(|cause| format!("cannot start {shown} for --python: {cause}"))?;
        // Whatever the interpreter prints as it starts comes before these two.
        let mut fields = output.stdout.rsplit(|&byte| byte == 0);
        let (true, Some(command), Some(name)) =
            (output.status.success(), fields.next(), fields.next())
        else {
            return Err(format!(
                "--python needs Python 3.11 or later with the spadger package, and {shown} says: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            ));
        };
        let command = OsString::from_vec(command.into());
        Ok((
            String::from_utf8_lossy(name).into(),
            Self { interpreter, command, shares_output: false },
        ))
    }
}
