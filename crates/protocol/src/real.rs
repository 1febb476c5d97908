//! The payloads of real tasks. Only clients and executors look inside them.
//!
//! A command's input is a [`CommandLine`], and a handler's is the user's own bytes. Output is a
//! [`Printed`], except for a handler's successful reply, which is again the user's own.
//!
//! Clients and workers agree on no version. So a later one may only append to these types, and only
//! for a task that needs it: an older worker then refuses that task, and never runs half of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Payload;

/// A process to start. Its strings are the operating system's, and need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandLine {
    /// The program, or `None` for the worker's shell.
    pub program: Option<Bytes>,
    /// What follows the program's name.
    pub arguments: Vec<Bytes>,
    /// Added to the worker's environment, in order.
    pub variables: Vec<(Bytes, Bytes)>,
    /// Where it runs. A relative path starts from the worker's folder.
    pub folder: Option<Bytes>,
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
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// By itself, with this status.
    Code(i32),
    /// By this signal.
    Signal(i32),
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
