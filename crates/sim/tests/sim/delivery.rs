//! The delivery promise, one named case at a time.

use spadger_client::Terms;
use spadger_core::Span;
use spadger_sim::{Actor, Latency};
use spadger_wire::{AttemptTerms, Class, Needs, PlacementTerms, Policy, Status, Work};

use crate::rig::{Joining, Layout, Rig, sleeps, terms};

const MS: Span = Span::millis(1);

fn count(rig: &Rig, status: Status) -> usize {
    rig.audit()
        .tasks
        .iter()
        .filter(|task| task.outcome.is_some_and(|(_, ended, _)| ended == status))
        .count()
}

fn starts(rig: &Rig) -> usize {
    rig.audit().tasks.iter().map(|task| task.starts.len()).sum()
}

fn running(rig: &mut Rig) -> u32 {
    let load = |rig: &mut Rig, host| match &rig.cluster.peek(host)?.machine().actor {
        Actor::Worker(worker) => Some(worker.load().running),
        _ => None,
    };
    rig.workers().filter_map(|host| load(rig, host)).sum()
}

/// Submits a job of short tasks every 10 ms, for `span`.
fn keep_busy(rig: &mut Rig, retries: u8, span: Span) {
    for _ in 0..span.0 / Span::millis(10).0 {
        rig.submit(terms(retries), sleeps(3, 15));
        rig.run_for(Span::millis(10));
    }
}

fn all_ran_once(rig: &mut Rig) {
    rig.finish(true).unwrap();
    let tasks = rig.audit().tasks.len();
    assert_eq!((count(rig, Status::Succeeded), starts(rig)), (tasks, tasks));
}

#[test]
fn a_dead_or_frozen_schedulers_work_flows_again_within_100_ms() {
    for fail in [|rig: &mut Rig| rig.crash(0), |rig: &mut Rig| rig.cluster.pause(0)] {
        let mut rig = Rig::running(Layout { slots: 8, ..Layout::default() });
        keep_busy(&mut rig, 0, Span::millis(200));
        fail(&mut rig);
        keep_busy(&mut rig, 0, Span::millis(20));
        let recovery = rig.run_until(Span::secs(1), MS, |rig| {
            rig.audit().tasks.iter().all(|task| !task.starts.is_empty())
        });
        assert!(recovery.unwrap() + Span::millis(20) <= Span::millis(100), "{recovery:?}");
        rig.cluster.resume(0);
        all_ran_once(&mut rig);
    }
}

#[test]
fn a_fleet_so_large_that_it_seldom_pings_still_finds_schedulers_that_all_restarted() {
    let mut rig = Rig::running(Layout { schedulers: 4, workers: 300, ..Layout::default() });
    rig.submit(terms(0), sleeps(20, 60_000));
    rig.run_for(Span::millis(500));
    let old = rig.cluster.peek(rig.workers().start).unwrap().schedulers();
    rig.schedulers().for_each(|host| rig.crash(host));
    rig.schedulers().for_each(|host| rig.start(host));
    let gathered = rig.run_until(Span::secs(8), Span::millis(100), |rig| {
        rig.workers().all(|host| {
            let known = rig.cluster.peek(host).unwrap().schedulers();
            known.len() == 4 && known.iter().all(|member| !old.contains(member))
        })
    });
    assert!(gathered.is_some());
    all_ran_once(&mut rig);
}

#[test]
fn running_tasks_outlive_the_only_scheduler() {
    let mut rig = Rig::running(Layout { schedulers: 1, ..Layout::default() });
    rig.submit(terms(0), sleeps(20, 3_000));
    rig.run_for(Span::millis(100));
    rig.crash(0);
    rig.run_for(Span::secs(20));
    rig.start(0);
    all_ran_once(&mut rig);
}

#[test]
fn a_scheduler_and_its_client_that_freeze_together_lose_nothing() {
    let mut rig = Rig::running(Layout { schedulers: 1, ..Layout::default() });
    rig.submit(terms(0), sleeps(20, 1_000));
    rig.run_for(Span::millis(100));
    let frozen = [0, rig.clients().start];
    frozen.iter().for_each(|&host| rig.cluster.pause(host));
    rig.run_for(Span::secs(20));
    frozen.iter().for_each(|&host| rig.cluster.resume(host));
    all_ran_once(&mut rig);
}

