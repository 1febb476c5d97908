//! The names of nodes, keys, attachments, tasks and pools.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One life of one node. It is random, so a restart at the same address is another node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl NodeId {
    /// What people call a client's work: ten hexadecimal digits, which tell apart the few thousand
    /// clients that a fleet can have at once.
    pub fn short(self) -> String {
        format!("{:010x}", self.0 >> 24)
    }
}

/// Names a submit-only key or a worker key. It is public: the start of a hash of the public key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyId(pub u64);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Whose work this is, as proved by a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TenantId(pub u64);

impl TenantId {
    /// Whoever holds the fleet's own key.
    pub const FLEET: Self = Self(0);
    /// Whoever holds a worker key. It owns no work, and no submit-only key has it: theirs are odd.
    pub const WORKERS: Self = Self(u64::MAX - 1);
}

/// One client's use of one scheduler: the unit of failover.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attachment {
    /// The only tenant that may name this attachment.
    pub tenant: TenantId,
    /// Random, so that clients which start together never collide.
    pub id: u64,
}

/// One attempt at a task, unique within its attachment.
///
/// Indices are reused so that every node's table stays a dense array.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    /// The row in the attachment's table. It is below twice the attachment's credit.
    pub index: u32,
    /// Tells the row's uses apart. It rises with each, and wraps.
    pub generation: u32,
}

/// What a reservation is for: a class of work or one job. A scheduler never reuses one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolId(pub u64);

// Traces and transcripts are full of ids, so these are short.

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node-{:x}", self.0)
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key-{:x}", self.0)
    }
}

impl fmt::Debug for TenantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// The low bits of the random id, which tell a fleet's attachments apart well enough for a reader.
impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{:x}", self.id & 0xff_ffff)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.generation {
            0 => write!(f, "#{}", self.index),
            generation => write!(f, "#{}.{generation}", self.index),
        }
    }
}

impl fmt::Debug for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
