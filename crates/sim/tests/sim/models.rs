//! The models of other architectures behave as their families are known to.

use std::sync::Arc;

use rand::RngExt;
use spadger_core::{Span, TenantId, seeded};
use spadger_loadgen::{Arrivals, Ideal, Measurement, Pacing, Plan, Waste};
use spadger_sim::{Commit, Decision, Fit, Model, Study, Tuning, study};
use spadger_wire::{Needs, Policy, Profile};

use crate::runs::{Demand, Scenario, USUAL};

const COSTLY: Decision = Decision { per_job: Span::micros(100), per_task: Span::micros(10) };
const SMALL: Scenario = Scenario { workers: 50, same_duration: false, ..USUAL };

struct Trial {
    fleet: spadger_sim::SimulatedFleet,
    plans: Vec<Plan>,
    study: Study,
}

impl Trial {
    /// A stream for each scenario, on the first one's fleet.
    fn new(model: impl Into<Option<Model>>, streams: &[Scenario]) -> Self {
        let mut plans: Vec<_> = streams.iter().map(|stream| stream.plan()).collect();
        (0..).zip(&mut plans).for_each(|(index, plan)| plan.stream.index = index);
        let decisions = vec![COSTLY; plans.len()];
        let study = Study { model: model.into(), tuning: Tuning::default(), decisions };
        Self { fleet: streams[0].fleet(), plans, study }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn needing(self, stream: usize, needs: Needs) -> Self {
        self.with(|trial| trial.plans[stream].terms.class.placement.needs = needs.shared())
    }

    /// Every task must succeed on a worker that may run it. The world checks that slots are free.
    fn run(&self) -> (Vec<Measurement>, Waste) {
        let simulated = study(&self.fleet, &self.plans, &self.study, &mut |_, _| true);
        for Measurement { tasks, .. } in &simulated.measurements {
            assert_eq!(
                (tasks.succeeded, tasks.misplaced),
                (tasks.submitted, 0),
                "{:?}",
                self.study
            );
        }
        (simulated.measurements, simulated.waste.unwrap())
    }

    fn mean(&self, stream: usize) -> f64 {
        self.run().0[stream].job_response.total().mean()
    }
}

#[test]
fn monolithic_with_free_decisions_and_no_network_is_the_ideal() {
    for fit in [Fit::Best, Fit::Worst] {
        let trial = Trial::new(Model::Monolithic, &[Scenario { round_trip: Span::ZERO, ..SMALL }])
            .with(|it| (it.study.decisions[0], it.study.tuning.fit) = (Decision::default(), fit));
        let (streams, waste) = trial.run();
        let ideal = Ideal::replay(&[(&trial.plans[0], &streams[0])], trial.fleet.total_slots());
        assert!(streams[0].tasks.succeeded > 5_000);
        assert_eq!(streams[0].job_response.total(), ideal[0].response);
        assert!(waste.idle_slot_share < 1e-9, "{waste:?}");
    }
}

#[test]
fn decisions_cap_the_rate_at_what_their_cost_implies() {
    // A ten-task job takes 200 µs, so one scheduler places 50,000 tasks a second.
    let flood = Scenario { lengths: "100us", demand: Demand::InFlight(2_000), ..SMALL };
    let flood = Scenario { workers: 200, schedulers: 2, warmup: 0.1, seconds: 0.2, ..flood };
    for (model, per_sec) in [(Some(Model::Monolithic), 50_000.0), (None, 100_000.0)] {
        let (streams, waste) = Trial::new(model, &[flood]).run();
        let share = streams[0].successes_in_window as f64 / flood.seconds / per_sec;
        assert!(
            (share - 1.0).abs() < 0.01 && waste.scheduler_utilization > 0.99,
            "{share} {waste:?}"
        );
    }
}

#[test]
fn monolithic_packs_or_spreads_and_serves_priorities_first() {
    let light = Scenario { demand: Demand::Load(0.2), ..SMALL };
    let [packed, spread] = [Fit::Best, Fit::Worst].map(|fit| {
        let trial = Trial::new(Model::Monolithic, &[light]).with(|it| it.study.tuning.fit = fit);
        trial.run().0[0].workers.len()
    });
    assert!(packed < 35 && spread == 50, "{packed} and {spread}");

    let trial =
        Trial::new(Model::Monolithic, &[Scenario { demand: Demand::Load(1.2), ..SMALL }, light]);
    let behind = trial.mean(1);
    assert!(trial.with(|it| it.plans[1].terms.class.placement.priority = 1).mean(1) < behind / 2.0);
}

#[test]
fn conflicts_grow_with_schedulers_staleness_and_whole_commits() {
    let conflicts = |schedulers, millis, commit| {
        let busy =
            Scenario { schedulers, workers: 500, demand: Demand::Load(0.8), seconds: 2.0, ..SMALL };
        let trial = Trial::new(Model::SharedState, &[busy]).with(|it| {
            (it.study.tuning.staleness, it.study.tuning.commit) = (Span::millis(millis), commit);
        });
        trial.run().1.conflicts
    };
    let steps = [
        conflicts(1, 50, Commit::AllOrNothing),
        conflicts(2, 5, Commit::Incremental),
        conflicts(4, 5, Commit::Incremental),
        conflicts(4, 50, Commit::Incremental),
        conflicts(4, 50, Commit::AllOrNothing),
    ];
    assert!(steps[0] == Some(0) && steps.is_sorted_by(|a, b| a < b), "{steps:?}");
    assert_eq!(conflicts(4, 50, Commit::Queue), None);
}

#[test]
fn two_level_models_converge_on_the_tenants_shares() {
    let greedy =
        Scenario { width: "1", demand: Demand::InFlight(400), warmup: 1.0, seconds: 2.0, ..SMALL };
    let streams = ["exp:50ms", "exp:200ms"].map(|lengths| Scenario { lengths, ..greedy });
    for model in [Model::Offers, Model::Requests] {
        for (weight, expected) in [(1, 0.5), (3, 0.75)] {
            let trial = Trial::new(model, &streams).with(|it| {
                (it.plans[1].stream.tenant.id, it.plans[1].stream.tenant.weight) =
                    (TenantId(1), weight);
            });
            let (used, _) = trial.run();
            let share = used[1].slot_seconds / (used[0].slot_seconds + used[1].slot_seconds);
            assert!((share - expected).abs() < 0.03, "{share} under {model:?}");
        }
    }
}

#[test]
fn a_slow_framework_delays_the_rest_until_its_offers_expire() {
    let quick = Scenario {
        schedulers: 2,
        lengths: "10ms",
        demand: Demand::Load(0.002),
        seconds: 30.0,
        ..SMALL
    };
    let other = Scenario { width: "1", lengths: "1s", demand: Demand::Load(0.02), ..quick };
    let trial = Trial::new(Model::Offers, &[quick, other]);
    let undisturbed = trial.mean(0);
    let slow = trial.with(|it| it.study.decisions[1].per_job = Span::millis(200));
    assert!(slow.mean(0) > 4.0 * undisturbed);
    assert!(slow.run().1.expired_offers == Some(0) && slow.run().1.declined_offers > Some(0));
    let strict = slow.with(|it| it.study.tuning.offer_timeout = Span::millis(2));
    assert!(strict.mean(0) < 1.1 * undisturbed && strict.run().1.expired_offers > Some(0));
}

#[test]
fn requests_wait_for_heartbeats_and_wide_tasks_gather_slots() {
    let lone =
        Scenario { workers: 1, width: "1", lengths: "1ms", demand: Demand::Load(0.001), ..SMALL };
    let trial = Trial::new(Model::Requests, &[Scenario { seconds: 500.0, ..lone }])
        .with(|it| it.study.tuning.heartbeat = Span::millis(100));
    assert!((trial.mean(0) / 52e6 - 1.0).abs() < 0.1, "half a period, a round trip and the task");

    let flood = Scenario { width: "1", demand: Demand::InFlight(400), ..SMALL };
    let wide = |model| {
        let trial = Trial::new(model, &[flood, Scenario { demand: Demand::Load(0.01), ..flood }]);
        trial.needing(1, Needs { slots: 4, ..Needs::default() }).mean(1)
    };
    assert!(wide(Model::Requests) < 500e6 && wide(Model::Offers) > 1e9);
}

#[test]
fn hybrid_beats_sparrow_for_short_jobs_under_a_heavy_tail() {
    let short =
        Scenario { slots: 1, workers: 200, seconds: 60.0, policy: Policy::Sparrow, ..SMALL };
    let streams = [
        Scenario { lengths: "50ms", demand: Demand::Load(0.05), ..short },
        Scenario { lengths: "exp:10s", demand: Demand::Load(0.85), ..short },
    ];
    let [hybrid, sparrow] =
        [Some(Model::Hybrid), None].map(|model| Trial::new(model, &streams).mean(0));
    assert!(hybrid < sparrow / 2.0, "{hybrid} against {sparrow}");
}

#[test]
fn every_model_places_a_burst_that_nearly_fills_the_fleet() {
    let burst = Scenario { workers: 300, slots: 8, lengths: "10s", seconds: 1.0, ..SMALL };
    for model in Model::ALL {
        let trial = Trial::new(model, &[Scenario { demand: Demand::InFlight(2_000), ..burst }]);
        let (streams, waste) = trial.run();
        assert_eq!(streams[0].tasks.succeeded, 2_000);
        assert!(
            streams[0].job_response.total().max() < 10_100_000_000,
            "{model:?} left one queued"
        );
        assert_eq!(waste.conflicts > Some(0), model == Model::SharedState, "{model:?}");
    }
}

#[test]
fn every_model_finishes_any_mix_that_it_accepts() {
    for seed in 0..150 {
        let rng = &mut seeded(seed, 0);
        let mut pick = |count: usize| rng.random_range(0..count);
        let mut stream = || Scenario {
            schedulers: [1, 3, 20][pick(3)],
            workers: [1, 2, 9][pick(3)],
            round_trip: Span::micros([0, 1_000][pick(2)]),
            width: ["1", "1..30"][pick(2)],
            lengths: ["1ms", "exp:20ms", "mix:5%=2s,95%=5ms"][pick(3)],
            demand: [Demand::Load(0.3), Demand::Load(1.5), Demand::InFlight(40)][pick(3)],
            seconds: 0.3,
            ..SMALL
        };
        let (model, streams) = (Model::ALL[seed as usize % 5], [stream(), stream(), stream()]);
        let mut trial = Trial::new(model, &streams);
        let (gpu, worker) = (vec![("gpu".into(), "yes".into())], &mut trial.fleet.workers[0]);
        worker.profile = Arc::new(Profile { labels: gpu.clone(), ..(*worker.profile).clone() });
        worker.speed = 2.0;
        trial.fleet.latency.jitter = Span::micros([0, 700][pick(2)]);
        trial.study.decisions[0] = Decision::default();
        trial.study.tuning = Tuning {
            offer_timeout: Span::micros([50, 1_000_000][pick(2)]),
            heartbeat: Span([1, 10_000_000][pick(2)]),
            staleness: Span::millis([0, 30][pick(2)]),
            commit: [Commit::Incremental, Commit::AllOrNothing, Commit::Queue][pick(3)],
            long_job: Span::millis([0, 20][pick(2)]),
            short_partition: [0.0, 0.9][pick(2)],
            ..Tuning::default()
        };
        if let Pacing::Open { arrivals, .. } = &mut trial.plans[0].pacing {
            *arrivals = Arrivals::Bursts;
        }
        if model != Model::Hybrid {
            trial = trial.needing(1, Needs { labels: gpu, ..Needs::default() });
            trial = trial.needing(2, Needs { slots: 3, ..Needs::default() });
        }
        trial.run();
    }
}