#[test]
fn a_task_that_outlasts_every_timeout_tenfold_runs_once() {
    let mut rig = Rig::running(Layout::default());
    rig.submit(terms(3), sleeps(1, 600_000));
    all_ran_once(&mut rig);
}

#[test]
fn a_dead_worker_costs_its_running_task_and_none_of_its_reservations() {
    let mut rig = Rig::running(Layout { schedulers: 1, workers: 2, slots: 1, ..Layout::default() });
    rig.submit(terms(0), sleeps(200, 100));
    rig.run_for(Span::millis(50));
    rig.crash(rig.workers().start);
    rig.finish(false).unwrap();
    assert_eq!(
        (count(&rig, Status::Lost), count(&rig, Status::Succeeded), starts(&rig)),
        (1, 199, 200)
    );
}

#[test]
fn a_dead_workers_tasks_restart_within_a_second() {
    for seed in 0..20 {
        let mut rig = Rig::running(Layout { seed, ..Layout::default() });
        rig.submit(terms(1), sleeps(1, 5_000));
        rig.run_for(Span::millis(1_000 + 7 * seed));
        let (_, host) = rig.audit().tasks[0].starts[0];
        rig.crash(host);
        assert!(rig.run_until(Span::secs(1), MS, |rig| starts(rig) == 2).is_some(), "seed {seed}");
        rig.finish(false).unwrap();
    }
}

#[test]
fn a_task_that_kills_its_workers_fails_alone() {
    let mut rig = Rig::running(Layout::default());
    for tag in 0..1_000 {
        rig.submit(terms(2), sleeps(1, 2));
        match tag {
            400 => rig.poison(tag),
            700 => rig.crash(1),
            800 => rig.start(1),
            _ => {}
        }
        rig.run_for(MS);
    }
    rig.finish(false).unwrap();
    assert_eq!((count(&rig, Status::Lost), count(&rig, Status::Succeeded)), (1, 999));
    assert_eq!(rig.audit().tasks[400].starts.len(), 3);
}

#[test]
fn draining_every_node_in_turn_spends_no_retry() {
    let mut rig = Rig::running(Layout::default());
    for host in 0..rig.workers().end {
        keep_busy(&mut rig, 3, Span::millis(100));
        rig.drain(host);
        keep_busy(&mut rig, 3, Span::millis(200));
        assert!(rig.cluster.peek(host).is_none(), "host {host} is still draining");
        rig.start(host);
        keep_busy(&mut rig, 3, Span::secs(1));
    }
    all_ran_once(&mut rig);
}

#[test]
fn an_outcome_from_an_attempt_that_was_given_up_on_is_ignored() {
    let mut rig = Rig::running(Layout::default());
    rig.submit(terms(1), sleeps(1, 2_000));
    rig.run_for(Span::millis(100));
    let (began, host) = rig.audit().tasks[0].starts[0];
    rig.cluster.pause(host);
    rig.run_for(Span::millis(1_500));
    rig.cluster.resume(host);
    rig.finish(false).unwrap();
    let task = rig.audit().tasks[0].clone();
    let (ended, status, retries) = task.outcome.unwrap();
    assert_eq!((status, retries, task.starts.len()), (Status::Succeeded, 1, 2));
    assert!(ended - began > Span::millis(2_500));
}

#[test]
fn every_slot_works_after_a_link_is_cut_five_times() {
    let mut rig = Rig::running(Layout { schedulers: 1, workers: 1, slots: 4, ..Layout::default() });
    // The long cuts end the connection, so the short ones after them fall in its next handshake.
    for (cut, whole) in [(900, 2), (30, 1), (900, 1), (5, 300), (700, 100)] {
        rig.submit(terms(9), sleeps(8, 20));
        rig.cluster.cut(0, 1);
        rig.cluster.cut(1, 0);
        rig.run_for(Span::millis(cut));
        rig.cluster.heal(0, 1);
        rig.cluster.heal(1, 0);
        rig.run_for(Span::millis(whole));
    }
    rig.finish(false).unwrap();
    rig.submit(terms(0), sleeps(4, 1_000));
    rig.run_for(Span::millis(10));
    assert_eq!((count(&rig, Status::Succeeded), running(&mut rig)), (40, 4));
}

