//! A worker's own folder, for its blobs and its tasks' scratch folders.
//!
//! It is made when first needed, and again if it has been deleted. Only its user can enter it. It goes with the worker: if the
//! process is killed, a shell that sleeps on a pipe from it removes the folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::files::remove_tree;

/// The second try is for what commands write while the [watchdog](super::watchdog) ends them.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
read -r _
rm -rf -- "$1"
sleep 0.3
chmod -R u+rwx -- "$1" && rm -rf -- "$1"
"#;

#[derive(Debug)]
pub(super) struct Home {
    /// The folder that it is in, if not the temporary one.
    parent: Option<PathBuf>,
    made: Mutex<Option<Made>>,
    /// What has gone wrong with it, for the worker to report.
    trouble: Mutex<Option<String>>,
}

#[derive(Debug)]
struct Made {
    path: PathBuf,
    /// `systemd-tmpfiles` leaves a folder alone while it is locked, however old its files are.
    _lock: File,
    remover: Child,
}

impl Home {
    pub(super) fn new(parent: Option<PathBuf>) -> Self {
        Self { parent, made: Mutex::new(None), trouble: Mutex::new(None) }
    }

    /// The path of one of its subfolders, which is made if need be. This blocks.
    pub(super) fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let mut made = self.lock();
        if let Some(Made { path, mut remover, .. }) = made.take_if(|made| !made.path.exists()) {
            self.note_trouble(format!(
                "its cache folder {} had been deleted, and is made again",
                path.display()
            ));
            let _ = remover.kill().and_then(|()| remover.wait());
        }
        let made = match &mut *made {
            Some(made) => made,
            none => none.insert(self.make()?),
        };
        let folder = made.path.join(name);
        match fs::create_dir(&folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(folder),
        }
    }

    pub(super) fn note_trouble(&self, cause: String) {
        *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
    }

    #[inline]
    pub(super) fn take_trouble(&self) -> Option<String> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Where it is, for an error.
    pub(super) fn parent(&self) -> PathBuf {
        self.parent.clone().unwrap_or_else(tempfile::env::temp_dir)
    }

    /// Removes it, and all that is in it. This blocks.
    pub(super) fn remove(&self) {
        if let Some(Made { path, mut remover, .. }) = self.lock().take()
            && remove_tree(&path).is_ok()
        {
            let _ = remover.kill().and_then(|()| remover.wait());
        }
    }

    fn make(&self) -> io::Result<Made> {
        fs::create_dir_all(self.parent())?;
        let folder = tempfile::Builder::new()
            .prefix("spadger-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(std::path::absolute(self.parent())?)?;
        let lock = File::open(folder.path())?;
        // Not every file system has locks.
        let _ = lock.try_lock_shared();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "spadger-cleanup"]).arg(folder.path());
        shell.current_dir("/").process_group(0);
        let remover =
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Made { path: folder.keep(), _lock: lock, remover })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Made>> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
