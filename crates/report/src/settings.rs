//! What a run was asked to do, and on what. These types are part of the JSON report.

use serde::{Deserialize, Serialize};
use spadger_core::printable;

/// One run's settings, with the defaults filled in. One that does not apply is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "a field is the flag, or the scenario's key, of the same name")]
pub struct RunSettings {
    pub policy: String,
    pub probe_ratio: f64,
    pub order: Option<String>,
    /// `None` for a fleet of one cell.
    pub cells: Option<u32>,
    pub schedulers: u32,
    pub workers: u32,
    /// `None` if the workers differ.
    pub slots: Option<u32>,
    /// Of all the workers.
    pub total_slots: u64,
    pub scenario: Option<String>,
    /// The name of a scenario's stream.
    pub stream: Option<String>,
    pub tenant: Option<String>,
    pub weight: Option<u32>,
    pub best_effort: bool,
    pub start_secs: Option<f64>,
    pub stop_secs: Option<f64>,
    pub rate: Option<f64>,
    pub load: Option<f64>,
    pub in_flight: Option<u64>,
    pub trace: Option<TraceSettings>,
    pub arrivals: Option<String>,
    pub tasks_per_job: Option<String>,
    pub task: Option<String>,
    pub same_duration: Option<bool>,
    pub payload_bytes: Option<usize>,
    pub retries: Option<u8>,
    pub timeout_secs: Option<f64>,
    pub priority: Option<i8>,
    pub preemptible: Option<bool>,
    pub require: Option<Vec<String>>,
    pub exclude: Option<Vec<String>>,
    pub prefer: Option<Vec<String>>,
    pub prefer_random: Option<u32>,
    pub prefer_wait_secs: Option<f64>,
    pub slots_per_task: Option<u32>,
    pub gang: Option<u32>,
    pub nodes: Option<u32>,
    pub need: Option<Vec<String>>,
    pub mem_used: Option<f64>,
    /// The tenant's `max_slots` and `max_resource`, in words.
    pub quota: Option<String>,
    pub warmup_secs: f64,
    pub duration_secs: Option<f64>,
    pub drain_secs: Option<f64>,
    pub max_wait_secs: Option<f64>,
    pub chaos: Option<String>,
    pub chaos_every_secs: Option<f64>,
    pub connect: Option<Vec<String>>,
    pub threads: Option<usize>,
    pub clients: Option<usize>,
    pub processes: Option<bool>,
    pub failover_timeout_secs: Option<f64>,
    pub rtt_secs: Option<f64>,
    pub jitter_secs: Option<f64>,
    pub decision_per_job_secs: Option<f64>,
    pub decision_per_task_secs: Option<f64>,
    pub fit: Option<String>,
    pub offer_timeout_secs: Option<f64>,
    pub heartbeat_secs: Option<f64>,
    pub staleness_secs: Option<f64>,
    pub commit: Option<String>,
    pub long_job_secs: Option<f64>,
    pub short_partition: Option<f64>,
    pub solver_time_secs: Option<f64>,
    pub seed: u64,
}

/// The trace that was replayed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceSettings {
    /// As it was named.
    pub file: String,
    /// What its times were divided by.
    pub speed: f64,
    /// Its jobs.
    pub jobs: u64,
    /// Their tasks.
    pub tasks: u64,
    /// Rows that became no task.
    pub skipped_rows: u64,
    /// What the file was taken for, and then whatever was skipped or assumed.
    pub notes: Vec<String>,
    /// What may have been misread.
    pub warnings: Vec<String>,
}

impl TraceSettings {
    /// Lines that tell the user how it was read.
    pub fn account(&self) -> impl Iterator<Item = String> {
        let notes = self.notes.iter().map(|note| format!("note: {}: {note}", self.file));
        let warnings = self.warnings.iter().map(|doubt| format!("warning: {}: {doubt}", self.file));
        notes.chain(warnings).map(|line| printable(&line))
    }
}

/// The machine that generated the load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// The processor's model, where the system tells.
    pub cpu: Option<String>,
    /// The cores that the process may use.
    pub cores: usize,
    /// The memory that it may use, where the system tells.
    pub memory_bytes: Option<u64>,
    /// The system, its release and the architecture.
    pub os: String,
    /// The receive buffer that UDP sockets are granted.
    pub socket_buffer_bytes: Option<usize>,
}
