//! An answer that a Python process has left in a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use spadger_core::Span;
use spadger_wire::limits;
use spadger_worker::Ending;

use crate::store::Keeping;
use crate::threads::with_files;

/// It has no name left, unless the store has given it one.
pub(super) struct AnswerFile {
    file: Arc<File>,
    len: u64,
    /// How much of it has been read.
    offset: u64,
    /// Its call's ending, if it has been kept.
    pub(super) kept: Option<Ending>,
}

impl AnswerFile {
    /// Takes the file `name` out of `folder`, and keeps it if it may.
    pub(super) async fn take(
        folder: Option<Arc<File>>,
        name: Bytes,
        keeping: Option<&Keeping>,
        ran: Span,
    ) -> Result<Self, String> {
        let folder = folder.filter(|_| !name.contains(&b'/')).ok_or("it is not in its folder")?;
        let place = (Arc::clone(&folder), name.clone());
        let (file, len) = blocking(move || open(&place.0, &place.1)).await?;
        let kept = match keeping {
            Some(keeping) => keeping.adopt(Arc::clone(&folder), name.clone(), len, ran).await,
            None => None,
        };
        let _ = with_files(move || unlinkat(&folder, &name[..], AtFlags::empty())).await;
        Ok(Self { file: Arc::new(file), len, offset: 0, kept })
    }

    /// Its next chunk, unless all have been read.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let (file, start) = (Arc::clone(&self.file), self.offset);
        let mut bytes = vec![0; (self.len - start).min(limits::CHUNK as u64) as usize];
        self.offset += bytes.len() as u64;
        if bytes.is_empty() {
            return Ok(None);
        }
        blocking(move || file.read_exact_at(&mut bytes, start).map(|()| Some(bytes.into()))).await
    }
}

fn open(folder: &File, name: &[u8]) -> io::Result<(File, u64)> {
    // Opening a pipe would wait for its writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > limits::BLOB {
        return Err(io::Error::other(format!("it is no file of up to {} GiB", limits::BLOB >> 30)));
    }
    Ok((file, metadata.len()))
}

async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    with_files(job).await?.map_err(|cause| cause.to_string())
}
