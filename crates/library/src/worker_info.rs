//! What a client knows of one of its fleet's workers.

use std::sync::Arc;

use spadger_wire::Profile;

use crate::Job;

/// One of a fleet's workers, as [`Client::workers`](crate::Client::workers) lists it.
#[derive(Clone, Debug)]
pub struct WorkerInfo(pub(crate) Arc<Profile>);

impl WorkerInfo {
    /// What `spadger status` calls it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names of its handlers.
    pub fn handlers(&self) -> &[String] {
        &self.0.handlers
    }

    /// The most bytes of blobs that it keeps.
    pub fn cache_size(&self) -> u64 {
        self.0.cache_size
    }

    /// How many of a job's tasks it can run at once, which is 0 if it does not suit them.
    #[doc(hidden)]
    pub fn capacity_for(&self, job: &Job) -> u64 {
        self.0.most_at_once(&job.needs)
    }
}
