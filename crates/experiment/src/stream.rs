//! One stream of jobs as the user describes it, and its plan and settings in a run.

use std::sync::Arc;

use spadger_client::Terms;
use spadger_core::{Span, TenantId};
use spadger_loadgen::trace::Trace;
use spadger_loadgen::{Arrivals, Pacing, Plan, Shape, Stream};
use spadger_report::{RunSettings, TraceSettings};
use spadger_sim::Decision;
use spadger_wire::{
    AttemptTerms, Class, Label, Need, Needs, PlacementTerms, Priority, Profile, limits,
};

use crate::Phases;
use crate::case::{Case, LoadDemand, Workforce};

pub(crate) const DEFAULT_RETRIES: u8 = 3;
/// How long a task waits for a worker that has what it requires, such as one that `--chaos` killed.
const PATIENCE: Span = Span::secs(5);

#[derive(Clone, Debug)]
pub(crate) struct StreamSpec {
    /// Only a scenario's streams have one.
    pub(crate) name: Option<String>,
    pub(crate) stream: Stream,
    pub(crate) best_effort: bool,
    /// `None` leaves it to the run.
    pub(crate) demand: Option<LoadDemand>,
    pub(crate) arrivals: Arrivals,
    pub(crate) trace: Option<(TraceSettings, Arc<Trace>)>,
    pub(crate) shape: Shape,
    pub(crate) retries: u8,
    pub(crate) timeout: Option<Span>,
    pub(crate) priority: Priority,
    pub(crate) preemptible: bool,
    pub(crate) needs: Needs,
    pub(crate) prefer_random: Option<u32>,
    pub(crate) decision: DecisionCosts,
}

/// What a scheduler spends on decisions in a study, as far as the user has said.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecisionCosts {
    /// On each job.
    pub per_job: Option<Span>,
    /// On each task.
    pub per_task: Option<Span>,
}

impl DecisionCosts {
    pub(crate) fn is_given(self) -> bool {
        self.per_job.is_some() || self.per_task.is_some()
    }

    pub(crate) fn or(self, default: Decision) -> Decision {
        Decision {
            per_job: self.per_job.unwrap_or(default.per_job),
            per_task: self.per_task.unwrap_or(default.per_task),
        }
    }
}

impl StreamSpec {
    pub(crate) fn demand(&self, of_the_run: LoadDemand) -> LoadDemand {
        self.demand.unwrap_or(of_the_run)
    }

    /// Checks what does not depend on the fleet. `name` spells a setting for the error.
    pub(crate) fn check(&self, demand: LoadDemand, name: fn(&str) -> String) -> Result<(), String> {
        let Shape { task, width, .. } = &self.shape;
        match demand {
            LoadDemand::Load(_) if task.mean() == Span::ZERO => Err(format!(
                "{} is a share of slot time, and {task} tasks take none: give {} sleep:10ms, or use {}",
                name("load"),
                name("task"),
                name("rate")
            )),
            LoadDemand::InFlight(tasks) if tasks < width.max => Err(format!(
                "{} {tasks} has no room for a job of {} tasks",
                name("in_flight"),
                width.max
            )),
            _ if self.needs.preferred.len() + self.prefer_random.unwrap_or(0) as usize
                > limits::LABELS =>
            {
                Err(format!("a task prefers at most {} labels", limits::LABELS))
            }
            _ => self.needs.check().and_then(|()| self.stream.tenant.check_rights(&self.class())),
        }
    }

    /// The class of its tasks, but for what each run chooses.
    pub(crate) fn class(&self) -> Class {
        let (priority, needs) = (self.priority, self.needs.clone().shared());
        Class {
            placement: PlacementTerms { priority, needs, ..PlacementTerms::default() },
            attempt: AttemptTerms {
                prefetch: true,
                timeout: self.timeout,
                preemptible: self.preemptible,
                ..AttemptTerms::default()
            },
            data: None,
        }
    }

    /// Checks that some of `workers` can run its tasks.
    pub(crate) fn check_fits(&self, workers: &[Arc<Profile>]) -> Result<(), String> {
        let fits = self.needs.are_met_by(workers.iter().map(Arc::as_ref));
        let whose = self
            .name
            .as_ref()
            .map_or(String::new(), |name| format!(", as the stream `{name}` requires"));
        let lack = || self.needs.explain_lack(workers.iter().map(Arc::as_ref), None);
        fits.then_some(()).ok_or_else(|| format!("{}{whose}", lack()))
    }

