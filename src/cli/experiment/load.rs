//! One stream of jobs as the user describes it, and its plan and settings in a run.

use std::sync::Arc;

use spadger_loadgen::trace::Trace;
use spadger_loadgen::{Arrivals, Pacing, Plan, Shape, Stream};
use spadger_protocol::{Class, Label, Needs, Priority, Profile, Span, TenantId, Terms, limits};
use spadger_report::{Settings, TraceSettings};

use super::{Case, Demand, Workforce};

/// How long a task waits for a worker that has what it requires, such as one that `--chaos` killed.
const PATIENCE: Span = Span::secs(5);

#[derive(Clone, Debug)]
pub(in crate::cli) struct Load {
    /// Only a scenario's streams have one.
    pub(super) name: Option<String>,
    pub(in crate::cli) stream: Stream,
    pub(super) best_effort: bool,
    /// `None` leaves it to the run.
    pub(super) demand: Option<Demand>,
    pub(super) arrivals: Arrivals,
    pub(super) trace: Option<(TraceSettings, Arc<Trace>)>,
    pub(in crate::cli) shape: Shape,
    pub(super) retries: u8,
    pub(super) timeout: Option<Span>,
    pub(in crate::cli) priority: Priority,
    pub(super) preemptible: bool,
    pub(super) needs: Needs,
    pub(super) prefer_random: Option<u32>,
    /// Its own decision costs, for a job and for a task.
    pub(in crate::cli) decision: [Option<Span>; 2],
}

impl Load {
    pub(in crate::cli) fn demand(&self, of_the_run: Demand) -> Demand {
        self.demand.unwrap_or(of_the_run)
    }

    /// Checks what does not depend on the fleet. `name` spells a setting for the error.
    pub(super) fn check(&self, demand: Demand, name: fn(&str) -> String) -> Result<(), String> {
        let Shape { task, width, .. } = &self.shape;
        match demand {
            Demand::Load(_) if task.mean() == Span::ZERO => Err(format!(
                "{} is a share of slot time, and {task} tasks take none: give {} sleep:10ms, or use {}",
                name("load"),
                name("task"),
                name("rate")
            )),
            Demand::InFlight(tasks) if tasks < width.max => Err(format!(
                "{} {tasks} has no room for a job of {} tasks",
                name("in_flight"),
                width.max
            )),
            _ if self.needs.preferred.len() + self.prefer_random.unwrap_or(0) as usize
                > limits::LABELS =>
            {
                Err(format!("a task prefers at most {} labels", limits::LABELS))
            }
            _ => self.needs.check(),
        }
    }

    /// Checks that some of `workers` can run its tasks.
    pub(super) fn check_fits(&self, workers: &[Arc<Profile>]) -> Result<(), String> {
        let fits = workers.iter().any(|worker| worker.meets(&self.needs));
        let whose = self
            .name
            .as_ref()
            .map_or(String::new(), |name| format!(", as the stream `{name}` requires"));
        fits.then_some(()).ok_or_else(|| format!("no worker {}{whose}", self.needs))
    }

    /// Its plan, which rejects nothing and waits for every outcome.
    pub(super) fn plan(
        &self,
        case: Case,
        demand: Demand,
        (warmup, duration): (Span, Span),
        workforce: &Workforce,
    ) -> Plan {
        let open = |tasks_per_sec| Pacing::Open { tasks_per_sec, arrivals: self.arrivals };
        let pacing = match self.demand(demand) {
            Demand::Rate(rate) => open(rate),
            Demand::Load(load) => open(
                load * workforce.capacity
                    / (self.shape.task.mean() * self.needs.slots.into()).as_secs_f64(),
            ),
            Demand::InFlight(tasks) => Pacing::Closed { in_flight: tasks.into() },
            Demand::Trace | Demand::Scenario => {
                Pacing::Trace(self.trace.clone().expect("the trace was read").1)
            }
        };
        let class = Class {
            policy: case.policy.policy(),
            probe_ratio: case.probe_ratio,
            prefetch: true,
            timeout: self.timeout,
            priority: self.priority,
            preemptible: self.preemptible,
            needs: self.needs.clone().shared(),
        };
        let eligible = workforce.workers.iter().filter(|worker| worker.meets(&self.needs));
        let prefer_random = self
            .prefer_random
            .map(|count| (count, eligible.map(|worker| worker.name.clone()).collect()));
        Plan {
            stream: self.stream.clone(),
            pacing,
            shape: Shape { prefer_random, ..self.shape.clone() },
            terms: Terms { class, retries: self.retries, patience: PATIENCE },
            warmup,
            duration,
            drain: Span::FOREVER,
            max_wait: None,
            seed: case.seed,
        }
    }

    /// The run's `settings`, with this stream's added.
    pub(super) fn settings(&self, demand: Demand, settings: &Settings) -> Settings {
        let (demand, Stream { tenant, active, .. }) = (self.demand(demand), &self.stream);
        let (synthetic, has_key) = (self.trace.is_none(), tenant.id != TenantId::FLEET);
        let prefers = !self.needs.preferred.is_empty() || self.prefer_random.is_some();
        let texts =
            |labels: &[Label]| labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Settings {
            stream: self.name.clone(),
            tenant: has_key.then(|| tenant.name.to_string()),
            weight: has_key.then_some(tenant.weight),
            best_effort: self.best_effort,
            start_secs: seconds(active.start).filter(|&start| start > 0.0),
            stop_secs: seconds(active.end),
            rate: if let Demand::Rate(rate) = demand { Some(rate) } else { None },
            load: if let Demand::Load(load) = demand { Some(load) } else { None },
            in_flight: if let Demand::InFlight(tasks) = demand { Some(tasks.into()) } else { None },
            trace: self.trace.as_ref().map(|(settings, _)| settings.clone()),
            arrivals: matches!(demand, Demand::Rate(_) | Demand::Load(_))
                .then(|| self.arrivals.name().into()),
            tasks_per_job: synthetic.then(|| self.shape.width.to_string()),
            task: synthetic.then(|| self.shape.task.to_string()),
            same_duration: synthetic.then_some(self.shape.same_duration),
            payload_bytes: Some(self.shape.payload),
            retries: Some(self.retries),
            timeout_secs: self.timeout.and_then(seconds),
            priority: Some(self.priority),
            preemptible: Some(self.preemptible),
            require: Some(texts(&self.needs.labels)),
            prefer: Some(texts(&self.needs.preferred)),
            prefer_random: self.prefer_random,
            prefer_wait_secs: prefers.then(|| self.needs.prefer_wait.as_secs_f64()),
            slots_per_task: Some(self.needs.slots),
            decision_per_job_secs: self.decision[0]
                .and_then(seconds)
                .or(settings.decision_per_job_secs),
            decision_per_task_secs: self.decision[1]
                .and_then(seconds)
                .or(settings.decision_per_task_secs),
            ..settings.clone()
        }
    }
}

pub(super) fn seconds(span: Span) -> Option<f64> {
    (span < Span::FOREVER).then(|| span.as_secs_f64())
}
