//! Peers that stop answering, and come back.

use spadger_machine::Input;
use spadger_wire::{AttemptTerms, Needs, PlacementTerms};

use super::*;

#[test]
fn a_silent_worker_keeps_all_but_its_short_tasks_that_have_retries() {
    let (mut t, ann, [w1]) = fleet();
    let with_retry = class(Policy::Random);
    t.note("Task 0 has a retry, and runs for long. Task 1 has one too, and task 2 has none.");
    t.hear(ann, submit(with_retry.clone(), [0]));
    t.wait(Span::secs(6));
    t.hear(ann, submit(with_retry.clone(), [1]));
    t.hear(
        ann,
        submit(
            Class {
                attempt: AttemptTerms { has_retry: false, ..with_retry.attempt },
                ..with_retry
            },
            [2],
        ),
    );
    t.happen(Input::Silent(w1));
    t.note("It gets no probe, but a task that only it can run is not turned away.");
    let needs = Needs { labels: vec![("name".into(), "w1".into())], ..Needs::default() }.shared();
    t.hear(
        ann,
        submit(
            Class {
                placement: PlacementTerms { needs, ..class(Policy::Sparrow).placement },
                ..class(Policy::Sparrow)
            },
            [3],
        ),
    );
    t.wait(Span::secs(20));
    t.note("It is back, and delivers what it finished meanwhile.");
    t.happen(Input::Answering(w1));
    t.hear(w1, done(0..3, Span::secs(1), 0));
    t.check("silent_worker");
}

#[test]
fn a_cancel_does_not_wait_for_a_silent_worker() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(
        ann,
        submit(
            Class {
                attempt: AttemptTerms { has_retry: false, ..class(Policy::Random).attempt },
                ..class(Policy::Random)
            },
            [0],
        ),
    );
    t.happen(Input::Silent(w1));
    t.hear(ann, FromClient::Cancel { attachment: ANN, ids: vec![id(0)] });
    t.check("cancel_at_silent_worker");
}

#[test]
fn a_silent_clients_tasks_are_not_granted() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), 0..2));
    t.happen(Input::Silent(ann));
    t.hear(w1, ask(1));
    t.happen(Input::Answering(ann));
    t.check("silent_client");
}
