//! Saying whose tasks run, and leaving: on an order, when idle, or at a deadline.

use spadger_transcript::START;
use spadger_wire::{AttemptTerms, PlacementTerms, Policy, Verdict};

use super::*;

#[test]
fn each_scheduler_hears_of_the_running_tasks_that_it_granted() {
    let (mut t, s1, s2) = worker(4);
    t.hear(s1, push(ANN, 0..2, MS * 500));
    t.hear(s2, push(BOB, 0..1, MS * 500));
    t.wait(MS * 250);
    t.hear(s1, ToWorker::ListOccupants);
    t.hear(s2, ToWorker::ListOccupants);
    t.note("An order to drain comes from every scheduler, and counts once.");
    t.hear(s1, ToWorker::Drain { by: "an operator".into(), timeout: None });
    t.hear(s2, ToWorker::Drain { by: "an operator".into(), timeout: None });
    t.check("occupants");
}

#[test]
fn the_idle_time_counts_from_the_release_of_the_last_outcome() {
    let (mut t, s1, s2) =
        worker_with(WorkerConfig { idle_timeout: Some(MS * 100), ..WorkerConfig::new(1) });
    t.wait(MS * 90);
    t.hear(s1, push(ANN, 0..1, MS * 200));
    t.wait(MS * 210);
    t.hear(s1, ToWorker::Release { attachment: ANN, count: 1 });
    t.wait(MS * 100);
    t.hear(s1, ToWorker::Farewell);
    t.hear(s2, ToWorker::Farewell);
    t.check("idle_timeout");
}

#[test]
fn a_task_that_has_waited_until_there_is_no_time_for_it_goes_back() {
    let (mut t, s1, _) =
        worker_with(WorkerConfig { deadline: Some(START + MS * 100), ..WorkerConfig::new(1) });
    t.connect("s3", Role::scheduler("s3".into()));

    let class = Class {
        placement: PlacementTerms { policy: Policy::Random, ..PlacementTerms::default() },
        attempt: AttemptTerms { timeout: Some(MS * 70), ..AttemptTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, answers: 0, ..grant(ANN, 0..2, MS * 40) }));
    t.wait(MS * 40);
    t.note("A task without a timeout is still taken, and runs on through the drain.");
    t.hear(s1, push(ANN, 2..3, MS * 80));
    t.wait(MS * 80);
    t.check("deadline");
}

#[test]
fn a_shunned_worker_hands_back_what_waits_and_reports_the_cause_until_it_is_cleared() {
    let (mut t, s1, _) = worker(1);
    let judged = |verdict| ToWorker::Judged { attachment: ANN, verdict };
    t.hear(s1, ToWorker::Grant(grant(ANN, 0..3, MS * 2)));
    t.hear(s1, judged(Verdict::Sick("it fails".into())));
    t.wait(MS);
    t.hear(s1, ToWorker::Gauge { query: 0 });
    t.hear(s1, judged(Verdict::Cleared));
    t.hear(s1, ToWorker::Gauge { query: 0 });
    t.check("shunned");
}

#[test]
fn a_drain_stops_tasks_only_at_its_timeout() {
    let (mut t, s1, _) = worker(2);
    t.hear(s1, push(ANN, 0..1, Span::secs(300)));
    t.hear(s1, push(ANN, 1..2, Span::secs(9000)));
    t.hear(s1, ToWorker::Drain { by: "an operator".into(), timeout: None });
    t.wait(Span::secs(600));
    t.hear(s1, ToWorker::Drain { by: "an operator".into(), timeout: Some(Span::secs(10)) });
    t.wait(Span::secs(13));
    t.check("drain_timeout");
}
