//! Internal to Spadger: the job engine, which does no IO.
//!
//! An [`Engine`] stands between a job's user and the client. It decides how many tasks may be in
//! flight, holds back those that wait for others, and gives out the outcomes in the order asked for.
//! Attempts are not its business: the client retries a task, and reports only how it ended. An
//! [`AttemptLog`] has them afterwards, for reports.

mod attempt_log;
mod concurrency;
mod dependencies;
mod engine;
mod halt;
mod in_order;
mod patience;
mod reorder_limit;
mod slot_numbers;

pub use attempt_log::{Attempt, AttemptLog, Names};
pub use concurrency::Jobs;
pub use dependencies::Dependencies;
pub use engine::{Capacity, Engine, Indexed};
pub use halt::{ERROR_STATUS, EndedTally, Halt, Stop};
pub use in_order::InOrder;
pub use patience::Patience;
pub use reorder_limit::ReorderLimit;
pub use slot_numbers::SlotNumbers;
