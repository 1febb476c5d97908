//! The simulator against figures that it had no part in.

use spadger_core::Span;
use spadger_wire::Policy;

use crate::runs::{Demand, Scenario, USUAL};

/// Mean job delay in milliseconds from Sparrow's own simulators (radlab/sparrow), for 1,000
/// workers and 10-task jobs. They leave out the half round trip that brings an outcome back.
#[test]
fn the_published_policies_match_sparrows_own_simulators() {
    for (load, expected) in [(0.5, [1.5, 1.5, 2.4]), (0.8, [3.8, 16.0, 42.9])] {
        for (policy, expected) in
            [Policy::Sparrow, Policy::Batch, Policy::PerTask].into_iter().zip(expected)
        {
            let results = Scenario {
                workers: 1_000,
                policy,
                demand: Demand::Load(load),
                warmup: 1.0,
                seconds: 3.0,
                ..USUAL
            }
            .run();
            let delay = results.measurement.job_delay.mean() / 1e6 - 0.5;
            assert!(
                (delay - expected).abs() <= f64::max(0.3 * expected, 1.0),
                "{policy:?} at {load}: {delay} ms"
            );
        }
    }
}

#[test]
fn random_placement_is_an_m_m_4_queue() {
    for (load, exact) in [(0.5, 108.7), (0.8, 174.6)] {
        let scenario = Scenario {
            workers: 50,
            policy: Policy::Random,
            width: "1",
            round_trip: Span::ZERO,
            ..USUAL
        };
        let mean =
            Scenario { demand: Demand::Load(load), warmup: 10.0, seconds: 150.0, ..scenario }
                .run()
                .response
                .mean()
                / 1e6;
        assert!((mean / exact - 1.0).abs() < 0.05, "at {load}: {mean} ms");
    }
}

#[test]
fn one_scheduler_with_no_network_and_a_probe_for_every_worker_is_the_ideal() {
    let scenario = Scenario {
        schedulers: 1,
        workers: 1,
        slots: 16,
        round_trip: Span::ZERO,
        same_duration: false,
        ..USUAL
    };
    let results = Scenario { policy: Policy::Sparrow, seconds: 60.0, ..scenario }.run();
    assert_eq!(results.response, results.ideal);
}
