//! Workers that fail tasks, or cannot start them.

use super::*;

fn end(t: &mut Transcript, s1: Scheduler, worker: NodeId, id: TaskId, status: Status) {
    let outcomes = vec![Outcome::bare(id, status)];
    t.hear(
        s1.peer,
        ToClient::Outcomes { attachment: s1.attachment, worker: Some(worker), outcomes },
    );
}

#[test]
fn a_worker_that_fails_what_another_completes_is_shunned_and_tried_again() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..8);
    let ids = submitted(&mut t);
    t.note("Two failures in a row pause a worker.");
    end(&mut t, s1, W1, ids[0], Status::Failed);
    end(&mut t, s1, W1, ids[1], Status::Failed);
    end(&mut t, s1, W2, ids[2], Status::Succeeded);
    t.note("It fails its trial too, so it is sick.");
    t.wait(Span::secs(1));
    end(&mut t, s1, W1, ids[3], Status::Failed);
    t.note("The next trial is much later, and succeeds.");
    t.wait(Span::secs(40));
    end(&mut t, s1, W1, ids[4], Status::Succeeded);
    t.check("sick_worker");
}

#[test]
fn failures_everywhere_are_no_workers_fault() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..8);
    for (id, worker) in submitted(&mut t).into_iter().zip([W1, W1, W2, W2, W1, W1, W1]) {
        end(&mut t, s1, worker, id, Status::Failed);
    }
    t.check("failing_everywhere");
}

#[test]
fn a_task_that_could_not_start_goes_elsewhere_until_no_worker_is_left() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..1);
    for worker in [W1, W2] {
        let id = submitted(&mut t)[0];
        end(&mut t, s1, worker, id, Status::Unstarted);
    }
    t.note("The next that is refused in the same words fails at once.");
    submit(&mut t, terms(0), 1..2);
    let id = submitted(&mut t)[0];
    end(&mut t, s1, W1, id, Status::Unstarted);
    t.check("unstarted");
}

#[test]
fn a_retry_avoids_its_worker_unless_that_leaves_none() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(1), 0..1);
    let id = submitted(&mut t)[0];
    end(&mut t, s1, W1, id, Status::Failed);
    t.note("The other worker has left meanwhile.");
    let ids = submitted(&mut t);
    t.hear(s1.peer, outcomes(s1.attachment, &ids, Status::Unplaced));
    t.check("retry_elsewhere");
}

#[test]
fn an_answer_that_reports_an_error_is_retried_elsewhere_and_the_last_one_is_kept() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, terms(1), 0..1);
    for worker in [W1, W2] {
        let answer = Outcome::bare(submitted(&mut t)[0], Status::Succeeded);
        let outcomes = vec![Outcome { output: b"error".to_vec().into(), ..answer }];
        let (attachment, worker) = (s1.attachment, Some(worker));
        t.hear(s1.peer, ToClient::Outcomes { attachment, worker, outcomes });
    }
    t.check("reported_error");
}
