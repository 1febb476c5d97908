//! Internal to Spadger: asking Slurm for workers while tasks wait.
//!
//! [`Queues`] works out what waits, [`Grants`] what a worker on each node would have, and the [`Planner`]
//! what to ask for and to give back. Only [`Slurm`] does IO. Nothing is stored: Slurm's queue has the
//! allocator's jobs under one name, and each worker is called after its job.

mod demand;
mod grants;
mod planner;
mod request;
mod script;
mod slurm;

pub use demand::{Demand, Queue, Queues};
pub use grants::{Cluster, Grants};
pub use planner::{FleetWorker, JobId, JobState, ListedJob, Planner, Step};
pub use request::Request;
pub use script::WorkerSettings;
pub use slurm::Slurm;
