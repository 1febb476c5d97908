//! Internal to Spadger: the messages between nodes, what they carry, and their one codec.

mod bounded;
mod cells;
mod census;
mod channel;
mod class;
mod class_charges;
pub mod codec;
mod counters;
mod data;
mod digest;
mod gang;
mod greeting;
mod health;
mod keeper;
pub mod limits;
mod message;
mod order;
mod payload;
mod placement;
mod profile;
mod prospect;
mod quota;
pub mod resource;
mod task;
pub mod task_io;
mod tenant;
mod value;

pub use cells::{Abilities, CellName, CellSummary, DirectoryEntry, ListedCell};
pub use census::{
    AccountEntry, Census, ClientEntry, Listing, Load, Occupancy, Occupant, Progress, Traffic,
    WorkerEntry,
};
pub use class::{AttemptTerms, Class, PlacementTerms, Policy, ProbeRatio};
pub use class_charges::ClassCharges;
pub use counters::{Endings, TenantEntry, Waits};
pub use data::{
    BlobId, BlobKind, BroughtHandler, Chunk, ChunkFault, ChunkRequest, Data, DataOwner,
    HandlerProtocol, NamedBlob, ProcessSetting,
};
pub use digest::Digest;
pub use gang::{Gang, Go, HoldNote, Seniority, Standing};
pub use greeting::{ClientProfile, Hello, Member, Role};
pub use health::{Slowness, Trouble, Verdict, WorkKind};
pub use keeper::{KeeperCall, KeeperEntry, KeeperId};
pub use message::{FromClient, FromWorker, Message, ToClient, ToScheduler, ToWorker};
pub use order::{Band, BandRank, ClientRank, Flow, JobPart, Order, Rank};
pub use payload::Payload;
pub use placement::{Bid, Grant, Lead, Probe, ProbeKind};
pub use profile::{Label, Needs, Profile, Runner};
pub use prospect::{Promise, Prospect};
pub use quota::{Amounts, Ballot, Holding, Lending, LoanRequest, Measure, Quota};
pub use resource::{Amount, Need, Resource, Supply};
pub use task::{Outcome, Status, Task, Work};
pub use tenant::{Claim, Priority, Purpose, Tenant};
pub use value::{ValueName, ValueOrder};
