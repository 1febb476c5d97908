//! A worker's own folder, for its blobs and its tasks' scratch folders.
//!
//! It is made when first needed, and again if it has been deleted. It goes with the worker: if the
//! process is killed, a shell that sleeps on a pipe from it removes the folder.
//!
//! ```text
//! /tmp/spadger-1000/     the root, which all of one user's workers share, and only that user can enter
//!     Xk3f9a/            one worker's home
//!         0/blobs/       an area of one tenant's
//! ```
//!
//! So hiding the root from a tenant's tasks also hides the homes of workers that start later.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::geteuid;
use spadger_core::TenantId;
use spadger_os::environment;
use spadger_os::files::remove_tree;

/// The second try is for what commands write while the [watchdog](crate::linux::watchdog) ends them.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
read -r _
rm -rf -- "$1"
sleep 0.3
chmod -R u+rwx -- "$1" && rm -rf -- "$1"
rmdir -- "${1%/*}"
"#;

#[derive(Debug)]
pub(crate) struct Home {
    /// The folder that it is in, if not the temporary one.
    parent: Option<PathBuf>,
    made: Mutex<Option<Made>>,
    /// What has gone wrong with it, for the worker to report.
    trouble: Mutex<Option<String>>,
}

/// One of a tenant's folders.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Area {
    Blobs,
    /// The parent of the scratch folders.
    Tasks,
    /// `TMPDIR`, for confined tasks.
    Temporary,
}

#[derive(Debug)]
struct Made {
    path: PathBuf,
    /// `systemd-tmpfiles` leaves a folder alone while it is locked, however old its files are.
    _lock: File,
    remover: Child,
}

impl Area {
    fn folder_in(self, home: &Path, tenant: TenantId) -> PathBuf {
        let name = match self {
            Self::Blobs => "blobs",
            Self::Tasks => "tasks",
            Self::Temporary => "tmp",
        };
        home.join(format!("{:x}/{name}", tenant.0))
    }
}

impl Home {
    pub(crate) fn new(parent: Option<PathBuf>) -> Self {
        Self { parent, made: Mutex::new(None), trouble: Mutex::new(None) }
    }

    /// The path of one of a tenant's folders, which is made if need be. This blocks.
    pub(crate) fn folder(&self, tenant: TenantId, area: Area) -> io::Result<PathBuf> {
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
        let folder = area.folder_in(&made.path, tenant);
        fs::create_dir_all(&folder).map(|()| folder)
    }

    /// That folder of each worker that shares the root, whether it is there or not. This blocks.
    pub(crate) fn folders_nearby(
        &self,
        tenant: TenantId,
        area: Area,
    ) -> impl Iterator<Item = PathBuf> {
        let homes = fs::read_dir(root_in(&self.parent())).into_iter().flatten().flatten();
        homes.map(move |home| area.folder_in(&home.path(), tenant))
    }

    /// A new file that outlasts the worker, and that no confined task can read. This blocks.
    pub(crate) fn lasting_file(&self, prefix: &str) -> io::Result<(File, PathBuf)> {
        self.make_in_root(|root| {
            let (file, path) = tempfile::Builder::new().prefix(prefix).tempfile_in(root)?.keep()?;
            Ok((file, path))
        })
    }

    /// Its root, and the root of the workers that were given no folder.
    pub(crate) fn roots(&self) -> [PathBuf; 2] {
        [root_in(&self.parent()), root_in(&tempfile::env::temp_dir())]
    }

    pub(crate) fn note_trouble(&self, cause: String) {
        *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
    }

    #[inline]
    pub(crate) fn take_trouble(&self) -> Option<String> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Where it is, for an error.
    pub(crate) fn parent(&self) -> PathBuf {
        self.parent.clone().unwrap_or_else(tempfile::env::temp_dir)
    }

    /// Removes it, and all that is in it. This blocks.
    pub(crate) fn remove(&self) {
        if let Some(Made { path, mut remover, .. }) = self.lock().take()
            && remove_tree(&path).is_ok()
        {
            let _ = remover.kill().and_then(|()| remover.wait());
            // This fails, as it should, while another worker uses the root.
            let _ = fs::remove_dir(root_in(&self.parent()));
        }
    }

    /// Has `make` create something in the root, and returns that with its path.
    fn make_in_root<T>(
        &self,
        make: impl Fn(&Path) -> io::Result<(T, PathBuf)>,
    ) -> io::Result<(T, PathBuf)> {
        fs::create_dir_all(self.parent())?;
        let root = std::path::absolute(root_in(&self.parent()))?;
        let try_once = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
            make(&root)
        };
        // Another worker removes the root as it leaves, if that is empty.
        let (made, path) = try_once().or_else(|_| try_once())?;
        let (root_is, own) = (root.symlink_metadata()?, path.symlink_metadata()?);
        if !root_is.is_dir() || root_is.uid() != own.uid() {
            let _ = fs::remove_dir(&path).or_else(|_| fs::remove_file(&path));
            let cause = format!("{} is a link, or another user's", root.display());
            return Err(io::Error::other(cause));
        }
        Ok((made, path))
    }

    fn make(&self) -> io::Result<Made> {
        let (folder, _) = self.make_in_root(|root| {
            let private = PermissionsExt::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("").permissions(private).tempdir_in(root)?;
            let path = folder.path().to_owned();
            Ok((folder, path))
        })?;
        let lock = File::open(folder.path())?;
        // Not every file system has locks.
        let _ = lock.try_lock_shared();
        let mut shell = environment::shell();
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

/// A folder for this process's own files. It goes as a worker's does, however the process ends.
#[derive(Debug)]
pub struct OwnFolder(Home);

impl OwnFolder {
    /// Its path. The first call makes it. This blocks.
    pub fn path(&self) -> io::Result<PathBuf> {
        self.0.folder(TenantId::FLEET, Area::Temporary)
    }
}

impl Default for OwnFolder {
    fn default() -> Self {
        Self(Home::new(None))
    }
}

impl Drop for OwnFolder {
    fn drop(&mut self) {
        self.0.remove();
    }
}

fn root_in(parent: &Path) -> PathBuf {
    parent.join(format!("spadger-{}", geteuid().as_raw()))
}
