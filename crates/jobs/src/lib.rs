//! Internal to Spadger: the job engine, which does no IO.
//!
//! An [`Engine`] stands between a job's user and the client. It decides how many tasks may be in
//! flight, holds back those that wait for others, and gives out the outcomes in the order asked for.
//! Attempts are not its business: the client retries a task, and reports only how it ended.

mod dependencies;
mod engine;
mod in_order;
mod patience;
mod reorder_limit;

pub use dependencies::Dependencies;
pub use engine::{Capacity, Engine, Indexed};
pub use in_order::InOrder;
pub use patience::Patience;
pub use reorder_limit::ReorderLimit;
