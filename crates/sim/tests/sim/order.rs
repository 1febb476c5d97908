//! The order of jobs, on whole fleets.

use std::ops::Range;

use spadger_client::Terms;
use spadger_core::{Span, Time};
use spadger_wire::{Class, Order, PlacementTerms};

use crate::rig::{Layout, Rig, sleeps, terms};

fn fleet(schedulers: u32, workers: u32, slots: u32) -> Rig {
    Rig::running(Layout {
        schedulers,
        workers,
        slots,
        clients: 2,
        one_key: true,
        ..Layout::default()
    })
}

/// When each of the tasks that have started did.
fn starts(rig: &Rig, tags: Range<usize>) -> Vec<Time> {
    rig.audit().tasks[tags].iter().filter_map(|task| Some(task.starts.first()?.0)).collect()
}

#[test]
fn a_few_tasks_pass_another_clients_backlog() {
    for schedulers in [1, 2, 4] {
        let mut rig = fleet(schedulers, 2, 2);
        let other = rig.clients().start + 1;
        for _ in 0..1500 {
            rig.submit(terms(0), sleeps(1, 50));
        }
        rig.run_for(Span::secs(1));
        let few = rig.submit_from(other, terms(0), sleeps(3, 1));
        rig.run_for(Span::millis(200));
        assert_eq!(starts(&rig, few).len(), 3, "with {schedulers} schedulers");
    }
}

#[test]
fn clients_share_the_slots_whoever_came_first_and_however_long_their_tasks() {
    let mut rig = fleet(1, 4, 2);
    let other = rig.clients().start + 1;
    let first = rig.submit(terms(0), sleeps(2000, 200));
    rig.run_for(Span::secs(20));
    let before = starts(&rig, first.clone()).len();
    let second = rig.submit_from(other, terms(0), sleeps(2000, 20));
    rig.run_for(Span::secs(5));
    let first_had = 200 * (starts(&rig, first).len() - before);
    let second_had = 20 * starts(&rig, second).len();
    assert!(first_had.abs_diff(second_had) < 6000, "{first_had} and {second_had} ms of 40,000");
}

#[test]
fn a_small_job_gets_the_next_slots_anywhere_unless_it_goes_oldest_first() {
    for (order, passes) in [(Order::LeastServed, true), (Order::Oldest, false)] {
        let terms = Terms {
            class: Class {
                placement: PlacementTerms { order, ..terms(1).class.placement },
                ..terms(1).class
            },
            ..terms(1)
        };
        let mut rig = fleet(3, 40, 1);
        // Every slot is taken for 10 s, and one comes free every 250 ms.
        let staggered =
            (0..200).flat_map(|task| sleeps(1, if task < 40 { 250 * (task + 1) } else { 10_000 }));
        rig.submit(terms.clone(), staggered.collect());
        rig.run_for(Span::secs(11));
        let small = rig.submit(terms, sleeps(2, 10));
        rig.run_for(Span::millis(600));
        assert_eq!(starts(&rig, small).len(), if passes { 2 } else { 0 }, "{order:?}");
    }
}

#[test]
fn a_large_job_goes_on_under_an_endless_stream_of_small_ones() {
    let mut rig = fleet(2, 2, 2);
    let large = rig.submit(terms(1), sleeps(30, 100));
    // These alone would fill the fleet.
    for _ in 0..500 {
        rig.submit(terms(1), sleeps(2, 40));
        rig.run_for(Span::millis(20));
    }
    assert!(starts(&rig, large).len() >= 12);
}

#[test]
fn a_burst_of_equal_jobs_goes_in_order() {
    let mut rig = fleet(3, 2, 2);
    let jobs: Vec<_> = (0..30).map(|_| rig.submit(terms(1), sleeps(40, 100))).collect();
    // Each takes a second of the whole fleet, so in strict order 15 would have started all their tasks.
    rig.run_for(Span::secs(15));
    let started = jobs.into_iter().filter(|job| starts(&rig, job.clone()).len() == 40).count();
    assert!(started >= 14, "{started}");
}

#[test]
fn a_small_job_passes_its_clients_huge_first_one() {
    let mut rig = fleet(1, 2, 2);
    rig.submit(terms(1), sleeps(1000, 100));
    rig.run_for(Span::secs(5));
    let small = rig.submit(terms(1), sleeps(3, 10));
    rig.run_for(Span::millis(200));
    assert_eq!(starts(&rig, small).len(), 3);
}

#[test]
fn an_older_job_keeps_its_place_while_its_client_is_paused() {
    for schedulers in [1, 2] {
        let terms = Terms {
            class: Class {
                placement: PlacementTerms { order: Order::Oldest, ..terms(0).class.placement },
                ..terms(0).class
            },
            ..terms(0)
        };
        let mut rig = fleet(schedulers, 2, 2);
        let (first, second) = (rig.clients().start, rig.clients().start + 1);
        let older = rig.submit(terms.clone(), sleeps(40, 500));
        rig.run_for(Span::millis(100));
        let younger = rig.submit_from(second, terms, sleeps(200, 500));
        rig.run_for(Span::secs(1));
        rig.cluster.pause(first);
        rig.run_for(Span::secs(2));
        rig.cluster.resume(first);
        let passed = starts(&rig, younger.clone()).len();
        rig.run_for(Span::secs(3));
        assert_eq!(starts(&rig, younger).len(), passed, "with {schedulers} schedulers");
        assert!(starts(&rig, older).len() > 30);
    }
}

#[test]
fn narrow_jobs_of_long_tasks_do_not_hold_up_a_wide_job_of_short_ones() {
    let mut rig = fleet(2, 4, 2);
    for _ in 0..50 {
        rig.submit(terms(1), sleeps(2, 2000));
    }
    let wide = rig.submit(terms(1), sleeps(200, 20));
    rig.run_for(Span::secs(6));
    assert_eq!(starts(&rig, wide).len(), 200);
}
