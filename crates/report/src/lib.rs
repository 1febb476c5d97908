//! Internal to Spadger: results as terminal output, JSON, HdrHistogram logs and pages.
//!
//! `evidence` turns measurements into a [`Run`], which is also what the JSON report holds. All
//! else reads runs, whether they are fresh or saved.

mod baseline;
mod capacity;
mod chart;
mod collection;
mod comparison;
mod evidence;
pub mod export;
pub mod figures;
mod histogram;
pub mod hlog;
mod json;
mod labels;
mod latency;
mod merge;
mod objective;
pub mod page;
mod plots;
mod ranking;
mod run;
mod saved;
mod settings;
mod streams;
mod summary;
mod table;
mod verdict;

pub use baseline::compare;
pub use capacity::{Capacity, Step};
pub use collection::Collection;
pub use evidence::{Cpu, Observations, Part};
pub use json::Report;
pub use objective::Objective;
pub use run::Run;
pub use settings::{Hardware, Settings, TraceSettings};
pub use table::Table;
