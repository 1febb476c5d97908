//! Data that travels beside tasks rather than in them.
//!
//! A *blob* is bytes of any size, named by their hash within one tenant. A class lists the blobs
//! that its tasks need. A worker that lacks one fetches it from their client, a [`Chunk`] at a time
//! and through the scheduler that granted them, and then keeps it for later tasks.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::TenantId;

use crate::bounded::at_most;
use crate::task_io::OwnEnvironment;
use crate::{ValueName, limits};

/// More than a blob or a variable takes, on the wire or in memory, beside its text.
const EACH: usize = 64;
const MOST_VARIABLES: usize = limits::DATA / EACH;

/// Names a blob by its content, unless it is a [value](BlobId::value).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobId {
    /// Its BLAKE3 hash.
    pub hash: [u8; 32],
    /// Its length in bytes.
    pub len: u64,
}

/// What a worker must have of a client's, before it can start the tasks of a class. A command with
/// data runs in a scratch folder, even if that is to be empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Data {
    /// Whose blobs these are. Schedulers and workers check it against the tasks' attachment.
    pub tenant: TenantId,
    /// The client that has them.
    pub owner: DataOwner,
    /// What each command finds in its scratch folder, or each call is given beside its input.
    #[serde(deserialize_with = "at_most::<{ limits::BLOBS }, _, _>")]
    pub blobs: Vec<NamedBlob>,
    /// A call's input, if that is not its payload.
    pub input: Option<BlobId>,
    /// What answers the calls, for [`Runner::BroughtHandler`](crate::Runner::BroughtHandler).
    pub handler: Option<BroughtHandler>,
    /// Blobs that the client no longer has, and that the worker need not keep.
    #[serde(deserialize_with = "at_most::<{ limits::DROPPED_BLOBS }, _, _>")]
    pub dropped: Vec<BlobId>,
    /// Whether a long answer may stay on its worker, as a [value](BlobId::value).
    #[serde(default)]
    pub keeps_answer: bool,
}

/// Tells a tenant's clients apart. It is random, and the same at every scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataOwner(pub NonZeroU32);

/// A blob, as a task knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamedBlob {
    /// For a command, a path within its scratch folder.
    pub name: Bytes,
    /// Its content.
    pub id: BlobId,
    /// What becomes of it in a scratch folder.
    pub kind: BlobKind,
}

/// What becomes of a blob in a scratch folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlobKind {
    /// A file that many tasks read. If it is large, they share one copy, which is read-only.
    Shared {
        /// Whether it has its run bit.
        executable: bool,
    },
    /// A file of the task's own, which it may change.
    Private {
        /// Whether it has its run bit.
        executable: bool,
    },
    /// Folders and small files, as a list of [`FilePiece`](crate::task_io::FilePiece). It has no name.
    Bundle,
}

/// A handler that a worker starts for one client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BroughtHandler {
    /// What errors call it.
    pub name: String,
    /// The shell command that starts one of its processes.
    pub command: Bytes,
    /// What those speak.
    pub protocol: HandlerProtocol,
    /// The files in its scratch folder. With none, it has no scratch folder.
    #[serde(deserialize_with = "at_most::<{ limits::BLOBS }, _, _>")]
    pub files: Vec<NamedBlob>,
    /// What its processes start in.
    pub setting: ProcessSetting,
}

/// What a job's processes start in. By default that is the worker's own folder and environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessSetting {
    /// Added to the worker's environment, in order.
    #[serde(deserialize_with = "at_most::<MOST_VARIABLES, _, _>")]
    pub variables: Vec<(Bytes, Bytes)>,
    /// Where they run, unless they have a scratch folder.
    pub folder: Option<Bytes>,
    /// Set if they have only those variables, and none of the worker's.
    pub own_environment: Option<OwnEnvironment>,
}

/// How a worker talks to a handler's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HandlerProtocol {
    /// A line each way, on its standard input and output.
    Lines,
    /// Frames, on descriptors 3 and 4.
    Frames,
}

/// Asks for one chunk of a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRequest {
    /// What the answer is to repeat. It is the sender's own, on each hop.
    pub number: u64,
    /// The blob.
    pub blob: BlobId,
    /// Which of its chunks, from 0.
    pub index: u32,
}

