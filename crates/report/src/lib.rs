//! Internal to Spadger: results as terminal output, JSON, HdrHistogram logs and pages.
//!
//! `assemble` turns raw results into a [`Record`], which is also what the JSON report holds. All
//! else reads records, whether they are fresh or saved. [`tasks`] is of users' jobs, task by task, and
//! [`live`] of a running fleet.

mod assemble;
mod baseline;
mod capacity;
mod chart;
mod collection;
mod comparison;
mod efficiency;
mod encoding;
pub mod export;
pub mod figures;
mod histogram;
pub mod hlog;
pub mod html;
mod labels;
mod latency;
mod limit;
pub mod live;
mod merge;
mod objective;
pub mod page;
mod phrases;
mod plots;
mod ranking;
mod raw_results;
mod record;
mod report;
mod saved;
mod settings;
mod sizes;
mod statistics;
mod streams;
mod summary;
mod table;
pub mod tasks;
mod verdict;

pub use baseline::compare;
pub use capacity::{FoundCapacity, SearchStep};
pub use collection::Collection;
pub use objective::Objective;
pub use phrases::sentence;
pub use raw_results::{Cpu, Observations, StreamResults};
pub use record::Record;
pub use report::Report;
pub use saved::Saved;
pub use settings::{Hardware, RunSettings, TraceSettings};
pub use table::Table;
