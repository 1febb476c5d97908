//! The worker's part in docs/guarantees.md: fences, orphans, cancels and drains.

use spadger_machine::Input;
use spadger_transcript::id;
use spadger_wire::AttemptTerms;

use super::*;

fn fence(epoch: u32) -> ToWorker {
    ToWorker::Fence { attachment: ANN, epoch }
}

#[test]
fn a_fence_names_what_started_and_shuts_out_the_old_scheduler() {
    let (mut t, old, new) = worker(1);
    t.note("Task 0 ends and is released, task 1 ends, task 2 runs, and task 3 waits for the slot.");
    t.hear(old, ToWorker::Grant(grant(ANN, 0..2, Span::ZERO)));
    t.hear(old, ToWorker::Release { attachment: ANN, count: 1 });
    t.hear(old, ToWorker::Grant(grant(ANN, 2..4, MS * 10)));
    t.note("The client has task 0's outcome, and task 3 is dropped. So the others are named.");
    t.hear(new, fence(2));
    t.note("The old scheduler has no say any more, and nor has an earlier adopter.");
    t.hear(old, ToWorker::Grant(grant(ANN, [4], Span::ZERO)));
    t.hear(old, ToWorker::Cancel { attachment: ANN, ids: vec![id(2)] });
    t.hear(old, fence(1));
    t.wait(MS * 10);
    t.hear(new, ToWorker::Release { attachment: ANN, count: 2 });
    assert!(t.machine.is_idle());
    t.check("fence");
}

#[test]
fn an_orphan_is_kept_only_for_a_grace_period_that_was_asked_for() {
    let (mut t, s1, s2) =
        worker_with(WorkerConfig { keep_for: WorkerConfig::GRACE, ..WorkerConfig::new(2) });
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], Span::secs(1))));
    t.hear(s1, ToWorker::Grant(grant(BOB, [0], Span::secs(3600))));
    t.happen(Input::Down(s1));
    t.note("Ann comes back in time, and finds her outcome.");
    t.wait(Span::secs(59));
    t.hear(s2, fence(1));
    t.note("Bob does not. His task is stopped, and the worker can no longer vouch for him.");
    t.wait(Span::secs(2));
    t.hear(s2, ToWorker::Fence { attachment: BOB, epoch: 1 });
    t.check("orphans");
}

#[test]
fn an_overdue_orphan_loses_only_the_slot_that_other_work_needs() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], Span::secs(9000))));
    t.wait(MS);
    t.hear(s1, ToWorker::Grant(grant(ANN, [1], Span::secs(9000))));
    t.happen(Input::Down(s1));
    t.wait(Span::secs(3600));
    t.note("Bob's task waits a while for a slot elsewhere, and then evicts Ann's younger one.");
    t.hear(s2, ToWorker::Probe(probe(BOB, 1)));
    t.wait(Span::secs(1));
    t.hear(s2, ToWorker::Grant(grant(BOB, [0], Span::secs(9000))));
    t.note("Ann wakes, and hears why. Her other task is safe again.");
    t.hear(s2, fence(1));
    t.hear(s2, ToWorker::Probe(probe(BOB, 1)));
    t.wait(Span::secs(10));
    t.check("eviction");
}

#[test]
fn a_scheduler_that_comes_back_reclaims_its_attachments() {
    let (mut t, s1, _) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], Span::ZERO)));
    t.happen(Input::Down(s1));
    let again = t.connect("s1 again", Role::scheduler("s1".into()));
    t.hear(again, ToWorker::Reclaim(ANN));
    t.check("reclaim");
}

#[test]
fn a_task_is_stopped_by_a_cancel_a_timeout_or_a_close() {
    let (mut t, s1, _) = worker(1);
    t.note("One task runs and one waits. Each gets an outcome.");
    t.hear(s1, ToWorker::Grant(grant(ANN, 0..2, MS * 100)));
    t.wait(MS);
    t.hear(s1, ToWorker::Cancel { attachment: ANN, ids: vec![id(0), id(1)] });
    let class = Class {
        attempt: AttemptTerms { timeout: Some(MS * 5), ..AttemptTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, [2], MS * 100) }));
    t.wait(MS * 5);
    t.note("After a close, nobody wants the outcomes.");
    t.hear(s1, ToWorker::Grant(grant(ANN, [3], MS * 100)));
    t.hear(s1, ToWorker::Close(ANN));
    assert!(t.machine.is_idle());
    t.check("stopping_tasks");
}

#[test]
fn a_draining_worker_leaves_once_its_clients_have_its_outcomes() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, 0..2, MS * 2)));
    t.happen(Input::Drain);
    t.hear(s2, ToWorker::Probe(probe(ANN, 1)));
    t.wait(MS * 2);
    t.hear(s1, ToWorker::Release { attachment: ANN, count: 1 });
    t.hear(s1, ToWorker::Farewell);
    t.note("A scheduler that has stopped answering is not waited for.");
    t.happen(Input::Silent(s2));
    t.check("drain");
}
