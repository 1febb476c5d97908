//! A result that is being written, in a hidden folder beside where it is to go.
//!
//! The folder has a lock. So a later run can tell one that a killed run has left from one that is in use.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use spadger_os::files;
use tempfile::TempDir;

/// A folder's name is this, and so many random characters.
const PREFIX: &str = ".spadger-";
const RANDOM: usize = 6;
/// All that it holds.
const LOCK: &str = "lock";
const RESULT: &str = "result";
/// How long a folder with no result yet may be waiting for its lock.
const LOCKED_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct DraftFile {
    /// It is closed first, since NFS cannot remove a file that is open.
    _lock: File,
    folder: TempDir,
}

impl DraftFile {
    pub(super) fn beside(target: &Path) -> io::Result<Self> {
        let parent = folder_of(target);
        fs::create_dir_all(&parent)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).rand_bytes(RANDOM).permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir_in(parent)?;
        let lock = File::create(folder.path().join(LOCK))?;
        // Where there are no locks, no run takes the folder for abandoned either.
        let _ = lock.lock();
        Ok(Self { _lock: lock, folder })
    }

    /// Where the file or the folder is to be written.
    pub(super) fn path(&self) -> PathBuf {
        self.folder.path().join(RESULT)
    }

    pub(super) fn publish(self, target: &Path) -> io::Result<()> {
        merge(&self.path(), target)
    }
}

pub(super) fn folder_of(target: &Path) -> PathBuf {
    Path::new(".").join(target.parent().unwrap_or(target))
}

/// Removes the drafts that killed runs have left in `folder`.
pub(super) fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.as_bytes().strip_prefix(PREFIX.as_bytes()).is_some_and(|rest| rest.len() == RANDOM)
            && is_abandoned(&entry).unwrap_or(false)
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(folder: &fs::DirEntry) -> io::Result<bool> {
    let (path, metadata) = (folder.path(), folder.metadata()?);
    let is_ours = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.file_name() == LOCK || entry.file_name() == RESULT)
    };
    let is_old = metadata.modified()?.elapsed().is_ok_and(|age| age > LOCKED_WITHIN);
    Ok(metadata.is_dir()
        && fs::read_dir(&path)?.all(is_ours)
        && (is_old || path.join(RESULT).exists())
        && File::create(path.join(LOCK))?.try_lock().is_ok())
}

/// Moves `draft` to `target`, or to where that links. If both are folders, what is in the second and
/// not in the first stays.
fn merge(draft: &Path, target: &Path) -> io::Result<()> {
    let target = &if target.is_symlink() { files::resolve(target)? } else { target.into() };
    match target.metadata() {
        Ok(old) if old.is_dir() && draft.is_dir() => return merge_contents(draft, target),
        Ok(old) if old.is_file() && draft.is_file() => take_owner_and_mode(draft, &old)?,
        Ok(old) if !old.is_file() && !old.is_dir() => {
            return Err(io::Error::other("it is neither a file nor a folder"));
        }
        _ => {}
    }
    match fs::rename(draft, target) {
        Err(cause) if cause.kind() == ErrorKind::CrossesDevices && draft.is_dir() => {
            fs::create_dir_all(target)?;
            merge_contents(draft, target)
        }
        Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
            let copy = DraftFile::beside(target)?;
            fs::copy(draft, copy.path())?;
            fs::rename(copy.path(), target)
        }
        moved => moved,
    }
}

fn merge_contents(draft: &Path, target: &Path) -> io::Result<()> {
    let entries = fs::read_dir(draft)?.collect::<io::Result<Vec<_>>>()?;
    entries.iter().try_for_each(|entry| merge(&entry.path(), &target.join(entry.file_name())))
}

/// Makes `draft` like the file that it replaces, except in whether it can be run.
fn take_owner_and_mode(draft: &Path, old: &Metadata) -> io::Result<()> {
    let mode = old.mode() & 0o777;
    let mode = match (draft.metadata()?.mode() & 0o100 != 0, mode & 0o100 != 0) {
        (true, false) => mode | (mode & 0o444) >> 2,
        (false, true) => mode & !0o111,
        _ => mode,
    };
    fs::set_permissions(draft, Permissions::from_mode(mode))?;
    // Only root can give a file away, and others only to a group of their own.
    let _ = std::os::unix::fs::chown(draft, None, Some(old.gid()));
    let _ = std::os::unix::fs::chown(draft, Some(old.uid()), None);
    Ok(())
}
