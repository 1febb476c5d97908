//! One finished run, and the figures that follow from it.

use spadger_loadgen::{Fault, Ideal, Latencies, Measurement, Pacing, Plan};
use spadger_protocol::Span;

use crate::Settings;
use crate::verdict::{self, Limit};

/// One finished run.
#[derive(Debug)]
pub struct Run {
    pub(crate) settings: Settings,
    pub(crate) measurement: Measurement,
    pub(crate) response: Latencies,
    pub(crate) ideal: Ideal,
    pub(crate) seen: Observations,
    /// In tasks a second, unless the loop is closed.
    pub(crate) offered: Option<f64>,
    /// The share of the slots' time that an open loop asks for.
    pub(crate) offered_load: Option<f64>,
    pub(crate) widest_job: u32,
}

/// What was seen of a run from outside its generators.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// When the measured time began, from the Unix epoch. Zero in virtual time.
    pub began: Span,
    /// Messages between schedulers and workers, in the whole run.
    pub messages: Option<u64>,
    /// Datagrams, in the whole run.
    pub packets: Option<u64>,
    /// How busy the CPU was in the measured time.
    pub cpu: Option<Cpu>,
    /// The closed-loop throughput that the rate was chosen from.
    pub peak_tasks_per_sec: Option<f64>,
    /// The faults that were injected.
    pub faults: Vec<Fault>,
    /// How often a client moved its tasks away from a scheduler.
    pub failovers: u64,
    /// Whether the user cut it short.
    pub interrupted: bool,
}

/// CPU use, as shares of one.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// Of all the machine's cores, where the system tells.
    pub machine: Option<f64>,
    /// Of this process's busiest event loop.
    pub busiest_loop: f64,
}

impl Run {
    /// Puts a run together, and replays its jobs on the ideal scheduler.
    pub fn new(
        settings: Settings,
        plan: &Plan,
        measurement: Measurement,
        seen: Observations,
    ) -> Self {
        let (offered, offered_load) = match plan.pacing {
            Pacing::Open { tasks_per_sec, .. } => {
                let busy_slots = tasks_per_sec * plan.shape.task.mean().as_secs_f64();
                (Some(tasks_per_sec), Some(busy_slots / settings.total_slots as f64))
            }
            Pacing::Trace(_) => (
                per_second(measurement.tasks.submitted as f64, plan.sending_time() - plan.warmup),
                None,
            ),
            Pacing::Closed { .. } => (None, None),
        };
        Self {
            response: measurement.job_response.total(),
            ideal: Ideal::replay(plan, settings.total_slots, &measurement),
            widest_job: plan.shape.width.max,
            settings,
            measurement,
            seen,
            offered,
            offered_load,
        }
    }

    /// Why the run is not valid, if it is not.
    pub fn problems(&self) -> Vec<String> {
        verdict::problems(self)
    }

    pub(crate) fn limit(&self) -> Limit {
        verdict::limit(self)
    }

    pub(crate) fn tasks_per_sec(&self) -> f64 {
        per_second(self.measurement.successes_in_window as f64, self.measurement.window)
            .unwrap_or(0.0)
    }

    pub(crate) fn slot_utilization(&self) -> f64 {
        per_second(
            self.measurement.slot_seconds / self.settings.total_slots as f64,
            self.measurement.window,
        )
        .unwrap_or(0.0)
    }

    pub(crate) fn per_task(&self, total: Option<u64>) -> Option<f64> {
        (self.measurement.sent_in_all > 0)
            .then_some(total? as f64 / self.measurement.sent_in_all as f64)
    }

    /// One figure of the response as a multiple of the ideal's, unless that is zero.
    pub(crate) fn over_ideal(&self, figure: impl Fn(&Latencies) -> f64) -> Option<f64> {
        let ideal = figure(&self.ideal.response);
        (ideal > 0.0 && !self.response.is_empty()).then(|| figure(&self.response) / ideal)
    }

    /// The histograms, each with its name in the JSON report and in a log's tags.
    pub(crate) fn histograms(&self) -> [(&'static str, &Latencies); 5] {
        [
            ("job_response", &self.response),
            ("job_delay", &self.measurement.job_delay),
            ("task_delay", &self.measurement.task_delay),
            ("ideal_response", &self.ideal.response),
            ("generator_lag", &self.measurement.generator_lag),
        ]
    }
}

fn per_second(amount: f64, over: Span) -> Option<f64> {
    (over > Span::ZERO).then(|| amount / over.as_secs_f64())
}