/// Answers a [`ChunkRequest`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The number of the request.
    pub number: u64,
    /// The bytes, or why they cannot be had.
    pub content: Result<Bytes, ChunkFault>,
}

/// Why a chunk cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChunkFault {
    /// Its client cannot read it, for this cause.
    Unreadable(String),
    /// It is of a value that its holder no longer has.
    Lacking,
    /// It is of a value that cannot be had there, or not now.
    OutOfReach,
}

impl Chunk {
    /// The bytes of its content, or of its cause.
    pub fn size(&self) -> usize {
        match &self.content {
            Ok(bytes) => bytes.len(),
            Err(ChunkFault::Unreadable(cause)) => cause.len(),
            Err(ChunkFault::Lacking | ChunkFault::OutOfReach) => 0,
        }
    }
}

impl BlobId {
    /// How many chunks it has. An empty blob has one.
    pub fn chunks(self) -> u32 {
        self.len.div_ceil(limits::CHUNK as u64).max(1) as u32
    }

    /// The bytes in one of its chunks.
    pub fn len_of(self, index: u32) -> u64 {
        let range = self.range_of(index);
        range.end - range.start
    }

    /// Where a chunk is in it. Past its end, that is empty.
    pub fn range_of(self, index: u32) -> Range<u64> {
        let start = u64::from(index) * limits::CHUNK as u64;
        start.min(self.len)..(start + limits::CHUNK as u64).min(self.len)
    }
}

impl Data {
    /// No data yet.
    pub fn of(tenant: TenantId, owner: DataOwner) -> Self {
        Self {
            tenant,
            owner,
            blobs: Vec::new(),
            input: None,
            handler: None,
            dropped: Vec::new(),
            keeps_answer: false,
        }
    }

    /// Every blob that it lists. One may come twice.
    pub fn ids(&self) -> impl Iterator<Item = BlobId> {
        self.named().map(|blob| blob.id).chain(self.input)
    }

    /// The ids that may be of values. A handler's own files cannot be.
    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut BlobId> {
        self.blobs.iter_mut().map(|blob| &mut blob.id).chain(&mut self.input)
    }

    /// The values that it lists. One may come twice.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = ValueName> {
        self.blobs.iter().map(|blob| blob.id).chain(self.input).filter_map(BlobId::value)
    }

    /// Checks it against the limits.
    pub fn check(&self) -> Result<(), String> {
        if let Some(BlobId { len, .. }) = self.ids().find(|id| id.len > limits::BLOB) {
            let most = limits::BLOB >> 30;
            return Err(format!("a file or value has {len} bytes, and the limit is {most} GiB"));
        }
        if self.named().count() > limits::BLOBS {
            return Err(format!("a task has over {} blobs or large files", limits::BLOBS));
        }
        if self.bytes() > limits::DATA {
            let most = limits::DATA >> 10;
            return Err(format!(
                "a task's list of blobs, with its handler's command and variables, is over {most} KiB"
            ));
        }
        Ok(())
    }

    /// The size of its list of blobs, with its handler's command.
    pub(crate) fn bytes(&self) -> usize {
        let handler = self.handler.as_ref().map_or(0, BroughtHandler::bytes);
        handler
            + EACH * self.dropped.len()
            + self.named().map(|blob| EACH + blob.name.len()).sum::<usize>()
    }

    fn named(&self) -> impl Iterator<Item = &NamedBlob> {
        self.handler.iter().flat_map(|handler| &handler.files).chain(&self.blobs)
    }
}

impl BroughtHandler {
    fn bytes(&self) -> usize {
        let ProcessSetting { variables, folder, .. } = &self.setting;
        let variables = variables.iter().map(|(name, value)| EACH + name.len() + value.len());
        let folder = folder.as_ref().map_or(0, Bytes::len);
        self.name.len() + self.command.len() + folder + variables.sum::<usize>()
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value() {
            Some(ValueName { holder, serial }) => write!(f, "value-{:x}-{serial:x}", holder.0),
            None => write!(f, "blob-{:02x}{:02x}", self.hash[0], self.hash[1]),
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Ok(bytes) => write!(f, "{} of {} bytes", self.number, bytes.len()),
            Err(ChunkFault::Unreadable(cause)) => write!(f, "{} failed: {cause}", self.number),
            Err(fault) => write!(f, "{} is {fault:?}", self.number),
        }
    }
}
