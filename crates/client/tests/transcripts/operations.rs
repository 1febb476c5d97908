//! Saying how far the work has got, and giving it up on an operator's order.

use spadger_machine::Input;
use spadger_wire::{Needs, Promise, Prospect};

use super::*;

fn dismissal() -> ToClient {
    ToClient::Dismissed("the job was cancelled".into())
}

#[test]
fn progress_counts_tasks_that_are_at_no_scheduler_too() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    let mut wide = terms(0);
    wide.class.placement.needs = Needs { slots: 2, ..Needs::default() }.shared();
    submit(&mut t, wide, 0..4);
    let ids = submitted(&mut t);
    let outcome = |id, status| Outcome { ran: Span::secs(1), ..Outcome::bare(id, status) };
    let ended = vec![outcome(ids[0], Status::Succeeded), outcome(ids[1], Status::Failed)];
    t.hear(
        s1.peer,
        ToClient::Outcomes { attachment: s1.attachment, worker: Some(W1), outcomes: ended },
    );
    t.hear(s1.peer, outcomes(s1.attachment, &ids[2..3], Status::Unplaced));
    t.wait(Span::millis(5));
    t.hear(s1.peer, ToClient::ReportProgress);
    t.check("progress");
}

#[test]
fn a_task_waits_beyond_its_patience_only_for_a_worker_that_is_promised() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    let prospect = Prospect { profile: Profile::plain("", 4), lifetime: None };
    t.hear(s1.peer, ToClient::Promised(Promise { prospects: vec![prospect], slots: 8 }));
    for (slots, tag) in [(4, 0), (5, 1)] {
        let mut wide = terms(0);
        wide.class.placement.needs = Needs { slots, ..Needs::default() }.shared();
        submit(&mut t, wide, tag..tag + 1);
    }
    let turn_away = |t: &mut Transcript| {
        let ids = submitted(t);
        t.hear(s1.peer, outcomes(s1.attachment, &ids, Status::Unplaced));
    };
    turn_away(&mut t);
    t.hear(s1.peer, ToClient::ReportProgress);
    for round in 0..5 {
        if round == 3 {
            t.note("The promise is taken back.");
            t.hear(s1.peer, ToClient::Promised(Promise::default()));
        }
        t.wait(Span::millis(200));
        turn_away(&mut t);
    }
    t.check("prospects");
}

#[test]
fn a_dismissal_reaches_the_tasks_of_a_scheduler_that_has_died() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(3), 0..3);
    let ids = submitted(&mut t);
    let s2 = scheduler(&mut t, "s2");
    let attachment = s1.attachment;
    t.hear(s2.peer, dismissal());
    t.happen(Input::Down(s1.peer));
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: ids[..2].into() });
    t.hear(s2.peer, ToClient::Adopted { attachment, epoch: 1, certain: true });
    t.note("No new job is sent, and a task that had ended keeps its outcome.");
    submit(&mut t, terms(0), 3..4);
    t.hear(s2.peer, outcomes(attachment, &ids[..1], Status::Succeeded));
    t.note("It does not wait long for the last.");
    t.wait(Span::secs(2));
    t.happen(Input::Down(s2.peer));
    t.check("dismissal");
}

#[test]
fn a_dismissed_client_with_no_scheduler_left_ends_at_once() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..1);
    t.hear(s1.peer, dismissal());
    t.happen(Input::Down(s1.peer));
    t.check("expulsion");
}