#[test]
fn a_link_that_was_cut_long_ago_costs_nothing_in_a_failover() {
    let mut rig = Rig::running(Layout { schedulers: 1, workers: 1, ..Layout::default() });
    rig.submit(terms(0), sleeps(1, 500));
    rig.run_for(Span::millis(10));
    rig.cluster.cut(1, 0);
    rig.run_for(Span::secs(40));
    rig.cluster.heal(1, 0);
    rig.run_for(rig.layout.grace * 2);

    rig.submit(terms(0), sleeps(10, 1_000));
    rig.run_for(Span::millis(100));
    rig.crash(0);
    rig.start(0);
    rig.finish(false).unwrap();
    assert_eq!((count(&rig, Status::Lost), count(&rig, Status::Succeeded)), (1, 10));
}

#[test]
fn the_fleet_reforms_when_every_scheduler_moves_behind_one_name() {
    let mut rig =
        Rig::running(Layout { schedulers: 3, joining: Joining::ByName, ..Layout::default() });
    keep_busy(&mut rig, 0, Span::millis(100));
    for host in rig.schedulers() {
        rig.crash(host);
        rig.cluster.readdress(host);
    }
    rig.schedulers().for_each(|host| rig.start(host));
    keep_busy(&mut rig, 0, Span::millis(100));
    all_ran_once(&mut rig);
    let client = rig.clients().start;
    let whole = |rig: &mut Rig| {
        rig.client(client)
            .map(|client| client.view())
            .is_some_and(|view| (view.schedulers, view.workers, view.uniform) == (3, 4, true))
    };
    assert!(rig.run_until(Span::secs(10), Span::millis(100), whole).is_some());
}

#[test]
fn the_fleet_outlives_its_only_seed() {
    let mut rig =
        Rig::running(Layout { schedulers: 3, joining: Joining::FirstAddress, ..Layout::default() });
    rig.crash(0);
    keep_busy(&mut rig, 0, Span::secs(3));
    all_ran_once(&mut rig);
    assert_eq!(rig.client(rig.clients().start).unwrap().view().schedulers, 2);
}

#[test]
fn a_cancel_in_any_state_gives_one_outcome_and_frees_the_slot() {
    for policy in Policy::ALL {
        // From before the submission leaves, through probing and running, to after the outcome.
        for micros in (0..8_000).step_by(250) {
            let mut rig = Rig::running(Layout { workers: 2, slots: 1, ..Layout::default() });
            let terms = Terms {
                class: Class {
                    placement: PlacementTerms { policy, ..terms(3).class.placement },
                    ..terms(3).class
                },
                retries: 3,
                ..Terms::default()
            };
            let tags = rig.submit(terms, [sleeps(2, 1), sleeps(4, 3_600_000)].concat());
            rig.run_for(Span::micros(micros));
            for _ in 0..2 {
                tags.clone().chain([999]).for_each(|tag| rig.cancel(tag));
                rig.run_for(Span::millis(10));
            }
            assert!(
                rig.audit().is_settled() && count(&rig, Status::Cancelled) >= 4,
                "{policy:?} at {micros} µs"
            );
            rig.finish(true).unwrap();
        }
    }
}

#[test]
fn a_timeout_stops_each_attempt() {
    let mut rig = Rig::running(Layout::default());
    rig.submit(
        Terms {
            class: Class {
                attempt: AttemptTerms {
                    timeout: Some(Span::millis(50)),
                    ..AttemptTerms::default()
                },
                ..Class::default()
            },
            retries: 2,
            ..Terms::default()
        },
        sleeps(1, 3_600_000),
    );
    rig.run_for(Span::millis(200));
    assert_eq!((count(&rig, Status::TimedOut), starts(&rig), running(&mut rig)), (1, 3, 0));
}

#[test]
fn long_timeouts_leave_no_timers_behind() {
    let mut rig = Rig::running(Layout { slots: 256, ..Layout::default() });
    let class = Class {
        attempt: AttemptTerms { timeout: Some(Span::secs(12 * 3600)), ..terms(3).class.attempt },
        ..terms(3).class
    };
    rig.submit(
        Terms { class, retries: 3, ..Terms::default() },
        [vec![Work::Noop; 99_000], sleeps(1_000, 1)].concat(),
    );
    // Finishing includes that no machine has a deadline.
    all_ran_once(&mut rig);
}

