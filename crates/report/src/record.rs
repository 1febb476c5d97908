//! The figures of some jobs, as the JSON report has them. Every output is made from this, live or saved.
//!
//! Fields are only ever added, and every stored type has a default for those that a report lacks.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use spadger_loadgen::{Latencies, Series};

use crate::RunSettings;
use crate::capacity::{FoundCapacity, SearchStep};
use crate::latency::{EncodedHistogram, Figure, Micros};
use crate::sizes::SizeBand;

/// The figures of some jobs. `docs/measuring.md` explains the fields.
///
/// A run's record has them all. A stream's lacks those of the whole fleet. One that is made from a
/// histogram log, or by merging, has only job response, a rate and a timeline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub(crate) policy: String,
    pub(crate) seed: u64,
    pub(crate) valid: bool,
    pub(crate) problems: Vec<String>,
    pub(crate) rate_held: Option<bool>,
    pub(crate) settled: Option<bool>,
    pub(crate) slo: Option<Judgement>,
    pub(crate) capacity: Option<FoundCapacity>,
    pub(crate) limited_by: Option<String>,
    pub(crate) started_unix_secs: Option<f64>,
    pub(crate) measured_secs: f64,
    pub(crate) offered_tasks_per_sec: Option<f64>,
    pub(crate) tasks_per_sec: f64,
    pub(crate) peak_tasks_per_sec: Option<f64>,
    pub(crate) tasks: Tasks,
    pub(crate) job_response_us: Micros,
    pub(crate) job_delay_us: Micros,
    pub(crate) task_delay_us: Micros,
    pub(crate) ideal_response_us: Micros,
    pub(crate) beats_ideal: Option<bool>,
    pub(crate) by_size: Vec<SizeBand>,
    pub(crate) generator_lag_us: Micros,
    pub(crate) task_time_us: Option<TaskTime>,
    pub(crate) efficiency: Option<f64>,
    pub(crate) run_time_ratio: Option<f64>,
    pub(crate) slot_utilization: f64,
    pub(crate) slot_share: Option<f64>,
    pub(crate) held_slot_share: Option<f64>,
    pub(crate) cpu_utilization: Option<f64>,
    pub(crate) other_cpu_utilization: Option<f64>,
    pub(crate) busiest_loop_utilization: Option<f64>,
    pub(crate) messages_per_task: Option<f64>,
    pub(crate) packets_per_task: Option<f64>,
    pub(crate) waste: Option<spadger_loadgen::Waste>,
    pub(crate) preferred_share: Option<f64>,
    pub(crate) misplaced: u64,
    pub(crate) preemptions: u64,
    pub(crate) failovers: Option<u64>,
    pub(crate) faults: Vec<RecordedFault>,
    pub(crate) settings: RunSettings,
    pub(crate) worker_use: Option<WorkerUse>,
    pub(crate) timeline: Vec<Moment>,
    pub(crate) cohorts: Vec<Cohort>,
    pub(crate) histograms: BTreeMap<String, EncodedHistogram>,
    pub(crate) streams: Vec<Record>,
    /// Only the histogram log has these.
    #[serde(skip)]
    pub(crate) intervals: Series,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tasks {
    pub(crate) submitted: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) lost: u64,
    pub(crate) rejected: u64,
    pub(crate) unfinished: u64,
    pub(crate) retries: u64,
}

/// Whether a run met an objective.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Judgement {
    pub(crate) objective: String,
    pub(crate) met: bool,
    /// The figures that it bounds, in words.
    pub(crate) summary: String,
}

/// The parts of a successful task's mean response.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskTime {
    pub(crate) generator: f64,
    pub(crate) network: f64,
    pub(crate) waiting: f64,
    pub(crate) running: f64,
}

/// Its times count from the start of the measured time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RecordedFault {
    pub(crate) role: String,
    /// From 1, as in the names of workers.
    pub(crate) number: u32,
    pub(crate) killed_secs: f64,
    pub(crate) restarted_secs: f64,
}

/// Each list is sorted, and has every worker or evenly spaced ones from the least to the most.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorkerUse {
    pub(crate) tasks: Vec<u64>,
    pub(crate) slot_utilization: Vec<f64>,
}

