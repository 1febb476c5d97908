//! Internal to Spadger: ids, time, messages, framing, limits and the state-machine contract.

mod arena;

mod census;
mod class;
mod class_charges;
pub mod codec;
mod counters;
mod data;
pub mod frames;
mod greeting;
mod health;
mod ids;
pub mod limits;
mod machine;
mod message;
mod order;
mod payload;
mod peers;
mod profile;
pub mod resource;
mod source;
mod task;
pub mod task_io;
mod tenant;
mod text;
mod time;

pub use arena::Arena;

pub use census::{
    AccountEntry, Census, ClientEntry, Listing, Load, Occupancy, Occupant, Progress, Traffic,
    WorkerEntry,
};
pub use class::{Class, Policy, ProbeRatio};
pub use class_charges::ClassCharges;
pub use counters::{Endings, TenantEntry, Waits};
pub use data::{
    BlobId, BlobKind, BroughtHandler, Chunk, ChunkRequest, Data, DataOwner, HandlerProtocol,
    NamedBlob,
};
pub use greeting::{ClientProfile, Hello, Member, Role};
pub use health::{Trouble, Verdict};
pub use ids::{Attachment, KeyId, NodeId, PoolId, TaskId, TenantId};
pub use machine::{Action, Input, KeyChange, Machine, Outbox, PeerInfo, Violation};
pub use message::{
    Bid, FromClient, FromWorker, Grant, Lead, Message, Probe, ProbeKind, ToClient, ToScheduler,
    ToWorker,
};
pub use order::{Band, BandRank, ClientRank, Flow, JobPart, Order, Rank};
pub use payload::Payload;
pub use peers::{Peer, PeerMap};
pub use profile::{Label, Needs, Profile, Runner};
pub use resource::{Amount, Need, Resource, Supply};
pub use source::{Source, Spec, Terms, Trail};
pub use task::{Outcome, Status, Task, Work};
pub use tenant::{Claim, Priority, Purpose, Tenant};
pub use text::{excerpt, is_printable, printable};
pub use time::{Span, Time, earliest};

/// The generator behind every random choice. A seed gives the same stream on every platform.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// The generator for `seed`. Each `stream` is independent of the others.
pub fn seeded(seed: u64, stream: u64) -> Rng {
    use rand::{RngExt, SeedableRng};
    Rng::seed_from_u64(Rng::seed_from_u64(seed).random::<u64>().wrapping_add(stream))
}
