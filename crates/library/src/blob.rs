//! Values that are sent to each worker once, however many tasks need them.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use spadger_client::stand_in_for;
use spadger_os::files::Stamp;
use spadger_wire::{BlobId, Digest, limits};

use crate::lease::Lease;
use crate::{Error, Output, Value};

/// The longest output that is copied to memory to be shared.
const MOST_COPIED: u64 = 32 << 20;

/// A value or a file of up to 64 GiB that tasks can share. Clones are cheap.
///
/// [Attach](crate::Job::attach) it to a job or a task, or make it a handler's whole input with `into`.
/// A worker fetches it when a task first needs it, and keeps it for later tasks and later clients of
/// the same tenant.
///
/// ```
/// use spadger::{Blob, Blobs, Bytes, Fleet, Job, Worker};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), spadger::Error> {
/// let worker = Worker::builder().blocking_handler_with_blobs("count", |input: Bytes, blobs: Blobs| {
///     let text = blobs.get("text").ok_or("there is no text")?;
///     Ok::<_, &str>(text.iter().filter(|byte| input.contains(byte)).count().to_string())
/// });
/// let client = Fleet::local([worker]).await?.connect().await?;
///
/// let text = Blob::new("banana".repeat(1_000_000));
/// let job = Job::handler("count").attach("text", &text);
/// assert_eq!(client.run(job, "a").await?.into_result()?, "3000000");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Blob {
    pub(crate) id: BlobId,
    content: Arc<BlobContent>,
    #[allow(dead_code, reason = "dropping it is its use")]
    lease: Option<Arc<Lease>>,
}

/// The blobs that were attached to a call.
#[derive(Clone, Debug, Default)]
pub struct Blobs(pub(crate) spadger_exec::CallBlobs);

enum BlobContent {
    Memory(Bytes),
    /// A file, which is opened for each chunk so that the blob holds no descriptor.
    Named {
        path: PathBuf,
        stamp: Stamp,
    },
    /// Part of a temporary file.
    Spilled {
        file: Arc<File>,
        start: u64,
    },
    /// A value, which the client's state machine finds by its stand-in.
    Kept(#[allow(dead_code, reason = "it is freed once this is dropped")] Value),
    /// A value that has been fetched.
    Fetched(Output),
}

impl Blob {
    /// Shares a value in memory, which is not copied. This blocks while it hashes the value.
    pub fn new(value: impl Into<Bytes>) -> Self {
        let bytes = value.into();
        Self { id: id_of(&bytes), content: Arc::new(BlobContent::Memory(bytes)), lease: None }
    }

    /// Shares a file. This blocks while it reads the file through, to hash it.
    ///
    /// The file is read again for each worker that needs it. If it has changed by then, the tasks
    /// that were waiting for it fail.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::read_through(path).map_err(|cause| {
            Error::Io(io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
        })
    }

    /// The same blob, which workers need not keep once it and its clones are dropped. They hear of
    /// that with this process's next tasks that have blobs.
    #[must_use]
    pub fn temporary(self) -> Self {
        Self { lease: Some(Arc::new(Lease::new(self.id))), ..self }
    }

    /// The BLAKE3 hash of its content.
    pub fn hash(&self) -> [u8; 32] {
        self.id.hash
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.id.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Shares `bytes` from the end of a temporary file, and not from memory.
    pub(crate) fn spill(bytes: &[u8], file: &Arc<File>) -> io::Result<Self> {
        let start = file.metadata()?.len();
        file.write_all_at(bytes, start)?;
        let content = BlobContent::Spilled { file: Arc::clone(file), start };
        Ok(Self { id: id_of(bytes), content: Arc::new(content), lease: None })
    }

    /// Shares a task's output, from a temporary file if it is large. This blocks.
    pub(crate) fn of_output(output: &Output) -> io::Result<Self> {
        if output.len() <= MOST_COPIED {
            return output.to_bytes().map(Self::new);
        }
        let (mut file, mut digest) = (tempfile::tempfile()?, Digest::default());
        io::copy(&mut output.reader(), &mut file)?;
        io::copy(&mut output.reader(), &mut digest)?;
        let content = BlobContent::Spilled { file: Arc::new(file), start: 0 };
        Ok(Self { id: digest.id(), content: Arc::new(content), lease: None })
    }

    pub(crate) fn of_value(value: &Value) -> Self {
        let content = Arc::new(BlobContent::Kept(value.clone()));
        Self { id: stand_in_for(value.tag(), value.size()), content, lease: None }
    }

    /// The answer of the task with this tag, which was kept and has since been fetched.
    pub(crate) fn of_fetched(tag: u64, answer: Output) -> Self {
        let id = stand_in_for(tag, answer.len());
        Self { id, content: Arc::new(BlobContent::Fetched(answer)), lease: None }
    }

    pub(crate) fn is_kept(&self) -> bool {
        matches!(*self.content, BlobContent::Kept(_))
    }

    /// What it shares with its clones, and with no other blob that is alive.
    pub(crate) fn source(&self) -> usize {
        Arc::as_ptr(&self.content).addr()
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(*self.content, BlobContent::Memory(_))
    }

    /// One of its chunks. This blocks, unless it [is in memory](Blob::is_in_memory).
    pub(crate) fn chunk(&self, index: u32) -> Result<Bytes, String> {
        let range = self.id.range_of(index);
        let read = |file: &File, start: u64| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, start + range.start).map(|()| Bytes::from(bytes))
        };
        match &*self.content {
            BlobContent::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            BlobContent::Kept(_) => Err("its worker has it".into()),
            BlobContent::Fetched(output) => output
                .read(range.clone())
                .map_err(|cause| format!("cannot read a temporary file: {cause}")),
            BlobContent::Spilled { file, start } => {
                read(file, *start).map_err(|cause| format!("cannot read a temporary file: {cause}"))
            }
            BlobContent::Named { path, stamp } => {
                let read_unchanged = |file: File| {
                    let bytes = read(&file, 0);
                    check_unchanged(&file, *stamp).and(bytes)
                };
                let bytes = File::open(path).and_then(read_unchanged);
                bytes.map_err(|cause| format!("cannot send {}: {cause}", path.display()))
            }
        }
    }

    fn read_through(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for its writer.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > limits::BLOB {
            let most = limits::BLOB >> 30;
            return Err(io::Error::other(format!("it is over the limit of {most} GiB")));
        }
        let (file, stamp) = (File::open(path)?, Stamp::of(&metadata));
        let mut digest = Digest::default();
        io::copy(&mut BufReader::with_capacity(limits::CHUNK, &file), &mut digest)?;
        check_unchanged(&file, stamp)?;
        let content = BlobContent::Named { path: std::path::absolute(path)?, stamp };
        Ok(Self { id: digest.id(), content: Arc::new(content), lease: None })
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blob").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Blobs {
    /// The blob that was attached under `name`. All of a worker's calls share one copy of it.
    pub fn get(&self, name: &str) -> Option<Bytes> {
        self.0.get(name)
    }
}

fn id_of(bytes: &[u8]) -> BlobId {
    let mut digest = Digest::default();
    digest.update(bytes);
    digest.id()
}

fn check_unchanged(file: &File, stamp: Stamp) -> io::Result<()> {
    if Stamp::of(&file.metadata()?) == stamp {
        return Ok(());
    }
    Err(io::Error::other("it has changed since it was first read"))
}