#[test]
fn a_dead_clients_tasks_are_cancelled_after_the_grace_period() {
    let mut rig =
        Rig::running(Layout { keep_for: spadger_worker::WorkerConfig::GRACE, ..Layout::default() });
    rig.submit(terms(0), sleeps(20, 3_600_000));
    rig.run_for(Span::millis(100));
    rig.crash(rig.clients().start);
    rig.run_for(Span::secs(60));
    assert_eq!(running(&mut rig), 8);
    rig.run_for(Span::secs(20));
    assert_eq!((running(&mut rig), starts(&rig)), (0, 8));
    rig.finish(false).unwrap();
}

#[test]
fn a_client_that_returns_finds_its_outcomes_or_after_the_grace_period_a_loss() {
    for (away, status) in [(30, Status::Succeeded), (100, Status::Lost)] {
        let mut rig = Rig::running(Layout {
            keep_for: spadger_worker::WorkerConfig::GRACE,
            ..Layout::default()
        });
        rig.submit(terms(0), sleeps(4, 20_000));
        rig.run_for(Span::millis(100));
        rig.cluster.pause(rig.clients().start);
        rig.run_for(Span::secs(away));
        rig.cluster.resume(rig.clients().start);
        rig.finish(false).unwrap();
        assert_eq!((count(&rig, status), starts(&rig)), (4, 4));
    }
}

#[test]
fn a_slow_link_sets_off_no_failover() {
    let latency = Latency { round_trip: Span::millis(300), jitter: Span::millis(30) };
    let mut rig = Rig::running(Layout { latency, slots: 64, ..Layout::default() });
    keep_busy(&mut rig, 0, Span::secs(5));
    all_ran_once(&mut rig);
    assert_eq!(rig.client(rig.clients().start).unwrap().failovers(), 0);
}

#[test]
fn a_scheduler_that_keeps_stalling_is_given_longer() {
    let mut rig = Rig::running(Layout::default());
    for _ in 0..40 {
        rig.cluster.pause(0);
        keep_busy(&mut rig, 0, Span::millis(150));
        rig.cluster.resume(0);
        keep_busy(&mut rig, 0, Span::millis(100));
    }
    all_ran_once(&mut rig);
    let failovers = rig.client(rig.clients().start).unwrap().failovers();
    assert!((1..=3).contains(&failovers), "{failovers} failovers in 40 stalls");
}

#[test]
fn a_frozen_peer_holds_up_no_one_elses_job() {
    let mut rig = Rig::running(Layout { clients: 2, ..Layout::default() });
    let (frozen, other) = (rig.clients().start, rig.clients().start + 1);
    rig.submit_from(frozen, terms(0), sleeps(40, 1));
    rig.run_for(MS);
    rig.cluster.pause(frozen);
    rig.run_for(Span::millis(50));
    rig.cluster.pause(rig.workers().start);
    let tags = rig.submit_from(other, terms(0), sleeps(30, 1));
    rig.run_for(Span::millis(50));
    assert!(rig.audit().tasks[tags].iter().all(|task| task.outcome.is_some()));
}

#[test]
fn clients_that_restart_together_never_take_each_others_outcomes() {
    let mut rig =
        Rig::running(Layout { clients: 8, keep_for: Span::secs(300), ..Layout::default() });
    for _ in 0..5 {
        rig.clients().for_each(|host| rig.crash(host));
        for host in rig.clients() {
            rig.start(host);
            rig.submit_from(host, terms(0), sleeps(5, 10));
        }
        rig.run_for(Span::millis(20));
    }
    rig.finish(true).unwrap();
    assert!(count(&rig, Status::Succeeded) >= 40);
}

#[test]
fn an_outage_of_any_length_up_to_20_s_loses_nothing_and_repeats_nothing() {
    for millis in (200..=20_000).step_by(660) {
        let mut rig = Rig::running(Layout { schedulers: 1, workers: 2, ..Layout::default() });
        rig.submit(terms(0), sleeps(30, 1_000));
        rig.run_for(Span::millis(2_500));
        let links: Vec<_> = (1..rig.hosts().end).flat_map(|host| [(0, host), (host, 0)]).collect();
        links.iter().for_each(|&(from, to)| rig.cluster.cut(from, to));
        rig.run_for(Span::millis(millis));
        links.iter().for_each(|&(from, to)| rig.cluster.heal(from, to));
        all_ran_once(&mut rig);
    }
}

