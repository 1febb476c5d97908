//! The thread that writes blobs, checks them against their hashes, and removes them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, SystemTime};

use spadger_os::files::{Stamp, is_out_of_space};
use spadger_os::give_way;
use spadger_wire::Digest;
use spadger_worker::StoreEvent;

use super::CachedFile;
use super::cached::{FileId, News, StoreReporter, StoreRequest};
use crate::home::{Area, Home};

/// A whole blob is dated back by this, so that any write shows, however coarse the clock.
const BACKDATED_BY: Duration = Duration::from_secs(10);

struct BlobWriter {
    home: Arc<Home>,
    /// The files that are being written, by serial.
    partial: BTreeMap<u64, Partial>,
    reporter: StoreReporter,
    /// For whole files to send their removal to. It is weak, so that the thread can end.
    requests: Weak<mpsc::Sender<StoreRequest>>,
}

/// It is opened for each chunk, so that it holds no descriptor while its client is away.
struct Partial {
    path: PathBuf,
    digest: Digest,
}

/// The thread ends once the sender has been dropped.
pub(super) fn start(
    home: Arc<Home>,
    reporter: StoreReporter,
) -> io::Result<Arc<mpsc::Sender<StoreRequest>>> {
    let (sender, requests) = mpsc::channel();
    let sender = Arc::new(sender);
    let mut writer =
        BlobWriter { home, partial: BTreeMap::new(), reporter, requests: Arc::downgrade(&sender) };
    let serve = move || {
        give_way();
        requests.into_iter().for_each(|request| writer.serve(request));
    };
    std::thread::Builder::new().name("blobs".into()).spawn(serve)?;
    Ok(sender)
}

impl BlobWriter {
    fn serve(&mut self, request: StoreRequest) {
        match request {
            StoreRequest::Append { file, is_first, chunk } => {
                // The chunks that follow a failure are dropped.
                if is_first || self.partial.contains_key(&file.serial) {
                    let news = self.append(file, is_first, &chunk);
                    let news = news.unwrap_or_else(|cause| self.give_up(file, &cause));
                    self.reporter.tell(file, news);
                }
            }
            StoreRequest::Abandon(serial) => self.abandon(serial),
            StoreRequest::Remove(path) => drop(fs::remove_file(path)),
        }
    }

    fn append(&mut self, id: FileId, is_first: bool, chunk: &[u8]) -> io::Result<News> {
        let expected = id.key.id;
        if is_first {
            let path = self.home.folder(id.key.tenant, Area::Blobs)?.join(id.serial.to_string());
            self.partial
                .insert(id.serial, Partial { path: path.clone(), digest: Digest::default() });
            reserve(&File::create_new(path)?, expected.len)?;
        }
        let Partial { path, digest } = self.partial.get_mut(&id.serial).expect("it has begun");
        let file = File::options().write(true).open(&path)?;
        file.write_all_at(chunk, digest.bytes_so_far())?;
        digest.update(chunk);
        if digest.bytes_so_far() < expected.len {
            return Ok(News::Event(StoreEvent::Stored));
        }

        if digest.id() != expected {
            self.abandon(id.serial);

            return Ok(News::Event(StoreEvent::Mismatch));
        }
        file.set_modified(SystemTime::now() - BACKDATED_BY)?;
        file.set_permissions(PermissionsExt::from_mode(0o444))?;
        let stamp = Stamp::of(&file.metadata()?);
        let path = path.clone();
        self.partial.remove(&id.serial);
        Ok(News::Whole(CachedFile::new(
            id,
            path,
            stamp,
            self.reporter.clone(),
            self.requests.clone(),
        )))
    }

    fn give_up(&mut self, file: FileId, cause: &io::Error) -> News {
        self.abandon(file.serial);
        let (bytes, folder) = (file.key.id.len, self.home.parent());
        let what = format!("the worker cannot keep {bytes} bytes in {}: {cause}", folder.display());
        News::Event(if is_out_of_space(cause) {
            StoreEvent::NoSpace(what)
        } else {
            StoreEvent::Failed(what)
        })
    }

    fn abandon(&mut self, serial: u64) {
        if let Some(partial) = self.partial.remove(&serial) {
            let _ = fs::remove_file(partial.path);
        }
    }
}

/// Finds out before a blob is fetched whether the disk can hold it, if the file system can tell.
#[cfg(target_os = "linux")]
fn reserve(file: &File, len: u64) -> io::Result<()> {
    use rustix::io::Errno;
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len) {
        Err(cause @ (Errno::NOSPC | Errno::DQUOT)) => Err(cause.into()),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(_file: &File, _len: u64) -> io::Result<()> {
    Ok(())
}
