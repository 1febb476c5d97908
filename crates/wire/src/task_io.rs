//! The payloads of real tasks. Only clients and executors look inside them.
//!
//! A command's input is a [`CommandTask`], and a handler's is the user's own bytes. Output is a
//! [`Printed`], except for a handler's successful reply, which is again the user's own.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::{Payload, Status};

/// All of a command's payload: its line, its options, the files to return, and then its attached
/// standard input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandTask<S = Bytes> {
    /// What to start.
    pub line: CommandLine<S>,
    /// How to run it.
    pub options: CommandOptions,
    /// The files and folders of its scratch folder that go back to the client, if it succeeds.
    pub returns: Vec<S>,
    /// The bytes of [`Stdin::Attached`], in any number of pieces.
    pub attached: Vec<Bytes>,
}

/// How to run a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandOptions {
    /// What it reads.
    pub stdin: Stdin,
    /// The niceness to run at, if not the worker's own.
    pub niceness: Option<i8>,
    /// Whether output is sent on as it comes, rather than in large parts.
    pub live_output: bool,
    /// How its files go back.
    pub returning: Returning,
    /// Set if it has only its own variables, and none of the worker's.
    pub own_environment: Option<OwnEnvironment>,
    /// Whether its folder must be there already. Otherwise one that is missing is made.
    pub expects_folder: bool,
}

/// What a process has in place of the worker's, besides its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OwnEnvironment {
    /// The permissions that its new files lack.
    pub umask: u32,
}

/// How the files of [`CommandTask::returns`] go back to the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returning {
    /// Whether files that the command was sent go back even if it has not changed them.
    pub includes_unchanged: bool,
    /// The most bytes that the client has room for, if it knows.
    pub room: Option<u64>,
}

/// Where a command's standard input comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    /// It has none.
    #[default]
    Empty,
    /// The rest of the payload.
    Attached,
    /// What a client in the worker's own process has shared under this number.
    Shared(u64),
}

/// A process to start. Its strings are the operating system's, and need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandLine<S = Bytes> {
    /// The program, or `None` for the worker's shell.
    pub program: Option<S>,
    /// What follows the program's name.
    pub arguments: Vec<S>,
    /// Added to the worker's environment, in order.
    pub variables: Vec<(S, S)>,
    /// Where it runs. A relative path starts from the worker's folder.
    pub folder: Option<S>,
}

/// Some of what a task printed and, in the last part, how it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Printed {
    /// How many parts came before this one.
    pub part: u64,
    /// The next bytes of its standard output.
    pub stdout: Bytes,
    /// The next bytes of its standard error.
    pub stderr: Bytes,
    /// How its process ended, if one did.
    pub exit: Option<Exit>,
    /// What went wrong, where there is more to say than `exit`.
    pub error: Option<String>,
    /// The next of the files that it returns.
    pub returned: Vec<FilePiece>,
    /// What its command used, in the last part.
    pub usage: Option<Usage>,
}

/// What a command used, with its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The most bytes of memory at any time.
    pub peak_memory: u64,
    /// The time in the program and in the kernel.
    pub cpu_time: Span,
    /// The time before it started, in which its worker fetched and unpacked its files.
    #[serde(default)]
    pub files_in: Span,
    /// The time after it ended, in which its worker sent files back.
    #[serde(default)]
    pub files_out: Span,
}

/// An attempt after which its task started over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierAttempt {
    /// Where it ran, if that is known.
    pub worker: Option<String>,
    /// How long it ran, or nothing if it was lost.
    pub ran: Span,
    /// How long before its task's outcome it ended.
    pub ended_before: Span,
    /// How it ended, for people.
    pub cause: String,
}

/// A folder, or some of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum FilePiece {
    /// A folder, by its relative path.
    Folder { path: Bytes },
    /// A file, by its relative path, and its first bytes.
    File { path: Bytes, executable: bool, bytes: Bytes },
    /// The next bytes of the file before.
    More(Bytes),
}

impl Printed {
    /// The ending of a task that has only `error` to show.
    pub fn failure(exit: Option<Exit>, mut error: String) -> Self {
        /// Far more than anyone reads, and well within a payload.
        const LONGEST: usize = 64 << 10;
        error.truncate(error.floor_char_boundary(LONGEST));
        Self { exit, error: Some(error), ..Self::default() }
    }

    /// Encodes it as a task's output.
    pub fn encode(&self) -> Payload {
        encode(self)
    }

    /// Reads what [`Printed::encode`] wrote, if that is all there is.
    pub fn decode(output: &[u8]) -> Option<Self> {
        decode(output)
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

impl Exit {
    /// The exit status that a shell would give for a task which has failed, with this `exit` if any.
    pub fn failure_status(exit: Option<Self>) -> u8 {
        match exit {
            Some(Self::Code(code @ 1..)) => code as u8,
            Some(Self::Signal(signal)) => 128u8.wrapping_add(signal as u8),
            _ => 1,
        }
    }
}

/// How an attempt ended, as a short phrase such as `exit status 3`.
pub fn describe_ending(status: Status, exit: Option<Exit>, error: Option<&str>) -> Cow<'_, str> {
    match (status, error, exit) {
        (_, Some(error), _) if !error.is_empty() => error.into(),
        (Status::Succeeded, ..) => "succeeded".into(),
        (Status::Failed, _, Some(Exit::Code(code))) => format!("exit status {code}").into(),
        (Status::Failed, _, Some(Exit::Signal(signal))) => {
            format!("killed by signal {signal}").into()
        }
        (Status::TimedOut, ..) => "timed out".into(),
        (Status::Cancelled, ..) => "cancelled".into(),
        (Status::Preempted, ..) => "preempted".into(),
        (Status::Lost, ..) => "lost with its worker, and may have run".into(),
        _ => "failed".into(),
    }
}

impl CommandTask {
    /// Encodes it as a task's input.
    pub fn encode(&self) -> Payload {
        let mut payload = postcard::to_stdvec(&(&self.line, self.options, &self.returns))
            .expect("these types always encode");
        payload.reserve_exact(self.attached.iter().map(Bytes::len).sum());
        for piece in &self.attached {
            payload.extend_from_slice(piece);
        }
        payload.into()
    }
}

impl<'a> CommandTask<&'a [u8]> {
    /// Reads what [`CommandTask::encode`] wrote, if that is all there is. It copies no string.
    pub fn decode(payload: &'a Bytes) -> Option<Self> {
        let ((line, options, returns), rest): ((_, CommandOptions, _), _) =
            postcard::take_from_bytes(payload).ok()?;
        let attached = match options.stdin {
            Stdin::Attached => vec![payload.slice_ref(rest)],
            _ if rest.is_empty() => Vec::new(),
            _ => return None,
        };
        Some(Self { line, options, returns, attached })
    }
}

/// `value` as a task's input or output.
pub fn encode(value: &impl Serialize) -> Payload {
    postcard::to_stdvec(value).expect("these types always encode").into()
}

/// Reads what [`encode`] wrote, if that is all there is.
pub fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(payload).ok()?;
    rest.is_empty().then_some(value)
}