#[test]
fn a_scheduler_and_a_worker_that_die_together_lose_a_few_tasks_however_long_the_queue() {
    let only_first = Needs { labels: vec![("name".into(), "2".into())], ..Needs::default() };
    for (needs, most_lost) in [(None, 10), (only_first.shared(), 0)] {
        let mut rig = Rig::running(Layout { workers: 2, ..Layout::default() });
        let terms = Terms {
            class: Class {
                placement: PlacementTerms { needs, ..terms(0).class.placement },
                ..terms(0).class
            },
            ..terms(0)
        };
        rig.submit(terms, sleeps(1_000, 10));
        rig.run_for(Span::millis(500));
        let is_busy = |rig: &mut Rig, host| match &rig.cluster.peek(host).unwrap().machine().actor {
            Actor::Scheduler(scheduler) => scheduler.reading().waiting > 0,
            _ => false,
        };
        let busy = rig.schedulers().find(|&host| is_busy(&mut rig, host)).unwrap();
        rig.crash(busy);
        rig.crash(3);
        rig.finish(false).unwrap();
        let lost = count(&rig, Status::Lost);
        assert!(lost <= most_lost && count(&rig, Status::Succeeded) == 1_000 - lost, "{lost} lost");
    }
}

#[test]
fn a_client_that_outstays_the_grace_period_loses_only_what_ran() {
    let mut rig =
        Rig::running(Layout { keep_for: spadger_worker::WorkerConfig::GRACE, ..Layout::default() });
    rig.submit(terms(0), sleeps(2_000, 1_000));
    rig.run_for(Span::millis(2_500));
    rig.cluster.pause(rig.clients().start);
    rig.run_for(Span::secs(100));
    rig.cluster.resume(rig.clients().start);
    rig.finish(false).unwrap();
    rig.audit().check_losses_are_few(0).unwrap();
    assert_eq!(count(&rig, Status::Lost) + count(&rig, Status::Succeeded), 2_000);
}

#[test]
fn a_dead_clients_waiting_tasks_stop_being_granted_within_a_second() {
    let mut rig = Rig::running(Layout::default());
    rig.submit(terms(3), sleeps(2_000, 100));
    rig.run_for(Span::millis(250));
    rig.crash(rig.clients().start);
    rig.run_for(Span::secs(1));
    let started = starts(&rig);
    rig.run_for(Span::secs(20));
    assert_eq!(starts(&rig), started);
}

/// The cut-off client's tasks hold the only slots, with output that nobody takes. Only an adoption
/// frees them for the other client, whose tasks keep the drain open.
#[test]
fn the_only_scheduler_adopts_while_it_drains() {
    let mut rig = Rig::running(Layout {
        schedulers: 1,
        workers: 1,
        slots: 1,
        clients: 2,
        ..Layout::default()
    });
    rig.make_chatty();
    let (cut_off, other) = (rig.clients().start, rig.clients().start + 1);
    rig.submit_from(cut_off, terms(0), [vec![Work::Noop; 7], sleeps(1, 3_000)].concat());
    rig.run_for(Span::millis(100));
    rig.submit_from(other, terms(0), sleeps(3, 100));
    rig.run_for(Span::millis(10));
    rig.cluster.cut(0, cut_off);
    rig.drain(0);
    rig.run_for(Span::millis(2_500));
    rig.cluster.heal(0, cut_off);
    let drained = rig.run_until(Span::secs(5), MS, |rig| rig.cluster.peek(0).is_none());
    assert!(drained.is_some());
    all_ran_once(&mut rig);
}

#[test]
fn a_worker_leaves_at_once_after_the_only_scheduler_has_drained() {
    let mut rig = Rig::running(Layout { schedulers: 1, workers: 1, ..Layout::default() });
    rig.submit(terms(0), sleeps(1, 1_000));
    rig.run_for(Span::millis(100));
    rig.drain(0);
    rig.run_for(Span::secs(2));
    rig.drain(1);
    rig.run_for(Span::millis(10));
    assert!(rig.cluster.peek(0).is_none() && rig.cluster.peek(1).is_none());
    all_ran_once(&mut rig);
}
