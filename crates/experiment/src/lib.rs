//! Internal to Spadger: the engine of `spadger bench` and `spadger sim`.
//!
//! An [`Experiment`] checks the [`ExperimentOptions`] and any scenario file, and lists a case for each
//! combination of their values. [`Bench`] measures each case on a real fleet, and [`Simulation`] in
//! virtual time. Either gives a [`spadger_report::Record`] for each case.

mod bench;
mod case;
mod contender;
mod error;
mod experiment;
pub mod host;
mod layout;
mod monitor;
mod options;
mod scenario;
mod search;
mod sim;
mod stream;
mod study;
pub mod values;

pub use bench::{Bench, BenchOptions, Testbed};
pub use contender::{Choice, Contender};
pub use error::ExperimentError;
pub use experiment::Experiment;
pub use layout::FleetSize;
pub use monitor::Monitor;
pub use options::{Defaults, ExperimentOptions, MAX_RUNS, Phases};
pub use sim::Simulation;
pub use stream::DecisionCosts;
pub use study::StudyOptions;
