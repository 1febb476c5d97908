//! Where a run's values come from.

use std::path::{Path, PathBuf};

/// Where values come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueSource {
    /// What it reads.
    pub origin: ValueOrigin,
    /// Whether it moves in step with the source before it, as after `:::+`.
    pub linked: bool,
}

/// What a source reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueOrigin {
    /// The command line.
    Values(Vec<Vec<u8>>),
    /// A file, or standard input for `-`.
    File(PathBuf),
}

impl ValueSource {
    /// A file that is not linked.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: ValueOrigin::File(path.into()), linked: false }
    }

    /// The file that it reads, if any.
    pub(crate) fn path(&self) -> Option<&Path> {
        let ValueOrigin::File(path) = &self.origin else { return None };
        Some(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
    }
}
