//! Each step of failover, in docs/guarantees.md.

use spadger_protocol::Input;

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
    t.hear(s2.peer, ToClient::Adopted { attachment, certain: true });
    t.note("The old attachment is closed with its last outcome.");
    t.hear(s2.peer, outcomes(attachment, &ids[..1], Status::Cancelled));
    t.hear(s2.peer, outcomes(attachment, &ids[1..2], Status::Succeeded));
    t.check("failover");
}

#[test]
fn without_every_workers_answer_the_unnamed_tasks_are_lost() {
    let (mut t, [s1, s2], ids) = three_tasks();
    let attachment = s1.attachment;
    t.happen(Input::Down(s1.peer));
    t.hear(s2.peer, ToClient::Started { attachment, epoch: 1, ids: ids[..1].into() });
    t.hear(s2.peer, ToClient::Adopted { attachment, certain: false });
    t.check("uncertain_failover");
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
    t.hear(s3.peer, ToClient::Adopted { attachment, certain: true });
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
