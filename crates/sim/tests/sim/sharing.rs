//! Priorities, shares, constraints, preferences and wide tasks, a case at a time.

use std::ops::Range;

use spadger_client::Terms;
use spadger_core::{Span, Time};
use spadger_wire::{AttemptTerms, Class, Needs, PlacementTerms, Policy, Status};

use crate::rig::{Layout, Rig, sleeps, terms};

fn one_worker(slots: u32) -> Rig {
    Rig::running(Layout { schedulers: 1, workers: 1, clients: 2, slots, ..Layout::default() })
}

fn with(class: Class) -> Terms {
    Terms {
        class: Class { attempt: AttemptTerms { prefetch: true, ..class.attempt }, ..class },
        ..terms(1)
    }
}

fn needing(needs: Needs) -> Terms {
    Terms {
        patience: Span::secs(1),
        ..with(Class {
            placement: PlacementTerms { needs: needs.shared(), ..PlacementTerms::default() },
            ..Class::default()
        })
    }
}

fn label(key: &str, value: impl ToString) -> Vec<(String, String)> {
    vec![(key.into(), value.to_string())]
}

/// When and where each task last started.
fn starts(rig: &Rig, tags: Range<usize>) -> Vec<(Time, u32)> {
    rig.audit().tasks[tags].iter().map(|task| *task.starts.last().unwrap()).collect()
}

#[test]
fn a_higher_priority_takes_the_next_slot_ahead_of_tasks_that_are_at_the_worker_already() {
    for policy in Policy::ALL {
        let mut rig = one_worker(2);
        rig.submit(
            with(Class {
                placement: PlacementTerms { policy, ..PlacementTerms::default() },
                ..Class::default()
            }),
            sleeps(300, 1),
        );
        rig.run_for(Span::millis(50));
        let sent = rig.cluster.now();
        let urgent = rig.submit(
            with(Class {
                placement: PlacementTerms { policy, priority: 1, ..PlacementTerms::default() },
                ..Class::default()
            }),
            sleeps(20, 1),
        );
        rig.finish(true).unwrap();

        let (first, last) = (starts(&rig, urgent.clone())[0].0, starts(&rig, urgent)[19].0);
        assert!(first - sent <= Span::millis(4), "{policy:?} {}", first - sent);
        let overtaking =
            starts(&rig, 0..300).iter().filter(|&&(at, _)| first < at && at < last).count();
        assert_eq!(overtaking, 0, "{policy:?}");
    }
}

#[test]
fn only_as_many_preemptible_tasks_make_way_as_need_to_and_they_spend_no_retry() {
    for policy in [Policy::Adaptive, Policy::Random] {
        let mut rig = one_worker(4);
        let class = |priority, preemptible| {
            with(Class {
                placement: PlacementTerms { policy, priority, ..PlacementTerms::default() },
                attempt: AttemptTerms { preemptible, ..AttemptTerms::default() },
                ..Class::default()
            })
        };
        for (priority, preemptible) in [(-2, false), (-1, true), (0, true), (1, true)] {
            rig.submit(class(priority, preemptible), sleeps(1, 1000));
        }
        rig.run_for(Span::millis(100));
        let sent = rig.cluster.now();
        let urgent = rig.submit(class(1, false), sleeps(1, 2000));
        rig.finish(true).unwrap();

        assert!(starts(&rig, urgent)[0].0 - sent < Span::millis(5));
        let runs: Vec<_> = rig.audit().tasks.iter().map(|task| task.starts.len()).collect();
        assert_eq!(runs, [1, 2, 1, 1, 1], "{policy:?}");
    }
}

#[test]
fn shares_follow_the_weights_whatever_the_policies_and_an_idle_tenant_banks_nothing() {
    for policies in [
        [Policy::Adaptive; 2],
        [Policy::Random, Policy::Adaptive],
        [Policy::Sparrow, Policy::Batch],
    ] {
        let mut rig = one_worker(4);
        let [light, heavy] = [rig.clients().start, rig.clients().end - 1];
        let greedy = Class {
            placement: PlacementTerms {
                policy: policies[0],
                probe_ratio: "16".parse().unwrap(),
                ..PlacementTerms::default()
            },
            ..Class::default()
        };
        let first = rig.submit_from(light, with(greedy), sleeps(400, 100));
        rig.run_for(Span::secs(5));
        let window = rig.cluster.now()..rig.cluster.now() + Span::secs(4);
        let second = rig.submit_from(
            heavy,
            with(Class {
                placement: PlacementTerms { policy: policies[1], ..PlacementTerms::default() },
                ..Class::default()
            }),
            sleeps(1000, 20),
        );
        rig.finish(true).unwrap();

        let used = |tags, millis| {
            millis * starts(&rig, tags).iter().filter(|(at, _)| window.contains(at)).count()
        };
        let share = used(second.clone(), 20) as f64 / (used(first, 100) + used(second, 20)) as f64;
        assert!((share - 0.75).abs() < 0.03, "{policies:?} {share}");
    }
}

