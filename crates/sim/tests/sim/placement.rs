//! How near `adaptive` comes to the ideal, on small versions of the scenarios in the manual.

use spadger_core::Span;
use spadger_wire::{Policy, Work};

use crate::rig::{Layout, Rig, sleeps, terms};
use crate::runs::{Demand, Scenario, USUAL};

#[test]
fn adaptive_stays_near_the_ideal_on_few_messages() {
    for (scenario, most) in [
        (Scenario { width: "1", ..USUAL }, 1.03),
        (Scenario { workers: 1_000, seconds: 2.0, ..USUAL }, 1.04),
        (Scenario { workers: 1_000, demand: Demand::Load(0.95), seconds: 2.0, ..USUAL }, 1.06),
        (
            Scenario {
                workers: 3_000,
                width: "100",
                demand: Demand::Load(0.8),
                seconds: 0.7,
                ..USUAL
            },
            1.03,
        ),
        (
            Scenario {
                slots: 8,
                width: "1..40",
                lengths: "lognormal:100ms",
                same_duration: false,
                demand: Demand::Load(0.92),
                ..USUAL
            },
            1.03,
        ),
        (Scenario { workers: 1_000, lengths: "exp:10ms", seconds: 0.3, ..USUAL }, 1.55),
    ] {
        let results = scenario.run();
        assert!(
            results.mean_over_ideal() <= most,
            "{} for {scenario:?}",
            results.mean_over_ideal()
        );
        assert!(results.messages_per_task < 15.0, "{} for {scenario:?}", results.messages_per_task);
    }
}

#[test]
fn short_jobs_do_not_queue_behind_long_ones() {
    let scenario = Scenario {
        width: "4",
        lengths: "mix:2%=5s,98%=exp:50ms",
        demand: Demand::Load(0.88),
        seconds: 15.0,
        ..USUAL
    };
    assert!(scenario.run().over_ideal_at(0.5) <= 1.12);
}

#[test]
fn one_slot_workers_keep_a_short_tail() {
    let fleet =
        Scenario { schedulers: 2, workers: 16, slots: 1, round_trip: Span::micros(200), ..USUAL };
    let scenario =
        Scenario { width: "1", lengths: "10ms", demand: Demand::Load(0.8), seconds: 20.0, ..fleet };
    assert!(scenario.run().over_ideal_at(0.99) <= 1.25);
}

#[test]
fn prefetch_keeps_slots_busy_with_tasks_as_long_as_the_round_trip() {
    for lengths in ["1ms", "exp:1ms"] {
        let scenario = Scenario {
            workers: 50,
            width: "1",
            lengths,
            demand: Demand::InFlight(800),
            warmup: 0.05,
            seconds: 0.2,
            ..USUAL
        };
        assert!(scenario.run().utilization >= 0.9, "{lengths}");
        assert!(
            Scenario { policy: Policy::Sparrow, ..scenario }.run().utilization <= 0.5,
            "{lengths}"
        );
    }
}

#[test]
fn adaptive_is_no_worse_than_sparrow() {
    let small = Scenario { workers: 50, ..USUAL };
    for scenario in [
        Scenario { demand: Demand::Load(0.1), ..small },
        Scenario { lengths: "exp:10ms", demand: Demand::Load(0.5), seconds: 2.0, ..small },
        Scenario { lengths: "exp:1ms", demand: Demand::Load(0.2), seconds: 0.5, ..small },
        Scenario { width: "50", demand: Demand::Load(0.8), seconds: 30.0, ..small },
        Scenario {
            slots: 1,
            width: "5",
            lengths: "pareto:10ms",
            same_duration: false,
            demand: Demand::Load(0.7),
            ..small
        },
        Scenario {
            schedulers: 50,
            workers: 20,
            slots: 16,
            width: "3",
            lengths: "exp:30ms",
            seconds: 3.0,
            ..small
        },
        Scenario {
            lengths: "mix:1%=1s,99%=exp:500us",
            same_duration: false,
            demand: Demand::Load(0.6),
            ..small
        },
    ] {
        let [adaptive, sparrow] = [Policy::Adaptive, Policy::Sparrow]
            .map(|policy| Scenario { policy, ..scenario }.run().response.mean());
        assert!(adaptive <= 1.02 * sparrow, "{adaptive} against {sparrow} for {scenario:?}");
    }
}

#[test]
fn every_policy_finishes_a_wide_job_on_one_worker_and_one_task_on_many() {
    for policy in Policy::ALL {
        for (workers, width, tasks) in [(1, "1000", 1_000), (1_000, "1", 1)] {
            let one_job = Scenario {
                workers,
                width,
                policy,
                demand: Demand::InFlight(tasks),
                seconds: 1e-6,
                ..USUAL
            };
            assert_eq!(one_job.run().measurement.tasks.succeeded, tasks, "{policy:?}");
        }
    }
}

#[test]
fn empty_tasks_find_the_one_worker_that_is_not_busy() {
    for (workers, retries) in [(16, 3), (16, 0), (200, 3)] {
        let mut rig = Rig::running(Layout { workers, slots: 1, ..Layout::default() });
        rig.submit(terms(retries), sleeps(workers as usize - 1, 60_000));
        rig.run_for(Span::secs(5));
        let tags = rig.submit(terms(retries), vec![Work::Noop; 1_000]);
        // Without retries there is no prefetch, and each task takes a round trip.
        rig.run_for(Span::millis(if retries == 0 { 1_200 } else { 200 }));
        assert!(
            rig.audit().tasks[tags].iter().all(|task| task.outcome.is_some()),
            "{workers} workers, {retries} retries"
        );
    }
}

#[test]
fn prefetched_tasks_are_handed_back_when_tasks_turn_long() {
    let mut rig = Rig::running(Layout { workers: 8, slots: 2, ..Layout::default() });
    for _ in 0..50 {
        rig.submit(terms(3), vec![Work::Noop; 200]);
        rig.run_for(Span::millis(2));
    }
    let tags = rig.submit(terms(3), sleeps(16, 10_000));
    rig.run_for(Span::millis(50));
    assert!(
        rig.audit().tasks[tags].iter().all(|task| task.starts.len() == 1),
        "the long tasks have not all found a slot"
    );
}

#[test]
fn a_deep_backlog_costs_no_more_messages_a_task() {
    for policy in Policy::ALL {
        let backlog = |tasks| Scenario {
            workers: 8,
            policy,
            lengths: "1ms",
            demand: Demand::InFlight(tasks),
            seconds: 1e-6,
            ..USUAL
        };
        let [shallow, deep] = [1_000, 100_000].map(|tasks| backlog(tasks).run().messages_per_task);
        assert!(deep <= 2.0 * shallow, "{policy:?}: {shallow} and {deep}");
    }
}
