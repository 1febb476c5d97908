//! Internal to Spadger: the keeper, which stores submitted jobs and runs them.
//!
//! ```text
//! Caller ──▶ scheduler ──▶ Desk ──calls──▶ Keeper ──orders──▶ Account ──▶ schedulers ──▶ workers
//!                                            │    ◀──batches──
//!                                          Store
//! ```
//!
//! The [`Keeper`] works in turns. Each is one transaction of its [`Store`], and nothing that a turn
//! decides is acted on before that has been synced. It has an [`Account`] for each key that has work:
//! a client, which sends nothing to the fleet until the store knows of it. So whenever the keeper dies,
//! the store names every task that a worker may have.
//!
//! The keeper reads no clock and opens no socket, and the [`Desk`], the [`Caller`] and the accounts are
//! machines without IO. A [`Service`] runs them on real threads, and the fault simulation in virtual time.

mod account;
mod caller;
pub mod calls;
mod connection;
mod desk;
mod feed;
mod job;
mod jobs;
mod keeper;
mod marks;
mod page;
mod records;
mod service;
mod store;
mod tag;

pub use account::{Account, Batch, Opening, Order};
pub use caller::Caller;
pub use connection::Connection;
pub use desk::{CallId, Desk};
pub use keeper::{AccountId, Bounds, Effect, Event, Keeper, Moment, Usage};
pub use page::{PageWriter, StoredCommand, StoredTask, StoredWork};
pub use records::{Definition, Ending, EndingStatus, Header, JobId, Part};
pub use service::{Service, ServiceConfig};
pub use store::{Store, StoreError};
