//! A task that is a process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use spadger_exec::SharedStdin;
use spadger_wire::task_io::{CommandLine, CommandTask, Returning, Stdin};

/// A process for a worker to run. A cancel or a timeout stops all its descendants.
///
/// It has the worker's environment, with `SPADGER_TASK` (its index plus one, unless that is set
/// here) and `SPADGER_ATTEMPT` (from 1).
///
/// ```
/// use spadger::{Command, Fleet, Job, Worker};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), spadger::Error> {
/// let client = Fleet::local([Worker::builder().allow_commands()]).await?.connect().await?;
/// let count = Command::shell(r#"printf %s "$1" | wc -c"#).arg("any $text; at all");
/// assert_eq!(client.run(Job::commands(), count).await?.into_result()?.trim_ascii(), b"17");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Command(pub(crate) CommandTask);

impl Command {
    /// Runs `program`, which the worker looks for on its `PATH`. No shell is involved.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::of(CommandLine { program: Some(bytes(program)), ..CommandLine::default() })
    }

    /// Runs `script` in bash, or in `/bin/sh` on a worker without it. Arguments are `$1`, `$2`...
    pub fn shell(script: impl AsRef<OsStr>) -> Self {
        let arguments =
            ["-c", "--"].map(bytes).into_iter().chain([bytes(script), bytes("spadger")]);
        Self::of(CommandLine { arguments: arguments.collect(), ..CommandLine::default() })
    }

    /// As [`Command::new`], with arguments that are not copied.
    #[doc(hidden)]
    pub fn with_arguments(program: Bytes, arguments: Vec<Bytes>) -> Self {
        Self::of(CommandLine { program: Some(program), arguments, ..CommandLine::default() })
    }

    fn of(line: CommandLine) -> Self {
        Self(CommandTask { line, ..CommandTask::default() })
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.line.arguments.extend(arguments.into_iter().map(bytes));
        self
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.line.variables.push((bytes(name), bytes(value)));
        self
    }

    /// Runs in this folder of the worker's, which is made if need be.
    #[must_use]
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.line.folder = Some(bytes(folder.as_ref()));
        self
    }

    /// Sends these bytes with it, one piece after another, as its standard input.
    #[must_use]
    pub fn stdin(mut self, pieces: Vec<Bytes>) -> Self {
        self.0.options.stdin = Stdin::Attached;
        self.0.attached = pieces;
        self
    }

    /// Gives it a standard input of any size that is not sent, and so works only on a
    /// [local](crate::Fleet::local) fleet. Keep `shared` until the task has ended.
    #[doc(hidden)]
    #[must_use]
    pub fn shared_stdin(mut self, shared: &SharedStdin) -> Self {
        self.0.options.stdin = shared.stdin();
        self
    }

    /// Has this file or folder of its [scratch folder](crate::Job::in_scratch_folder)
    /// [sent back](crate::Outcome::take_returned), if it succeeds.
    #[must_use]
    pub fn returning(mut self, path: impl AsRef<Path>) -> Self {
        self.0.returns.push(bytes(path.as_ref()));
        self
    }

    /// As [`Command::returning`], for all its paths at once.
    #[doc(hidden)]
    #[must_use]
    pub fn returning_all(mut self, paths: Vec<Bytes>, how: Returning) -> Self {
        self.0.options.returning = how;
        self.0.returns = paths;
        self
    }
}

fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref().as_bytes())
}
