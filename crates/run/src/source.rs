//! Where a run's values come from.

use std::path::{Path, PathBuf};

/// Where values come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// What it reads.
    pub origin: Origin,
    /// Whether it moves in step with the source before it, as after `:::+`.
    pub linked: bool,
}

/// What a source reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The command line.
    Values(Vec<Vec<u8>>),
    /// A file, or standard input for `-`.
    File(PathBuf),
}

impl Source {
    /// A file that is not linked.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::File(path.into()), linked: false }
    }

    /// The file that it reads, if any.
    pub(crate) fn path(&self) -> Option<&Path> {
        let Origin::File(path) = &self.origin else { return None };
        Some(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
    }
}
