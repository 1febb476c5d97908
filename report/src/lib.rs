//! Internal to Spadger: results as terminal output, JSON and HdrHistogram logs.

mod comparison;
pub mod figures;
mod histogram;
pub mod hlog;
pub mod json;
mod run;
mod settings;
mod summary;
mod table;
mod verdict;

pub use comparison::comparison;
pub use run::{Cpu, Observations, Run};
pub use settings::{Hardware, Settings, TraceSettings};
pub use summary::summary;
pub use table::Table;
