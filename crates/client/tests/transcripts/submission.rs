//! Credit, retries and cancels.

use spadger_machine::Input;
use spadger_wire::{PlacementTerms, Policy};

use super::*;

#[test]
fn tasks_go_out_as_far_as_there_is_credit() {
    let mut t = start();
    t.note("The client attaches, and acknowledges the roster.");
    let s1 = connect(&mut t, "s1", Role::scheduler("s1".into()), 2);
    t.note("There is credit for two tasks, so the third waits for an outcome.");
    submit(&mut t, terms(1), 0..3);
    let ids = submitted(&mut t);
    t.hear(s1.peer, outcomes(s1.attachment, &ids[..1], Status::Succeeded));
    t.note("With no submission to share a packet with, an acknowledgement waits a little.");
    t.hear(s1.peer, outcomes(s1.attachment, &ids[1..], Status::Succeeded));
    t.wait(Span::millis(20));
    t.note("A client that is told to stop closes its attachment, and waits to be hung up on.");
    t.happen(Input::Drain);
    t.happen(Input::Down(s1.peer));
    t.check("submission");
}

#[test]
fn a_failure_or_a_loss_spends_a_retry_and_a_preemption_does_not() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(2), 0..1);
    for (status, note) in [
        (Status::Preempted, "Each attempt has a new id. This one costs nothing."),
        (Status::Failed, "A failure is retried at once."),
        (Status::Lost, "A loss is retried after a random wait. That is the last attempt."),
        (Status::Failed, "No retry is left."),
    ] {
        t.note(note);
        let ids = submitted(&mut t);
        t.hear(s1.peer, outcomes(s1.attachment, &ids, status));
        t.wait(Span::secs(2));
    }
    assert!(t.machine.is_idle());
    t.check("retries");
}

#[test]
fn a_cancelled_task_gets_one_outcome_wherever_it_is() {
    let mut t = start();
    let s1 = connect(&mut t, "s1", Role::scheduler("s1".into()), 1);
    t.skip_to_here();
    submit(&mut t, terms(3), 0..2);
    let ids = submitted(&mut t);
    t.note("Task 1 has not been sent, so it ends here. Task 0 is not retried, however it ends.");
    cancel(&mut t, 0..2);
    t.hear(s1.peer, outcomes(s1.attachment, &ids, Status::Failed));
    t.check("cancel");
}

#[test]
fn outcomes_are_not_acknowledged_while_the_user_is_backed_up() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    t.machine.source().is_backed_up = true;
    submit(&mut t, terms(1), 0..1);
    let ids = submitted(&mut t);
    t.hear(s1.peer, outcomes(s1.attachment, &ids, Status::Succeeded));
    t.wait(Span::secs(1));
    t.note("A roster is still acknowledged, with the old count of outcomes.");
    t.hear(s1.peer, ToClient::Roster { version: Some(2), joined: Vec::new(), left: vec![W2] });
    t.note("The user catches up.");
    t.machine.source().is_backed_up = false;
    t.wait(Span::millis(5));
    t.check("backpressure");
}

#[test]
fn jobs_share_a_submission_unless_the_scheduler_would_take_them_for_one() {
    let mut t = start();
    let sparrow = Class {
        placement: PlacementTerms { policy: Policy::Sparrow, ..terms(1).class.placement },
        ..terms(1).class
    };
    let submit_three = |t: &mut Transcript, first: u64| {
        for tags in [first..first + 2, first + 2..first + 3, first + 3..first + 5] {
            t.machine.source().jobs.push_back((Terms { class: sparrow.clone(), ..terms(1) }, tags));
        }
        t.turn();
    };
    let s1 = scheduler(&mut t, "s1");
    t.note("Three jobs go together. The one in the middle has one task, and needs no name.");
    submit_three(&mut t, 0);
    let ids = submitted(&mut t);
    t.note("A retry is still part of its job.");
    t.hear(s1.peer, outcomes(s1.attachment, &ids[..1], Status::Failed));

    t.check("jobs");
}

#[test]
fn a_chunk_goes_to_the_scheduler_that_asked_or_else_nowhere() {
    let mut t = start();
    let [s1, s2] = ["s1", "s2"].map(|name| scheduler(&mut t, name));
    let blob = spadger_wire::BlobId { hash: [0xaa; 32], len: 3 };
    for (number, Scheduler { peer, .. }) in (0..).zip([s1, s2]) {
        t.hear(peer, ToClient::SendChunk(spadger_wire::ChunkRequest { number, blob, index: 0 }));
    }
    t.happen(spadger_machine::Input::Down(s2.peer));
    t.note("Both have now been read.");
    let source = t.machine.source();
    source.read = std::mem::take(&mut source.reading);
    t.turn();
    t.check("chunks");
}
