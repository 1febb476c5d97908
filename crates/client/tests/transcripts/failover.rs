//! Each step of failover, in docs/guarantees.md.

use spadger_machine::Input;
use spadger_wire::Needs;

use super::*;

/// Three tasks without retries at `s1`, and a second scheduler that has none.
fn three_tasks() -> (Transcript, [Scheduler; 2], Vec<TaskId>) {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..3);
    let ids = submitted(&mut t);
    let s2 = scheduler(&mut t, "s2");
    t.note("Tasks 0 to 2 are at s1, and have no retries.");
    (t, [s1, s2], ids)
}

#[test]
fn tasks_that_no_worker_names_are_submitted_again_for_free() {
    let (mut t, [s1, s2], ids) = three_tasks();
    let attachment = s1.attachment;
    t.happen(Input::Down(s1.peer));
    t.note("A cancel may have been lost with s1, so it is repeated once its task is found.");
    cancel(&mut t, 0..1);
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: ids[..2].into() });
    t.note("Every worker has answered, so task 2 never started.");
    t.hear(s2.peer, ToClient::Adopted { attachment, epoch: 1, certain: true });
    t.note("The old attachment is closed with its last outcome.");
    t.hear(s2.peer, outcomes(attachment, &ids[..1], Status::Cancelled));
    t.hear(s2.peer, outcomes(attachment, &ids[1..2], Status::Succeeded));
    t.check("failover");
}

#[test]
fn only_tasks_that_could_be_at_an_unanswering_worker_wait_for_it() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    let mut only_w1 = terms(0);
    let labels = vec![("name".into(), "w1".into())];
    only_w1.class.placement.needs = Needs { labels, ..Needs::default() }.shared();
    submit(&mut t, only_w1, 0..1);
    submit(&mut t, terms(0), 1..9);
    submit(&mut t, terms(1), 9..10);
    let ids = submitted(&mut t);
    t.note("The scheduler may grant the first three, and task 7.");
    t.hear(s1.peer, ToClient::Notice { frontier: 3, ids: vec![ids[7]] });
    let s2 = connect(&mut t, "s2", Role::scheduler("s2".into()), 100);
    let attachment = s1.attachment;
    t.note("It dies together with w2. Task 1 runs on at w1.");
    t.happen(Input::Down(s1.peer));
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: vec![ids[1]] });
    t.note(
        "Tasks 2 and 7 are in doubt. So is task 9, but it has a retry. Task 0 cannot run at w2.",
    );
    t.hear(
        s2.peer,
        ToClient::Unanswered { attachment, epoch: 1, silent: vec![W2], forgetful: Vec::new() },
    );
    t.wait(Span::secs(30));
    t.hear(s2.peer, ToClient::Adopted { attachment, epoch: 1, certain: false });
    t.check("uncertain_failover");
}

#[test]
fn a_scheduler_that_hears_none_of_its_workers_is_left_for_one_that_does() {
    let (mut t, [s1, _], _) = three_tasks();
    t.hear(s1.peer, ToClient::Silent { worker: W1, tasks: 1 });
    t.hear(s1.peer, ToClient::Silent { worker: W2, tasks: 0 });
    t.check("silent_workers");
}

#[test]
fn a_draining_scheduler_adopts_if_there_is_no_other() {
    let (mut t, [s1, s2], _) = three_tasks();
    t.together(|t| {
        t.hear(s2.peer, ToClient::Leaving);
        t.happen(Input::Down(s1.peer));
    });
    t.check("draining_adopter");
}

#[test]
fn a_draining_adopter_is_left_only_once_it_has_answered() {
    let (mut t, [s1, s2], ids) = three_tasks();
    let attachment = s1.attachment;
    t.happen(Input::Down(s1.peer));
    connect(&mut t, "s3", Role::scheduler("s3".into()), 100);
    t.note("Only s2 may know that a worker has left with nothing in hand.");
    t.hear(s2.peer, ToClient::Leaving);
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: ids[..1].into() });
    t.hear(s2.peer, ToClient::Adopted { attachment, epoch: 1, certain: true });
    t.check("adopter_that_drains");
}

#[test]
fn an_adopter_that_dies_is_replaced_under_a_later_epoch() {
    let (mut t, [s1, s2], ids) = three_tasks();
    let attachment = s1.attachment;
    t.happen(Input::Down(s1.peer));
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: ids[..1].into() });
    t.happen(Input::Down(s2.peer));
    t.note(
        "The next adopter's fence has a later epoch, so workers ignore any of s2's that is late.",
    );
    let s3 = connect(&mut t, "s3", Role::scheduler("s3".into()), 100);
    t.hear(s3.peer, ToClient::Started { attachment, epoch: 2, ids: ids[..1].into() });
    t.hear(s3.peer, ToClient::Adopted { attachment, epoch: 2, certain: true });
    t.check("second_failover");
}

#[test]
fn with_no_scheduler_for_a_minute_the_tasks_are_given_up() {
    let (mut t, [s1, s2], _) = three_tasks();
    t.happen(Input::Down(s2.peer));
    t.happen(Input::Down(s1.peer));
    t.wait(Span::secs(61));
    t.check("no_scheduler");
}

#[test]
fn a_draining_scheduler_is_left_for_one_that_reaches_the_same_workers() {
    let (mut t, [s1, _], _) = three_tasks();
    t.hear(s1.peer, ToClient::Leaving);
    t.check("draining_scheduler");
}

#[test]
fn a_draining_scheduler_with_nothing_outstanding_is_asked_to_hang_up() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    t.note("The connection stays up until s1 ends it, so all that was sent before arrives.");
    t.hear(s1.peer, ToClient::Leaving);
    t.happen(Input::Down(s1.peer));
    t.check("idle_draining_scheduler");
}
