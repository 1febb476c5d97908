//! What an agent and its fleet say to each other, over the ssh connection.
//!
//! First come lines that begin with [`MARK`], from the script and then from the agent. After the agent's
//! greeting, each message is a length and that many bytes.

use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::folder::Folder;

/// What tells those lines from a login script's.
pub(crate) const MARK: &str = "spadger-host ";
/// What follows `ready` in the agent's greeting.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Messages that may wait to be written. They are mostly packets, whose latency a longer queue would raise.
pub(crate) const QUEUED: usize = 64;
/// How often a quiet end writes something. TCP notices a peer that has gone only by writing to it.
const BEAT_EVERY: Duration = Duration::from_secs(2);
const MOST_BYTES: u32 = 4 << 20;

/// To an agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Start the worker, and answer `Working`.
    Work(WorkOrder),
    /// The worker's schedulers, from now on. If they `are_local` to the fleet's machine, they pause
    /// when that does, and end when the connection does.
    Dial { schedulers: Vec<SocketAddr>, through_ssh: bool, are_local: bool },
    /// Run a scheduler with this fleet key, in place of any other, and answer `Listening`.
    Schedule { key: String, ip: IpAddr, first_port: u16, seeds: Vec<String> },
    /// Run none.
    Unschedule,
    /// Finish the work, and exit.
    Drain,
    /// From this scheduler, for the worker.
    Packet(SocketAddr, Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WorkOrder {
    /// A worker key.
    pub(crate) key: String,
    pub(crate) name: String,
    pub(crate) slots: u32,
    /// What it runs, as flags of `spadger worker`.
    pub(crate) flags: Vec<OsString>,
    pub(crate) hidden: Vec<OsString>,
    pub(crate) offload: bool,
    /// The user's current folder.
    pub(crate) folder: Option<Folder>,
}

/// From an agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// It says this first.
    Arrived { cores: u32, route: Option<Route> },
    /// Its tasks start in `own_folder`, unless they start in the user's.
    Working { own_folder: Option<String> },
    /// The worker has reached a scheduler for the first time.
    Joined,
    /// Where its scheduler is, unless that could not start.
    Listening(Option<SocketAddr>),
    /// From the worker, for this scheduler.
    Packet(SocketAddr, Bytes),
}

/// The two ends of the ssh connection, as the host sees them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) client: IpAddr,
    pub(crate) server: IpAddr,
}

/// The next message, or `None` for a beat.
pub(crate) async fn read<T: DeserializeOwned>(
    input: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<T>> {
    let garbled = || io::Error::new(io::ErrorKind::InvalidData, "the connection is garbled");
    match input.read_u32().await? {
        0 => Ok(None),
        length @ ..=MOST_BYTES => {
            let mut bytes = vec![0; length as usize];
            input.read_exact(&mut bytes).await?;
            postcard::from_bytes(&bytes).map(Some).map_err(|_| garbled())
        }
        _ => Err(garbled()),
    }
}

/// Writes the messages of `queue`, and beats between them, until that ends or writing fails.
pub(crate) async fn write_all<T: Serialize>(
    output: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<T>,
) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, output);
    loop {
        let bytes = match timeout(BEAT_EVERY, queue.recv()).await {
            Ok(Some(message)) => postcard::to_stdvec(&message).map_err(io::Error::other)?,
            Ok(None) => return Ok(()),
            Err(_) => Vec::new(),
        };
        output.write_u32(bytes.len() as u32).await?;
        output.write_all(&bytes).await?;
        if queue.is_empty() {
            output.flush().await?;
        }
    }
}
