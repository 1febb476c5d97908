//! Internal to Spadger: workloads, traces, pacing, recording and the ideal baseline.
//!
//! A [`Generator`] emits jobs and takes their outcomes, so it can feed a client or a model.

mod admission;
mod chaos;
mod cohorts;
mod distribution;
mod draws;
mod generator;
mod ideal;
mod measurement;
mod plan;
mod preferences;
mod recorder;
mod series;
mod shape;
mod sizes;
pub mod trace;
mod usage;
mod waste;

pub use chaos::{Chaos, Fault, Victim, Victims};
pub use cohorts::Cohorts;
pub use distribution::Distribution;
pub use generator::{Generator, RunProgress};
pub use ideal::Ideal;
pub use measurement::{Latencies, Measurement, Spent, Tally};
pub use plan::{Arrivals, Pacing, Plan, Shard, Stream, WorkerPlan};
pub use recorder::{JobTimes, Recorder};
pub use series::{Interval, Series};
pub use shape::{Shape, TaskKind, Width};
pub use sizes::{BySize, Size};
pub use usage::Used;
pub use waste::Waste;
