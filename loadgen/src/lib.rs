//! Internal to Spadger: workloads, traces, pacing, recording and the ideal baseline.
//!
//! A [`Generator`] emits jobs and takes their outcomes, so it can feed a client or a model.

mod admission;
mod chaos;
mod distribution;
mod generator;
mod ideal;
mod measurement;
mod plan;
mod series;
mod stream;
pub mod trace;

pub use chaos::{Chaos, Fault, Victim, Victims};
pub use distribution::Distribution;
pub use generator::{Generator, Progress};
pub use ideal::Ideal;
pub use measurement::{Latencies, Measurement, Tally};
pub use plan::{Arrivals, Pacing, Plan, Shape, Shard, TaskKind, Width};
pub use series::{Interval, Series};
