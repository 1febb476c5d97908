//! Where this user's stored jobs are, which tenants' tasks must not see.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::environment;

/// The folder that has a link to each store that is elsewhere.
const LINKS: &str = "keepers";

/// The folder of the keeper that starts by itself, if the user has a home folder.
pub fn path() -> Option<PathBuf> {
    Some(environment::xdg_folder("XDG_STATE_HOME", ".local/state")?.join("spadger"))
}

/// Makes a folder that only this user can enter, and any that are missing above it.
pub fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Has this user's workers on this host hide `store` from tenants' tasks. `name` is its own.
pub fn register_store(name: &str, store: &Path) -> io::Result<()> {
    let links = path().ok_or_else(|| io::Error::other("there is no home folder"))?.join(LINKS);
    make_private(&links)?;
    for link in fs::read_dir(&links)?.flatten() {
        if link.file_name() == name || !link.path().exists() {
            // Another keeper may have been quicker.
            let _ = fs::remove_file(link.path());
        }
    }
    symlink(store.canonicalize()?, links.join(name))
}

/// That folder, and the stores that have been registered.
pub fn private_folders() -> Vec<PathBuf> {
    let Some(folder) = path() else { return Vec::new() };
    let links = fs::read_dir(folder.join(LINKS)).into_iter().flatten().flatten();
    links.map(|link| link.path()).chain([folder]).collect()
}
