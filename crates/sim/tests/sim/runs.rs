//! Whole runs of the generator on a steady fleet, for the other modules to judge.

use spadger_client::Terms;
use spadger_core::Span;
use spadger_loadgen::{
    Arrivals, Ideal, Latencies, Measurement, Pacing, Plan, Shape, TaskKind, WorkerPlan,
};
use spadger_sim::{Latency, SimulatedFleet, simulate};
use spadger_wire::{AttemptTerms, Class, PlacementTerms, Policy};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) schedulers: u32,
    pub(crate) workers: u32,
    pub(crate) slots: u32,
    pub(crate) round_trip: Span,
    pub(crate) policy: Policy,
    pub(crate) width: &'static str,
    pub(crate) lengths: &'static str,
    pub(crate) same_duration: bool,
    pub(crate) demand: Demand,
    pub(crate) warmup: f64,
    pub(crate) seconds: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Demand {
    Load(f64),
    InFlight(u64),
}

/// The setting of Sparrow's own simulations, on a smaller fleet.
pub(crate) const USUAL: Scenario = Scenario {
    schedulers: 10,
    workers: 200,
    slots: 4,
    round_trip: Span::millis(1),
    policy: Policy::Adaptive,
    width: "10",
    lengths: "exp:100ms",
    same_duration: true,
    demand: Demand::Load(0.9),
    warmup: 0.0,
    seconds: 5.0,
};

pub(crate) struct Results {
    pub(crate) measurement: Measurement,
    pub(crate) response: Latencies,
    pub(crate) ideal: Latencies,
    pub(crate) messages_per_task: f64,
    pub(crate) utilization: f64,
}

impl Scenario {
    pub(crate) fn fleet(self) -> SimulatedFleet {
        let latency = Latency { round_trip: self.round_trip, jitter: Span::ZERO };
        SimulatedFleet {
            cells: 1,
            clients: 1,
            schedulers: self.schedulers,
            workers: WorkerPlan::alike(self.workers, self.slots, &[]),
            latency,
        }
    }

    pub(crate) fn plan(self) -> Plan {
        let (task, slots) =
            (TaskKind::Sleep(self.lengths.parse().unwrap()), self.workers * self.slots);
        Plan {
            stream: Default::default(),
            pacing: match self.demand {
                Demand::Load(load) => Pacing::Open {
                    tasks_per_sec: load * f64::from(slots) / task.mean().as_secs_f64(),
                    arrivals: Arrivals::Poisson,
                },
                Demand::InFlight(in_flight) => Pacing::Closed { in_flight },
            },
            shape: Shape {
                width: self.width.parse().unwrap(),
                task,
                same_duration: self.same_duration,
                ..Shape::default()
            },
            terms: Terms {
                class: Class {
                    placement: PlacementTerms { policy: self.policy, ..PlacementTerms::default() },
                    attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
                    ..Class::default()
                },
                retries: 3,
                ..Terms::default()
            },
            warmup: Span::from_secs_f64(self.warmup),
            duration: Span::from_secs_f64(self.seconds),
            drain: Span::FOREVER,
            max_wait: None,
            seed: 1,
        }
    }

    pub(crate) fn run(self) -> Results {
        let (fleet, plan) = (self.fleet(), self.plan());
        let slots = fleet.total_slots();
        let mut simulated = simulate(&fleet, std::slice::from_ref(&plan), &[], &mut |_, _| true);
        let measurement = simulated.measurements.remove(0);
        assert_eq!(measurement.tasks.succeeded, measurement.tasks.submitted, "{self:?}");
        Results {
            response: measurement.job_response.total(),
            ideal: Ideal::replay(&[(&plan, &measurement)], slots).remove(0).response,
            messages_per_task: simulated.messages as f64 / measurement.sent_in_all as f64,
            utilization: measurement.slot_seconds / slots as f64 / self.seconds,
            measurement,
        }
    }
}

impl Results {
    pub(crate) fn mean_over_ideal(&self) -> f64 {
        self.response.mean() / self.ideal.mean()
    }

    pub(crate) fn over_ideal_at(&self, quantile: f64) -> f64 {
        self.response.value_at_quantile(quantile) as f64
            / self.ideal.value_at_quantile(quantile) as f64
    }
}
