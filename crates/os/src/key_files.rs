//! Where this user's keys are, which tenants' tasks must not see.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::environment;

static LOADED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Where the key is kept unless another is named, if the user has a home folder.
pub fn default_path() -> Option<PathBuf> {
    Some(environment::xdg_folder("XDG_CONFIG_HOME", ".config")?.join("spadger/fleet.key"))
}

/// Remembers that this process has read a key from `path`.
pub fn note_loaded(path: PathBuf) {
    LOADED.lock().unwrap_or_else(PoisonError::into_inner).insert(path);
}

/// The files that this process has read keys from.
pub fn loaded() -> BTreeSet<PathBuf> {
    LOADED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
