//! The blobs of a job or a task, with their names, and how files become those.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use spadger_os::files::{self, FileEntry};
use spadger_wire::task_io::{self, FilePiece};
use spadger_wire::{BlobKind, NamedBlob, limits};

use crate::{Blob, Error};

/// Bundles of one set of files that stay in memory. The rest go to a temporary file.
const BUNDLES_IN_MEMORY: usize = 2;
/// What a folder or a file counts towards a bundle, beside its name and its bytes.
const PIECE_OVERHEAD: usize = 64;

/// Files, folders and blobs for a task's scratch folder. Small files travel together.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub(crate) names: Vec<NamedBlob>,
    pub(crate) blobs: Vec<Blob>,
}

/// Whether a task may change the large files that it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// No: a worker's tasks share one copy.
    Shared,
    /// Yes: each task has a copy of its own.
    Private,
}

/// Gathers folders and small files, so that they take few blobs.
#[derive(Default)]
struct Bundler {
    pieces: Vec<FilePiece>,
    bytes: usize,
    bundles: usize,
    spill: Option<Arc<File>>,
}

impl Files {
    /// Reads these files and folders, each given by its path here and its path in a scratch folder.
    /// This blocks.
    pub fn open(
        roots: impl IntoIterator<Item = (impl Into<PathBuf>, impl Into<PathBuf>)>,
        access: Access,
    ) -> Result<Self, Error> {
        let roots = roots.into_iter().map(|(path, name)| (path.into(), name.into()));
        Self::read(Self::list(roots.collect())?, access, u64::MAX)
    }

    /// Lists all that is in these files and folders, each given by its path here and its name in a
    /// scratch folder. This blocks.
    #[doc(hidden)]
    pub fn list(roots: Vec<(PathBuf, PathBuf)>) -> Result<Vec<FileEntry>, Error> {
        let entries = roots.into_iter().flat_map(|(path, name)| files::walk(path, name));
        entries.collect::<Result<_, _>>().map_err(Error::Invalid)
    }

    /// Reads the files that were listed, unless they are over a worker's `cache_size`. This blocks.
    #[doc(hidden)]
    pub fn read(entries: Vec<FileEntry>, access: Access, cache_size: u64) -> Result<Self, Error> {
        Self::read_entries(entries, access, cache_size).map_err(Error::Invalid)
    }

    /// Adds a blob, under a name such as `model.bin`.
    pub fn attach(&mut self, name: impl Into<String>, blob: &Blob) {
        self.add(name.into().into(), BlobKind::Shared { executable: false }, blob.clone());
    }

    fn read_entries(
        entries: Vec<FileEntry>,
        access: Access,
        cache_size: u64,
    ) -> Result<Self, String> {
        check_sizes(&entries, cache_size)?;
        let (mut attached, mut bundler) = (Self::default(), Bundler::default());
        for entry in entries {
            if entry.metadata.is_dir() || entry.metadata.len() < limits::LARGE_FILE {
                bundler.add(entry)?;
                if bundler.bytes as u64 >= limits::LARGE_FILE {
                    bundler.finish(&mut attached)?;
                }
                continue;
            }
            let executable = entry.is_executable();
            let kind = match access {
                Access::Shared => BlobKind::Shared { executable },
                Access::Private => BlobKind::Private { executable },
            };
            let blob = Blob::open(&entry.path).map_err(|cause| cause.to_string())?;
            attached.add(entry.name, kind, blob);
            attached.check_count()?;
        }
        bundler.finish(&mut attached)?;
        Ok(attached)
    }

    fn add(&mut self, name: Bytes, kind: BlobKind, blob: Blob) {
        self.names.push(NamedBlob { name, id: blob.id, kind });
        self.blobs.push(blob);
    }

    /// Refuses a list that no task could carry, before the rest of its files are read.
    fn check_count(&self) -> Result<(), String> {
        if self.names.len() <= limits::BLOBS {
            return Ok(());
        }
        Err(format!("it has over {} large files or bundles of small ones", limits::BLOBS))
    }
}

/// Refuses files that no worker could take, before any is read.
fn check_sizes(entries: &[FileEntry], cache_size: u64) -> Result<(), String> {
    // Large files of one length may be equal, and a cache then has one copy.
    let (mut large, mut total) = (BTreeSet::new(), 0u64);
    for FileEntry { path, metadata, .. } in entries.iter().filter(|entry| entry.metadata.is_file())
    {
        let (path, len) = (path.display(), metadata.len());
        if len > limits::BLOB {
            return Err(format!("{path}: it is over the limit of {} GiB", limits::BLOB >> 30));
        }
        if len < limits::LARGE_FILE || large.insert(len) {
            total += len;
        }
        if total > cache_size {
            return Err(format!(
                "{path}: with it, the files are over the {} MiB of the largest --cache-size",
                cache_size >> 20
            ));
        }
    }
    Ok(())
}

impl Bundler {
    fn add(&mut self, entry: FileEntry) -> Result<(), String> {
        let path = entry.name.clone();
        self.bytes += PIECE_OVERHEAD + path.len();
        if entry.metadata.is_dir() {
            self.pieces.push(FilePiece::Folder { path });
            return Ok(());
        }
        let bytes =
            fs::read(&entry.path).map_err(|cause| format!("{}: {cause}", entry.path.display()))?;
        self.bytes += bytes.len();
        self.pieces.push(FilePiece::File {
            path,
            executable: entry.is_executable(),
            bytes: bytes.into(),
        });
        Ok(())
    }

    /// Makes a blob of what it has gathered, if anything.
    fn finish(&mut self, attached: &mut Files) -> Result<(), String> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let bundle = task_io::encode(&std::mem::take(&mut self.pieces)).into_bytes();
        self.bytes = 0;
        self.bundles += 1;
        let blob = if self.bundles <= BUNDLES_IN_MEMORY {
            Blob::new(bundle)
        } else {
            self.spill(&bundle).map_err(|cause| {
                format!("cannot write to {}: {cause}", tempfile::env::temp_dir().display())
            })?
        };
        attached.add(Bytes::new(), BlobKind::Bundle, blob);
        attached.check_count()
    }

    fn spill(&mut self, bundle: &[u8]) -> std::io::Result<Blob> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile()?)),
        };
        Blob::spill(bundle, file)
    }
}
