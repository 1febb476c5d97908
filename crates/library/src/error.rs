//! What can go wrong.

use std::io;

use bytes::Bytes;

use crate::{Outcome, Status};

/// Why something could not be done. Each message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key is missing, unreadable, or not good for this use.
    #[error("{0}")]
    Key(String),
    /// No scheduler answered at any address.
    #[error("{0}")]
    Unreachable(String),
    /// A setting is over a limit, or contradicts another.
    #[error("{0}")]
    Invalid(String),
    /// The job takes no more tasks: it was cancelled, or its client was closed.
    #[error("the job was cancelled, or its client was closed")]
    Closed,
    /// The fleet takes no more of this client's tasks: `spadger cancel` has stopped its work, or its
    /// key is no longer accepted.
    #[error("{0}")]
    Dismissed(String),
    /// A task did not succeed. Only [`Outcome::into_result`] gives this.
    #[error("task {}: {}", .0.index(), .0)]
    Task(Box<Outcome>),
    /// The operating system refused something.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Outcome {
    /// The output in memory if the task succeeded, and otherwise [`Error::Task`].
    pub fn into_result(self) -> Result<Bytes, Error> {
        match self.status {
            Status::Succeeded => Ok(self.output.into_bytes()?),
            _ => Err(Error::Task(Box::new(self))),
        }
    }
}
