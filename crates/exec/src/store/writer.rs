//! The thread that writes blobs, checks them against their hashes, reads them and removes them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak, mpsc};

use spadger_os::files::{Stamp, is_out_of_space};
use spadger_os::give_way;
use spadger_wire::Digest;
use spadger_worker::StoreEvent;

use super::CachedFile;
use super::cached::{FileId, News, StoreReporter, StoreRequest, seal};
use super::shelf::file_name;
use crate::home::{Area, Home};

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
    written: u64,
    /// A value has no hash to be checked against.
    digest: Option<Digest>,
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
            StoreRequest::LookNearby(file) => {
                let news = self.link_nearby(file).unwrap_or(News::Event(StoreEvent::NotFound));
                self.reporter.tell(file, news);
            }
            StoreRequest::Read { file, whole, index, number } => {
                self.reporter.tell(file, News::Event(StoreEvent::Read(number, whole.chunk(index))));
            }
            StoreRequest::Abandon(serial) => self.abandon(serial),
            StoreRequest::Remove(path) => drop(fs::remove_file(path)),
        }
    }

    fn append(&mut self, id: FileId, is_first: bool, chunk: &[u8]) -> io::Result<News> {
        let expected = id.key.id;
        if is_first {
            let (path, digest) =
                (self.path_for(id)?, expected.value().is_none().then(Digest::default));
            self.partial.insert(id.serial, Partial { path: path.clone(), written: 0, digest });
            reserve(&File::create_new(path)?, expected.len)?;
        }
        let Partial { path, written, digest } =
            self.partial.get_mut(&id.serial).expect("it has begun");
        File::options().write(true).open(&path)?.write_all_at(chunk, *written)?;
        *written += chunk.len() as u64;
        digest.iter_mut().for_each(|digest| digest.update(chunk));
        if *written < expected.len {
            return Ok(News::Event(StoreEvent::Stored));
        }

        if digest.as_ref().is_some_and(|digest| digest.id() != expected) {
            self.abandon(id.serial);
            return Ok(News::Event(StoreEvent::Mismatch));
        }
        let (stamp, path) = (seal(path, expected.len)?, path.clone());
        self.partial.remove(&id.serial);
        Ok(News::Whole(self.whole(id, path, stamp), StoreEvent::Stored))
    }

    /// Gives another worker's file a name here too, so that the two share its memory.
    fn link_nearby(&self, id: FileId) -> Option<News> {
        let (path, name) = (self.path_for(id).ok()?, file_name(id.key.id));
        let mut folders = self.home.folders_nearby(id.key.tenant, Area::Blobs);
        folders.find(|folder| fs::hard_link(folder.join(&name), &path).is_ok())?;
        let Some(metadata) = path.symlink_metadata().ok().filter(|it| it.len() == id.key.id.len)
        else {
            let _ = fs::remove_file(&path);
            return None;
        };
        Some(News::Whole(self.whole(id, path, Stamp::of(&metadata)), StoreEvent::Found))
    }

    fn path_for(&self, id: FileId) -> io::Result<PathBuf> {
        Ok(self.home.folder(id.key.tenant, Area::Blobs)?.join(id.serial.to_string()))
    }

    fn whole(&self, id: FileId, path: PathBuf, stamp: Stamp) -> CachedFile {
        CachedFile::new(id, path, stamp, self.reporter.clone(), self.requests.clone())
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
fn reserve(file: &File, len: u64) -> io::Result<()> {
    use rustix::io::Errno;
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len) {
        Err(cause @ (Errno::NOSPC | Errno::DQUOT)) => Err(cause.into()),
        _ => Ok(()),
    }
}
