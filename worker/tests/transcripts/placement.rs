//! Each mechanism of docs/scheduling.md and docs/sharing.md.

use spadger_wire::{AttemptTerms, Needs, PlacementTerms};

use super::*;

#[test]
fn reservations_are_served_in_order_as_slots_come_free() {
    let (mut t, s1, s2) = worker(1);
    t.note("The slot is free, so the first reservation draws an ask. The others wait behind it.");
    t.hear(s1, ToWorker::Probe(probe(ANN, 1)));
    t.hear(s2, ToWorker::Probe(probe(ANN, 1)));
    t.hear(s1, ToWorker::Probe(probe(ANN, 2)));
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.hear(s1, ToWorker::Gauge { query: 1 });
    t.wait(MS * 10);
    t.note("That job has been placed elsewhere, so the next reservation has its turn.");
    t.hear(s2, ToWorker::Refuse { count: 1 });
    t.note("With nothing left in the queue, the idle slot is offered to one scheduler.");
    t.hear(s1, ToWorker::Withdraw { pool: PoolId(ANN.id), count: u32::MAX });
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.hear(s1, ToWorker::Release { attachment: ANN, count: 1 });
    assert!(t.machine.is_idle());
    t.check("reservations");
}

#[test]
fn a_knock_counts_only_if_there_is_room() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, knock(probe(ANN, 3)));
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.note("The slot is taken, so this one leaves nothing in the queue.");
    t.hear(s2, knock(probe(ANN, 1)));
    t.wait(MS * 10);
    t.check("knocks");
}

#[test]
fn an_offered_slot_goes_to_whoever_comes_first() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.note("The offer goes with the outcome, and draws a grant.");
    t.wait(MS * 10);
    t.hear(s1, push(ANN, [1], MS * 10));
    t.wait(MS * 10);
    t.note("This time a probe is first, so the grant finds no slot and goes straight back.");
    t.hear(s2, ToWorker::Probe(probe(BOB, 1)));
    t.hear(s1, push(ANN, [2], MS * 10));
    t.check("offers");
}

#[test]
fn last_attempts_are_fetched_ahead_only_once_tasks_have_proved_short() {
    let (mut t, s1, _) = worker(1);
    t.hear(s1, ToWorker::Probe(Probe { lead: Lead::EarlyIfShort, ..probe(ANN, 8) }));
    for index in 0..5 {
        t.hear(s1, ToWorker::Grant(grant(ANN, [index], Span::micros(100))));
        t.wait(Span::micros(100));
    }
    t.check("last_attempts");
}

#[test]
fn short_tasks_behind_a_backlog_are_fetched_and_reported_in_bulk() {
    let (mut t, s1, _) = worker(1);
    for index in 0..100 {
        t.hear(s1, ToWorker::Grant(grant(ANN, [index], MS)));
        t.wait(MS);
    }
    t.skip_to_here();
    t.note(
        "Tasks have been taking 1 ms, so the worker asks for 48 beyond the one that it can start.",
    );
    t.hear(s1, ToWorker::Probe(Probe { lead: Lead::Early, ..probe(ANN, 1000) }));
    t.hear(s1, ToWorker::Grant(grant(ANN, 100..108, MS)));
    t.note("Outcomes wait until it has to ask again.");
    t.wait(MS * 8);
    t.check("bulk");
}

#[test]
fn last_attempts_come_in_smaller_bulks_unless_the_worker_is_set_to_risk_them() {
    for (bulks_last_attempts, name) in [(false, "bulk_of_last"), (true, "bulk_of_last_risked")] {
        let (mut t, s1, _) =
            worker_with(WorkerConfig { bulks_last_attempts, ..WorkerConfig::new(1) });
        for index in 0..100 {
            t.hear(s1, ToWorker::Grant(grant(ANN, [index], MS)));
            t.wait(MS);
        }
        t.skip_to_here();
        t.hear(s1, ToWorker::Probe(Probe { lead: Lead::EarlyIfShort, ..probe(ANN, 1000) }));
        t.check(name);
    }
}

#[test]
fn a_slot_is_kept_only_so_long_for_a_scheduler_that_does_not_answer() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Probe(probe(ANN, 1)));
    t.hear(s2, ToWorker::Probe(probe(ANN, 1)));
    t.hear(s1, ToWorker::Probe(probe(ANN, 1000)));
    t.wait(MS * 30);
    t.note("Until it answers, its other reservations draw no ask, however many there are.");
    t.hear(s2, ToWorker::Refuse { count: 1 });
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.check("unanswered_ask");
}

