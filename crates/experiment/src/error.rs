//! Why an experiment cannot be carried out.

use std::fmt::Display;
use std::io;

pub(crate) type Result<T, E = ExperimentError> = std::result::Result<T, E>;

/// A message that names the cause.
#[derive(Debug, thiserror::Error)]
pub enum ExperimentError {
    /// The options or an input file are wrong.
    #[error("{0}")]
    Usage(String),
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

impl ExperimentError {
    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub(crate) fn other(cause: impl Display) -> Self {
        Self::Other(cause.to_string())
    }
}

impl From<io::Error> for ExperimentError {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}
