//! Internal to Spadger: results as terminal output, JSON and HdrHistogram logs.

mod comparison;
mod evidence;
pub mod figures;
mod histogram;
pub mod hlog;
mod json;
mod latency;
mod run;
mod settings;
mod streams;
mod summary;
mod table;
mod verdict;

pub use comparison::comparison;
pub use evidence::{Cpu, Observations, Part};
pub use json::Report;
pub use run::Run;
pub use settings::{Hardware, Settings, TraceSettings};
pub use summary::summary;
pub use table::Table;