#[test]
fn short_tasks_are_fetched_ahead_and_handed_back_if_they_turn_out_long() {
    let (mut t, s1, _) = worker(1);
    t.note("Tasks that take no time open a window, for tasks that are sent unasked.");
    t.hear(s1, ToWorker::Grant(grant(ANN, 0..40, Span::ZERO)));
    t.note("The worker also asks for more than its one slot, if the probe allows it.");
    t.hear(s1, ToWorker::Probe(Probe { lead: Lead::InTime, ..probe(ANN, 3) }));
    t.hear(s1, ToWorker::Grant(grant(ANN, 40..43, MS * 10)));
    t.note("These are long. Those that have waited for four round trips go back.");
    t.wait(MS * 10);
    t.check("prefetch");
}

#[test]
fn the_lane_that_has_had_least_goes_next() {
    let (mut t, s1, _) = worker(1);
    t.hear(s1, ToWorker::Probe(probe(ANN, 5)));
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.note("Bob's reservation is the newest, but Ann has had the slot meanwhile.");
    t.hear(s1, ToWorker::Probe(probe(BOB, 5)));
    t.wait(MS * 10);
    t.hear(s1, ToWorker::Grant(grant(BOB, [0], MS * 15)));
    t.note("Now Bob has had more.");
    t.wait(MS * 15);
    t.check("fair_shares");
}

#[test]
fn a_higher_priority_takes_the_slot_of_a_preemptible_task() {
    let (mut t, s1, _) = worker(1);
    let class = Class {
        attempt: AttemptTerms { preemptible: true, ..AttemptTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, [0], MS * 100) }));
    t.wait(MS);
    t.note("The worker asks at once, but stops nothing until it has the task.");
    let urgent = probe(BOB, 1);
    t.hear(s1, ToWorker::Probe(Probe { claim: Claim { priority: 1, ..urgent.claim }, ..urgent }));
    let class = Class {
        placement: PlacementTerms { priority: 1, ..PlacementTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(BOB, [0], MS * 5) }));
    t.wait(MS * 5);
    t.check("preemption");
}

#[test]
fn a_wide_task_gathers_its_slots() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, push(ANN, [0], MS * 10));
    t.note("One slot is free, but the narrow reservation may not pass the wide one.");
    let narrow = probe(ANN, 1);
    t.hear(
        s1,
        ToWorker::Probe(Probe { claim: Claim { slots: 2, ..narrow.claim }, ..narrow.clone() }),
    );
    t.hear(s2, ToWorker::Probe(narrow));
    t.wait(MS * 10);
    let class = Class {
        placement: PlacementTerms {
            needs: Needs { slots: 2, ..Needs::default() }.shared(),
            ..PlacementTerms::default()
        },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, [1], MS * 10) }));
    t.wait(MS * 10);
    t.check("wide_tasks");
}

#[test]
fn a_slot_is_counted_on_shortly_before_a_regular_task_ends() {
    let (mut t, s1, s2) = worker(1);
    for index in 0..40 {
        t.hear(s1, ToWorker::Grant(grant(ANN, [index], MS * 10)));
        t.wait(MS * 10);
    }
    t.skip_to_here();
    t.note(
        "Every task so far has taken 10 ms. So the worker asks 2 ms before this one should end.",
    );
    t.hear(s1, ToWorker::Grant(grant(ANN, [40], MS * 10)));
    t.hear(s2, ToWorker::Probe(Probe { lead: Lead::InTime, ..probe(ANN, 1) }));
    t.wait(MS * 9);
    t.hear(s2, ToWorker::Refuse { count: 1 });
    t.note("A task that comes unasked is kept, since the slot is nearly free.");
    t.hear(s1, push(ANN, [41], MS * 10));
    t.wait(MS * 2);
    t.note("This one would wait too long.");
    t.hear(s1, push(ANN, [42], MS * 10));
    t.check("forecast");
}

#[test]
fn many_pools_share_a_probe_an_ask_and_a_withdrawal() {
    let (mut t, s1, _) = worker(2);
    let first = Probe { pool: PoolId(0), ..probe(ANN, 1) };
    t.hear(s1, ToWorker::Probe(Probe { others: [2, 4, 6, 8].map(PoolId).into(), ..first }));
    t.hear(s1, ToWorker::Withdrawals([4, 6].map(PoolId).into()));
    t.hear(s1, ToWorker::Refuse { count: 2 });
    t.check("bundles");
}
