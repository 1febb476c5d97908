//! This process's environment variables, for any thread to read.
//!
//! Rust's own lock guards them only against Rust. Python changes them under its GIL, and a thread
//! that reads them meanwhile may crash. So the Python package has them copied, and the copy is read.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, PoisonError, RwLock};

static FROZEN: RwLock<Option<Arc<Frozen>>> = RwLock::new(None);

struct Frozen {
    variables: BTreeMap<OsString, OsString>,
    home: Option<PathBuf>,
}

/// Copies the variables as they are now. No other thread may be changing them.
pub fn freeze() {
    // `tempfile` would read the variables itself. It keeps the first folder that it is given.
    let _ = tempfile::env::override_temp_dir(&env::temp_dir());
    let frozen = Frozen { variables: env::vars_os().collect(), home: env::home_dir() };
    *FROZEN.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(frozen));
}

/// One variable.
pub fn variable(name: &str) -> Option<OsString> {
    match frozen() {
        Some(frozen) => frozen.variables.get(&OsString::from(name)).cloned(),
        None => env::var_os(name),
    }
}

/// A variable, unless it is not UTF-8.
pub fn text(name: &str) -> Option<String> {
    variable(name)?.into_string().ok()
}

/// Every variable.
pub fn variables() -> Vec<(OsString, OsString)> {
    match frozen() {
        Some(frozen) => frozen.variables.clone().into_iter().collect(),
        None => env::vars_os().collect(),
    }
}

/// The user's home folder.
pub fn home_dir() -> Option<PathBuf> {
    frozen().map_or_else(env::home_dir, |frozen| frozen.home.clone())
}

/// The folder that an XDG `variable` names, or else the `usual` one within the home folder.
pub fn xdg_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let named = self::variable(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(home_dir()?.join(usual)))
}

/// `/bin/sh`, which starts with these variables.
pub fn shell() -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().envs(variables());
    shell
}

fn frozen() -> Option<Arc<Frozen>> {
    FROZEN.read().unwrap_or_else(PoisonError::into_inner).clone()
}
