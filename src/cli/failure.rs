//! Why a command gives up, and the exit status for it.

use std::fmt::Display;

use spadger_core::printable;

use super::missing::{Missing, report_missing};

/// A command's exit status, or why it could not do its job.
pub(super) type Fallible<T = u8> = Result<T, Failure>;

/// The exit status of a command that has done what it was asked.
pub(super) const SUCCESS: u8 = 0;

#[derive(Debug)]
pub(super) enum Failure {
    /// Bad usage or input: status 2.
    Usage(String),
    /// Anything else: status 1.
    Other(String),
}

impl Failure {
    pub(super) fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub(super) fn other(cause: impl Display) -> Self {
        Self::Other(cause.to_string())
    }

    /// For something that the schedulers do not list. That is bad input, unless some are `missing`.
    pub(super) fn not_found(cause: String, missing: &[Missing]) -> Self {
        report_missing(missing);
        if missing.is_empty() { Self::Usage(cause) } else { Self::Other(cause) }
    }

    pub(super) fn into_cause(self) -> String {
        let (Self::Usage(cause) | Self::Other(cause)) = self;
        cause
    }

    /// Prints the cause on one line, and returns the exit status.
    pub(super) fn report(self) -> u8 {
        let (status, cause) = match self {
            Self::Usage(cause) => (2, cause),
            Self::Other(cause) => (1, cause),
        };
        super::note(&format!("error: {}", printable(&cause)));
        status
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

impl From<spadger_experiment::ExperimentError> for Failure {
    fn from(error: spadger_experiment::ExperimentError) -> Self {
        match error {
            spadger_experiment::ExperimentError::Usage(cause) => Self::Usage(cause),
            spadger_experiment::ExperimentError::Other(cause) => Self::Other(cause),
        }
    }
}

impl From<clap::Error> for Failure {
    /// Keeps the cause and any tip, and leaves the usage to `--help`.
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let cause = paragraphs
            .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
        let lines: Vec<_> =
            cause.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        Self::Usage(lines.join("; "))
    }
}
