//! Files that travel with tasks, as both ends handle them. All of this may block.
//!
//! Only folders, regular files and run bits travel. The sender follows links, and the receiver makes
//! none, so a name that passes [`relative_path`] cannot lead out of the folder that it is joined to.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use walkdir::WalkDir;

/// A folder or a regular file that is to be sent.
#[derive(Debug)]
pub struct FileEntry {
    /// Where it is here.
    pub path: PathBuf,
    /// What the receiver calls it.
    pub name: Bytes,
    /// The metadata of the file itself, and not of a link to it.
    pub metadata: Metadata,
}

/// What shows that a file has been written to, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    len: u64,
    modified: (i64, i64),
}

impl FileEntry {
    /// Whether it has its run bit.
    pub fn is_executable(&self) -> bool {
        self.metadata.mode() & 0o100 != 0
    }
}

impl Stamp {
    /// The stamp of a file as it was when `metadata` was read.
    pub fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { inode: metadata.ino(), len: metadata.len(), modified }
    }
}

/// `name` without its `.` parts, unless it is absolute or has a `..`. It may then be empty.
pub fn relative_path(name: &[u8]) -> Option<PathBuf> {
    let parts = Path::new(OsStr::from_bytes(name)).components();
    let parts = parts.filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// `root` and all that is within it, each folder before its contents. The receiver calls it `name`.
pub fn walk(
    root: PathBuf,
    name: PathBuf,
) -> impl Iterator<Item = Result<FileEntry, String>> + Send {
    WalkDir::new(&root).follow_links(true).sort_by_file_name().into_iter().map(move |entry| {
        let name_of = |path: &Path| match path.strip_prefix(&root) {
            Ok(within) if within != Path::new("") => name.join(within),
            _ => name.clone(),
        };
        let explain = |error: walkdir::Error| {
            let name = name_of(error.path().unwrap_or(&root));
            let cause =
                error.io_error().map_or("its links form a loop".into(), ToString::to_string);
            format!("{}: {cause}", name.display())
        };
        let entry = entry.map_err(explain)?;
        let metadata = entry.metadata().map_err(explain)?;
        let name = name_of(entry.path());
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(format!("{}: it is neither a file nor a folder", name.display()));
        }
        let name = Bytes::copy_from_slice(name.as_os_str().as_bytes());
        Ok(FileEntry { path: entry.into_path(), name, metadata })
    })
}

/// The one spelling of the place that writing to `path` would reach: absolute, and with no links.
/// The file and its folders need not exist.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    let mut missing = Vec::new();
    loop {
        let cause = match path.canonicalize() {
            Ok(mut real) => {
                real.extend(missing.iter().rev());
                return Ok(real);
            }
            Err(cause) => cause,
        };
        let Some(name) = path.file_name().filter(|_| cause.kind() == ErrorKind::NotFound) else {
            return Err(cause);
        };
        let (name, link) = (name.to_owned(), fs::read_link(&path));
        path.pop();
        match link {
            Ok(target) => path.push(target),
            Err(_) => missing.push(name),
        }
    }
}

/// Makes the folders above `path`, and removes any file that is there.
pub fn make_way(path: &Path) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Writes a new file at `path`, in place of any that is there.
pub fn create(path: &Path, executable: bool, mut content: impl Read) -> io::Result<()> {
    make_way(path)?;
    let mode = if executable { 0o777 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    io::copy(&mut content, &mut file)?;
    // A child that another thread is starting has a copy of the descriptor until its `exec`, and the
    // file cannot be run while it does. The lock lasts exactly as long as any copy.
    if executable && file.lock().is_ok() {
        drop(file);
        File::open(path)?.lock_shared()?;
    }
    Ok(())
}

/// Whether a write has failed because the disk, or the user's share of it, is full.
pub fn is_out_of_space(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Removes a folder, also if a task has made parts of it read-only.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            allow_changes(folder)?;
            fs::remove_dir_all(folder)
        }
        removed => removed,
    }
}

fn allow_changes(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_its_folder() {
        for name in ["/etc/passwd", "..", "../x", "a/../../x", "a/..", "//x"] {
            assert_eq!(relative_path(name.as_bytes()), None, "{name}");
        }
        for (name, path) in [("./a//b/.", "a/b"), ("..a", "..a"), (".", "")] {
            assert_eq!(relative_path(name.as_bytes()), Some(path.into()));
        }
    }
}