/// One interval of the measured time, or of the drain that follows it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Moment {
    pub(crate) start_secs: f64,
    pub(crate) length_secs: f64,
    pub(crate) tasks_per_sec: f64,
    /// The whole slot time of the tasks that succeeded in it.
    pub(crate) slot_seconds: f64,
    pub(crate) p50_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
    pub(crate) max_us: Option<f64>,
}

/// The successful jobs that were due in one interval of the measured time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cohort {
    pub(crate) start_secs: f64,
    pub(crate) length_secs: f64,
    pub(crate) jobs: u64,
    pub(crate) p50_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
    pub(crate) max_us: Option<f64>,
}

impl Record {
    pub(crate) const RESPONSE: &str = "job_response";
    pub(crate) const IDEAL: &str = "ideal_response";
    pub(crate) const JOB_DELAY: &str = "job_delay";
    pub(crate) const TASK_DELAY: &str = "task_delay";
    pub(crate) const LAG: &str = "generator_lag";

    /// Why the run did not pass, if it did not.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        let missed =
            self.slo.iter().filter(|slo| !slo.met).map(|slo| format!("the objective {slo}"));
        self.problems.iter().map(|problem| format!("not valid: {problem}")).chain(missed)
    }

    /// Whether it is valid, and met any objective that it was given.
    pub fn passed(&self) -> bool {
        self.valid && self.slo.as_ref().is_none_or(|slo| slo.met)
    }

    /// This run as the step of a search that offered `offered_tasks_per_sec`.
    pub fn to_step(&self, offered_tasks_per_sec: f64) -> SearchStep {
        let Judgement { met, summary, .. } = self.slo.clone().unwrap_or_default();
        SearchStep {
            offered_tasks_per_sec,
            tasks_per_sec: self.tasks_per_sec,
            met,
            summary,
            p50_us: self.job_response_us.p50,
            p99_us: self.job_response_us.p99,
        }
    }

    /// This run as the result of a search.
    #[must_use]
    pub fn with_capacity(self, capacity: FoundCapacity) -> Self {
        Self { capacity: Some(capacity), ..self }
    }

    /// The histogram of this name, unless it is empty.
    pub(crate) fn histogram(&self, name: &str) -> Option<&Latencies> {
        self.histograms
            .get(name)
            .map(|encoded| &encoded.0)
            .filter(|latencies| !latencies.is_empty())
    }

    /// Whether the ideal's figures are of the same jobs as the response's. The ideal finishes every
    /// job, and the response leaves out those that did not succeed.
    pub(crate) fn ideal_has_same_jobs(&self) -> bool {
        self.tasks.succeeded == self.tasks.submitted
    }

    /// The ideal's response, if it can be compared with this run's.
    pub(crate) fn ideal(&self) -> Option<&Latencies> {
        self.histogram(Self::IDEAL).filter(|_| self.ideal_has_same_jobs())
    }

    /// One figure of the response as a multiple of the ideal's, unless that is zero.
    pub(crate) fn over_ideal(&self, figure: impl Fn(&Latencies) -> f64) -> Option<f64> {
        let ideal = Some(figure(self.ideal()?)).filter(|&ideal| ideal > 0.0)?;
        Some(figure(self.histogram(Self::RESPONSE)?) / ideal)
    }
}

impl Cohort {
    pub(crate) fn new(start_secs: f64, length_secs: f64, response: &Latencies) -> Self {
        let Micros { count, p50, p99, max, .. } = Micros::new(response);
        Self { start_secs, length_secs, jobs: count, p50_us: p50, p99_us: p99, max_us: max }
    }
}

impl Moment {
    /// An interval of which only the response times are known.
    pub(crate) fn new(start_secs: f64, length_secs: f64, response: &Latencies) -> Self {
        let [p50_us, p99_us, max_us] =
            [Figure::Percentile(50.0), Figure::Percentile(99.0), Figure::Max]
                .map(|figure| figure.micros(response));
        let tasks_per_sec = response.len() as f64 / length_secs.max(1e-9);
        Self { start_secs, length_secs, tasks_per_sec, slot_seconds: 0.0, p50_us, p99_us, max_us }
    }
}

impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} is {}: {}",
            self.objective,
            if self.met { "met" } else { "not met" },
            self.summary
        )
    }
}
