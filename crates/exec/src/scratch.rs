//! A scratch folder: a new one that has a task's files, and is removed however the task ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spadger_core::{Span, TenantId};
use spadger_os::clock;
use spadger_os::files::{self, relative_path, remove_tree};
use spadger_wire::task_io::{self, FilePiece};
use spadger_wire::{BlobKind, Status, limits};
use spadger_worker::Ending;

use crate::ending::unstarted;
use crate::home::{Area, Home};
use crate::linux::confinement::Confinement;
use crate::store::{CachedFiles, Placed, are_intact};
use crate::threads::with_files;

/// How long the store gets to remove blobs, when a folder needs their space.
const SPACE_FREED_WITHIN: Span = Span::secs(1);

/// Dropping it has the folder removed soon.
#[derive(Debug)]
pub(crate) struct Scratch {
    /// `None` once it is being removed.
    path: Option<PathBuf>,
    /// The files that are the cache's own.
    linked: Vec<Placed>,
}

/// What a worker's scratch folders are made from.
#[derive(Clone, Debug)]
pub(crate) struct Disk {
    pub(crate) home: Arc<Home>,
    pub(crate) cached: CachedFiles,
    pub(crate) confinement: Arc<Confinement>,
}

impl Scratch {
    /// A new folder with these files. The error is the ending of a task that cannot have it.
    pub(crate) async fn fill(
        disk: &Disk,
        tenant: TenantId,
        files: &[Placed],
    ) -> Result<Self, Ending> {
        let try_once = async || {
            let (home, files) = (Arc::clone(&disk.home), files.to_vec());
            let fill = move || {
                are_intact(files.iter().map(|placed| &placed.file))
                    .then(|| Self::fill_now(&home, tenant, files))
            };
            // Without its files, the task goes round again, and the worker fetches them anew.
            with_files(fill)
                .await
                .map_err(refusal)?
                .ok_or(Ending::silent(Status::Preempted, Span::ZERO))
        };
        let mut filled = try_once().await?;
        if filled.as_ref().is_err_and(files::is_out_of_space) && disk.cached.give_up_unused() {
            clock::sleep_until(clock::now() + SPACE_FREED_WITHIN).await;
            filled = try_once().await?;
        }
        filled.map_err(|cause| {
            let folder = disk.home.parent();
            let cause = format!("cannot make its scratch folder in {}: {cause}", folder.display());
            disk.home.note_trouble(cause.clone());
            refusal(cause)
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.path.as_deref().expect("only `remove` and `drop` take the path")
    }

    /// Fails if a file that other tasks share has been changed, by this task or by one of those.
    pub(crate) async fn check_shared_files(&self) -> Result<(), String> {
        if self.linked.is_empty() {
            return Ok(());
        }
        let linked = self.linked.clone();
        let altered = with_files(move || linked.into_iter().find(|its| !its.file.is_intact()));
        let Some(Placed { name, .. }) = altered.await? else { return Ok(()) };
        Err(format!(
            "{} was changed while it ran: tasks share a file of {} MiB or more, so copy it first",
            OsStr::from_bytes(&name).display(),
            limits::LARGE_FILE >> 20
        ))
    }

    /// Removes the folder, and waits until it is gone.
    pub(crate) async fn remove(mut self) {
        if let Some(path) = self.path.take() {
            remove_soon(path).await;
        }
    }

    fn fill_now(home: &Home, tenant: TenantId, files: Vec<Placed>) -> io::Result<Self> {
        let folder =
            tempfile::Builder::new().prefix("").tempdir_in(home.folder(tenant, Area::Tasks)?)?;
        let mut scratch = Self { path: Some(folder.keep()), linked: Vec::new() };
        for placed in files {
            let file = &placed.file;
            match placed.kind {
                BlobKind::Bundle if file.size() <= 4 * limits::LARGE_FILE => {
                    scratch.unpack(&fs::read(file.path())?)?;
                }
                BlobKind::Bundle => return Err(malformed()),
                BlobKind::Shared { executable }
                    if file.size() >= limits::LARGE_FILE
                        && file.link(&scratch.join(&placed.name)?, executable)? =>
                {
                    scratch.linked.push(placed);
                }
                BlobKind::Shared { executable } | BlobKind::Private { executable } => {
                    files::create(
                        &scratch.join(&placed.name)?,
                        executable,
                        File::open(file.path())?,
                    )?;
                }
            }
        }
        Ok(scratch)
    }

    fn unpack(&self, bundle: &[u8]) -> io::Result<()> {
        for piece in task_io::decode::<Vec<FilePiece>>(bundle).ok_or_else(malformed)? {
            match piece {
                FilePiece::Folder { path } => fs::create_dir_all(self.join(&path)?)?,
                FilePiece::File { path, executable, bytes } => {
                    files::create(&self.join(&path)?, executable, &bytes[..])?;
                }
                FilePiece::More(_) => return Err(malformed()),
            }
        }
        Ok(())
    }

    /// Where a name from the client is in this folder.
    pub(crate) fn join(&self, name: &[u8]) -> io::Result<PathBuf> {
        let outside =
            || io::Error::other(format!("{} is outside it", OsStr::from_bytes(name).display()));
        Ok(self.path().join(relative_path(name).ok_or_else(outside)?))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let Some(path) = self.path.take() else { return };
        match tokio::runtime::Handle::try_current() {
            Ok(event_loop) => drop(event_loop.spawn(remove_soon(path))),
            // With no event loop, this is a thread that may block.
            Err(_) => remove_now(&path),
        }
    }
}

async fn remove_soon(path: PathBuf) {
    // The threads have made the folder, so they are running.
    let _ = with_files(move || remove_now(&path)).await;
}

fn remove_now(path: &Path) {
    if let Err(cause) = remove_tree(path) {
        tracing::warn!("cannot remove the scratch folder {}: {cause}", path.display());
    }
}

fn malformed() -> io::Error {
    io::Error::other("a bundle of files is malformed")
}

fn refusal(error: String) -> Ending {
    unstarted(None, error)
}
