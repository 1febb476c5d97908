//! How far the grants of last attempts run ahead of their client's knowledge.

use spadger_wire::{AttemptTerms, PlacementTerms};

use super::*;

fn last_attempt() -> Class {
    Class { attempt: AttemptTerms { tracked: true, ..AttemptTerms::default() }, ..Class::default() }
}

#[test]
fn the_frontier_keeps_a_few_tasks_ahead_of_the_grants() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(last_attempt(), 0..12));
    t.note("The first four may be granted at any time. When half are used, the frontier moves on.");
    t.hear(w1, ask(1));
    t.wait(Span::millis(5));
    t.hear(w1, ask(1));
    t.hear(ann, FromClient::Noted);
    t.wait(Span::millis(5));
    t.note("A burst goes beyond it, so its grant waits for the client's answer.");
    t.hear(w1, ask(5));
    t.hear(ann, FromClient::Noted);
    t.note("The rate has fallen again, so the frontier draws back.");
    t.wait(Span::millis(5));
    t.check("allowance");
}

#[test]
fn a_task_that_passes_the_queue_is_named_by_itself() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(last_attempt(), 0..6));
    t.hear(
        ann,
        submit(
            Class {
                placement: PlacementTerms { priority: 1, ..last_attempt().placement },
                ..last_attempt()
            },
            [6],
        ),
    );
    t.hear(w1, FromWorker::Ask { pool: PoolId(3), count: 1 });
    t.hear(ann, FromClient::Noted);
    t.check("out_of_order");
}

#[test]
fn a_grant_is_held_longer_for_a_client_that_goes_oldest_first() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(
        ann,
        submit(
            Class {
                placement: PlacementTerms {
                    order: spadger_wire::Order::Oldest,
                    ..last_attempt().placement
                },
                ..last_attempt()
            },
            0..6,
        ),
    );
    t.hear(w1, ask(5));
    t.wait(Span::millis(200));
    t.hear(ann, FromClient::Noted);
    t.check("held_oldest");
}

#[test]
fn a_grant_is_held_only_briefly_for_a_client_that_does_not_answer() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(last_attempt(), 0..6));
    t.hear(w1, ask(5));
    t.note("The worker's slots are not kept waiting, and the client's tasks are parked.");
    t.wait(Span::millis(13));
    t.hear(w1, ask(1));
    t.note("Once the client has caught up, they are placed again.");
    t.hear(ann, FromClient::Noted);
    t.hear(ann, FromClient::Noted);
    t.hear(w1, FromWorker::Ask { pool: PoolId(3), count: 5 });
    t.check("held_grant");
}