    /// The most of its tasks a second that `workforce` could run, if its slots and resources were the only limit.
    pub(crate) fn most_per_sec(&self, workforce: &Workforce) -> f64 {
        let at_once: f64 =
            workforce.workers.iter().map(|worker| worker.most_at_once(&self.needs) as f64).sum();
        let members = self.needs.gang.map_or(1, |gang| gang.size);
        at_once / f64::from(members) / self.shape.task.mean().as_secs_f64()
    }

    /// Its plan, which rejects nothing and waits for every outcome.
    pub(crate) fn plan(
        &self,
        case: Case,
        demand: LoadDemand,
        phases: Phases,
        workforce: &Workforce,
    ) -> Plan {
        let open = |tasks_per_sec| Pacing::Open { tasks_per_sec, arrivals: self.arrivals };
        let pacing = match self.demand(demand) {
            LoadDemand::Rate(rate) => open(rate),
            LoadDemand::Load(load) => open(
                load * workforce.capacity
                    / (self.shape.task.mean() * self.needs.all_slots().into()).as_secs_f64(),
            ),
            LoadDemand::InFlight(tasks) => Pacing::Closed { in_flight: tasks.into() },
            LoadDemand::Trace | LoadDemand::Scenario => {
                Pacing::Trace(self.trace.clone().expect("the trace was read").1)
            }
        };
        let mut class = self.class();
        class.placement = PlacementTerms {
            policy: case.policy.policy(),
            probe_ratio: case.probe_ratio,
            order: case.order,
            ..class.placement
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
            warmup: phases.warmup,
            duration: phases.duration,
            drain: Span::FOREVER,
            max_wait: None,
            seed: case.seed,
        }
    }

    /// The run's `settings`, with this stream's added.
    pub(crate) fn settings(&self, demand: LoadDemand, settings: &RunSettings) -> RunSettings {
        let demand = self.demand(demand);
        let Stream { tenant, active, .. } = &self.stream;
        let synthetic = self.trace.is_none();
        let has_key = tenant.id != TenantId::FLEET;
        let prefers = !self.needs.preferred.is_empty() || self.prefer_random.is_some();
        let needs = &self.needs.resources;
        let texts =
            |labels: &[Label]| labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        RunSettings {
            stream: self.name.clone(),
            tenant: has_key.then(|| tenant.name.to_string()),
            weight: has_key.then_some(tenant.weight),
            best_effort: self.best_effort,
            start_secs: seconds(active.start).filter(|&start| start > 0.0),
            stop_secs: seconds(active.end),
            rate: if let LoadDemand::Rate(rate) = demand { Some(rate) } else { None },
            load: if let LoadDemand::Load(load) = demand { Some(load) } else { None },
            in_flight: if let LoadDemand::InFlight(tasks) = demand {
                Some(tasks.into())
            } else {
                None
            },
            trace: self.trace.as_ref().map(|(settings, _)| settings.clone()),
            arrivals: matches!(demand, LoadDemand::Rate(_) | LoadDemand::Load(_))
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
            exclude: Some(texts(&self.needs.excluded)).filter(|labels| !labels.is_empty()),
            prefer: Some(texts(&self.needs.preferred)),
            prefer_random: self.prefer_random,
            prefer_wait_secs: prefers.then(|| self.needs.prefer_wait.as_secs_f64()),
            slots_per_task: Some(self.needs.slots),
            gang: self.needs.gang.filter(|gang| !gang.is_spread).map(|gang| gang.size),
            nodes: self.needs.gang.filter(|gang| gang.is_spread).map(|gang| gang.size),
            mem_used: Some(self.shape.unused_memory)
                .filter(|&it| it > 0)
                .map(|it| f64::from(100 - it) / 100.0),
            quota: tenant.quota.as_ref().map(|quota| quota.to_string()),
            need: (!needs.is_empty()).then(|| needs.iter().map(Need::to_string).collect()),
            decision_per_job_secs: self
                .decision
                .per_job
                .and_then(seconds)
                .or(settings.decision_per_job_secs),
            decision_per_task_secs: self
                .decision
                .per_task
                .and_then(seconds)
                .or(settings.decision_per_task_secs),
            ..settings.clone()
        }
    }
}

pub(crate) fn seconds(span: Span) -> Option<f64> {
    (span < Span::FOREVER).then(|| span.as_secs_f64())
}
