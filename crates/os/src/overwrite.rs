//! What a flag that writes a file may do to a file that is already there.
//!
//! It replaces only a file that is empty or of its own kind. If that file is the record of an earlier
//! run, it is kept under a numbered name, as `cp --backup=numbered` would keep it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::resolve;

/// How much of a file is read to tell its kind.
const START_BYTES: u64 = 4096;

/// The kind of file that a flag writes.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    /// What errors call it, such as "a job log".
    pub name: &'static str,
    /// Whether a file that starts with this text is one.
    pub starts: fn(&str) -> bool,
}

impl FileKind {
    /// Fails if writing to `path` would destroy a file of another kind.
    pub fn check(self, path: &Path) -> io::Result<()> {
        if !has_content(path) {
            return Ok(());
        }
        let mut start = Vec::new();
        File::open(path)?.take(START_BYTES).read_to_end(&mut start)?;
        let start = String::from_utf8_lossy(&start);
        // An editor may have added a byte-order mark or blank lines.
        if (self.starts)(start.trim_start_matches('\u{feff}').trim_start()) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it exists, and is not {}: give another name, or remove it first",
            self.name
        )))
    }
}

/// Moves what `path` holds to the first free name of the form `NAME.~1~`, and returns that name.
///
/// An empty file with the same mode takes its place. If `path` is a link, its target is moved.
pub fn keep_old(path: &Path) -> io::Result<Option<PathBuf>> {
    if !has_content(path) {
        return Ok(None);
    }
    let path = if path.is_symlink() { resolve(path)? } else { path.to_owned() };
    for number in 1u64.. {
        let mut kept = path.clone().into_os_string();
        kept.push(format!(".~{number}~"));
        match File::create_new(&kept) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => continue,
            reserved => drop(reserved?),
        }
        fs::rename(&path, &kept)?;
        File::create(&path)?.set_permissions(fs::metadata(&kept)?.permissions())?;
        return Ok(Some(kept.into()));
    }
    unreachable!("no folder has that many files")
}

/// This process's standard output or error, if `path` is `-` or names a file that one of them goes to.
///
/// Opening such a file again would wipe it, and the two writers would then overwrite each other.
pub fn own_stream(path: &Path) -> Option<File> {
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    if path == Path::new("-") {
        return stdout.ok().map(File::from);
    }
    let identity = |file: Metadata| (file.dev(), file.ino());
    let wanted = path.metadata().ok().filter(Metadata::is_file).map(identity)?;
    let streams = [stdout, io::stderr().as_fd().try_clone_to_owned()].into_iter().flatten();
    streams.map(File::from).find(|stream| stream.metadata().is_ok_and(|it| identity(it) == wanted))
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && own_stream(path).is_none()
}