#[test]
fn a_task_waits_for_a_worker_with_its_label_only_as_long_as_it_may() {
    let mut rig = Rig::running(Layout::default());
    let host = rig.workers().start;
    rig.drain(host);
    rig.run_for(Span::millis(100));
    let (sent, terms) =
        (rig.cluster.now(), needing(Needs { labels: label("name", host), ..Needs::default() }));
    let impatient = rig.submit(terms.clone(), sleeps(1, 1));
    let patient = rig.submit(Terms { patience: Span::secs(10), ..terms }, sleeps(5, 1));
    rig.run_for(Span::secs(3));
    rig.start(host);
    rig.run_for(Span::secs(1));

    let (at, status, retries) = rig.audit().tasks[impatient.start].outcome.unwrap();
    assert_eq!((status, retries, (at - sent).0 / 100_000_000), (Status::Unplaced, 0, 10));
    assert!(starts(&rig, patient).iter().all(|&(_, at)| at == host));
}

#[test]
fn each_attempt_waits_anew_for_a_worker_and_a_task_that_ran_is_never_unplaced() {
    let mut rig = Rig::running(Layout::default());
    let host = rig.workers().start;
    rig.drain(host);
    rig.run_for(Span::millis(100));
    rig.submit(
        needing(Needs { labels: label("name", host), ..Needs::default() }),
        sleeps(1, 9_000),
    );
    rig.run_for(Span::millis(700));
    rig.start(host);
    rig.run_for(Span::secs(1));
    rig.crash(host);
    let waited = rig.run_until(Span::secs(40), Span::millis(10), |rig| rig.audit().is_settled());

    // 30 s to give the worker up, and then the whole second of patience.
    assert!(waited.unwrap() >= Span::secs(31), "{waited:?}");
    assert_eq!(
        (starts(&rig, 0..1).len(), rig.audit().tasks[0].outcome.unwrap().1),
        (1, Status::Lost)
    );
}

#[test]
fn tasks_with_needs_wait_for_a_successor_while_the_only_scheduler_drains() {
    let mut rig = one_worker(2);
    let terms = needing(Needs { labels: label("name", rig.workers().start), ..Needs::default() });
    rig.submit(terms.clone(), sleeps(1, 5_000));
    rig.run_for(Span::millis(100));
    rig.drain(0);
    rig.run_for(Span::millis(100));
    rig.submit(terms, sleeps(1, 1));
    rig.run_for(Span::secs(6));
    rig.start(0);
    rig.finish(true).unwrap();
}

#[test]
fn a_task_takes_another_worker_once_it_has_waited_for_the_preferred_one() {
    let mut rig = Rig::running(Layout::default());
    let (host, sent) = (rig.workers().start, rig.cluster.now());
    let needs =
        Needs { preferred: label("name", host), prefer_wait: Span::millis(50), ..Needs::default() };
    let tags = rig.submit(needing(needs.clone()), sleeps(3, 1000));
    let absent =
        rig.submit(needing(Needs { preferred: label("name", "absent"), ..needs }), sleeps(1, 0));
    rig.finish(true).unwrap();

    let placed: Vec<_> = starts(&rig, tags)
        .iter()
        .map(|&(at, on)| ((at - sent).0 / 50_000_000, on == host))
        .collect();
    assert_eq!(placed, [(0, true), (0, true), (1, false)]);
    assert!(starts(&rig, absent)[0].0 - sent < Span::millis(50));
}

#[test]
fn tasks_mostly_run_where_they_prefer_under_a_backlog() {
    let mut rig = Rig::running(Layout::default());
    let preferred = |tag: usize| 2 + (tag * 7 / 3 % 4) as u32;
    for tag in 0..1000 {
        rig.submit(
            needing(Needs { preferred: label("name", preferred(tag)), ..Needs::default() }),
            sleeps(1, 20),
        );
    }
    rig.finish(true).unwrap();
    let there =
        (0..).zip(starts(&rig, 0..1000)).filter(|&(tag, (_, on))| on == preferred(tag)).count();
    assert!(there > 800, "{there}");
}

#[test]
fn a_wide_task_is_not_starved_by_narrow_ones_that_come_later() {
    for (policy, millis) in
        [(Policy::Adaptive, 10), (Policy::Adaptive, 0), (Policy::Sparrow, 10), (Policy::Random, 10)]
    {
        let (mut rig, mut wide) = (one_worker(4), 0..0);
        let narrow = with(Class {
            placement: PlacementTerms { policy, ..PlacementTerms::default() },
            ..Class::default()
        });
        for round in 0..200 {
            rig.submit(narrow.clone(), sleeps(2, millis));
            if round == 20 {
                let needs = Needs { slots: 4, ..Needs::default() }.shared();
                wide = rig.submit(
                    with(Class {
                        placement: PlacementTerms { needs, ..narrow.class.placement.clone() },
                        ..narrow.class.clone()
                    }),
                    sleeps(1, 10),
                );
            }
            rig.run_for(Span::millis(4));
        }
        rig.finish(true).unwrap();
        let started = starts(&rig, wide.clone())[0].0;
        let overtaking =
            starts(&rig, wide.end..401).iter().filter(|&&(at, _)| at < started).count();
        assert!(overtaking < 60, "{policy:?} {overtaking}");
    }
}
