//! The scheduler's part in docs/guarantees.md: rosters, cancels, failures and drains.

use spadger_core::NodeId;
use spadger_machine::Input;

use super::*;

fn adopt(epoch: u32, roster: &[u64]) -> FromClient {
    FromClient::Adopt {
        are_moving: false,
        attachment: ANN,
        epoch,
        roster: roster.iter().copied().map(NodeId).collect(),
    }
}

fn fenced(epoch: u32, certain: bool) -> FromWorker {
    FromWorker::Fenced { attachment: ANN, epoch, certain }
}

/// Two workers, and a client that has no attachment here, on a scheduler that has long been up.
fn successor() -> (Transcript, Peer, [Peer; 2]) {
    let mut t = start();
    let workers = [worker(&mut t, "w1"), worker(&mut t, "w2")];
    let ann = t.connect("ann", Role::client("test"));
    t.wait(Span::secs(10));
    t.skip_to_here();
    (t, ann, workers)
}

#[test]
fn a_worker_gets_tasks_only_once_the_client_knows_of_it() {
    let mut t = start();
    let ann = t.connect("ann", Role::client("test"));
    t.note("A client that attaches is told of the workers, and of its credit.");
    t.hear(ann, FromClient::Attach(ANN));
    let w1 = worker(&mut t, "w1");
    t.note("If the client failed over now, it would not have this worker fenced. So its task is parked.");
    t.hear(ann, submit(class(Policy::Adaptive), [0]));
    t.hear(w1, ask(1));
    t.hear(ann, ack(0, 1));
    t.hear(w1, FromWorker::Ask { pool: PoolId(3), count: 1 });
    t.check("roster");
}

#[test]
fn a_cancel_ends_waiting_tasks_here_and_follows_the_others() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), 0..2));
    t.hear(w1, ask(1));
    t.hear(ann, FromClient::Cancel { attachment: ANN, ids: vec![id(0), id(1)] });
    t.note("Closing the attachment stops whatever is left of it.");
    t.hear(ann, FromClient::Close(ANN));
    t.check("cancel");
}

#[test]
fn a_worker_that_is_gone_costs_its_tasks_and_not_its_reservations() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(ann, submit(class(Policy::Sparrow), 0..2));
    t.hear(w1, ask_job(1));
    t.note("The loss is reported before the worker leaves the roster.");
    t.happen(Input::Down(w1));
    t.hear(w2, ask_job(1));
    t.check("worker_gone");
}

#[test]
fn a_client_that_is_gone_leaves_orphans() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), 0..2));
    t.hear(w1, ask(1));
    t.note("Its waiting task is dropped. Its running task is left for it to find.");
    t.happen(Input::Down(ann));
    t.hear(w1, done([0], Span::millis(1), 0));
    t.check("client_gone");
}

#[test]
fn an_adoption_fences_every_worker_and_inherits_what_started() {
    let (mut t, ann, [w1, w2]) = successor();
    t.note("Ann's scheduler has died. Every worker that it could grant to is fenced.");
    t.hear(ann, adopt(2, &[1, 2]));
    t.note(
        "What was sent before the fence arrived is dropped, and so is an answer to an older one.",
    );
    t.hear(w1, done([0], Span::millis(1), 0));
    t.hear(w2, fenced(1, true));
    t.note("Each worker names the tasks that started there, and then sends their outcomes again.");
    t.hear(w1, FromWorker::Started { attachment: ANN, epoch: 2, ids: vec![id(0), id(1)] });
    t.hear(w1, fenced(2, true));
    t.hear(w1, done([0], Span::millis(1), 0));
    t.note("With the last answer, the client knows that no other task started.");
    t.hear(w2, fenced(2, true));
    t.hear(w1, done([1], Span::millis(1), 0));
    t.hear(ann, FromClient::Close(ANN));
    t.check("adoption");
}

#[test]
fn an_adoption_waits_for_a_worker_that_is_not_connected() {
    let (mut t, ann, [w1, _]) = successor();
    t.hear(ann, adopt(1, &[1, 4, 5]));
    t.hear(w1, fenced(1, true));
    t.note("One of the missing workers connects, and is fenced. The other never does.");
    let late = worker(&mut t, "late");
    t.hear(late, fenced(1, true));
    t.note("The client is soon told, but the tasks that may be there wait for much longer.");
    t.wait(Span::secs(60));
    t.check("adoption_with_absentees");
}

#[test]
fn a_draining_worker_is_dismissed_once_it_has_returned_everything() {
    let (mut t, ann, [w1, _]) = fleet();
    t.hear(ann, submit(class(Policy::Sparrow), [0]));
    t.hear(w1, ask_job(1));
    t.hear(w1, FromWorker::Leaving);
    t.note("It is waiting for its release, so that is sent at once.");
    t.hear(w1, done([0], Span::millis(1), 0));
    t.hear(ann, ack(1, 2));
    t.hear(w1, FromWorker::Cleared { certain: true });
    t.happen(Input::Down(w1));
    t.check("drain");
}

#[test]
fn a_drained_scheduler_stops_once_its_workers_have_had_everything() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.note("A draining scheduler tells its clients. When they have left, it calls the roll.");
    t.happen(Input::Drain);
    t.happen(Input::Down(ann));
    t.hear(w1, FromWorker::Load { query: u64::MAX, load: Default::default() });
    t.hear(w2, FromWorker::Load { query: u64::MAX, load: Default::default() });
    t.check("roll_call");
}

#[test]
fn a_scheduler_that_had_no_peers_gives_workers_time_to_find_it() {
    let mut t = start();
    t.wait(Span::secs(60));
    let ann = t.connect("ann", Role::client("test"));
    t.hear(ann, adopt(1, &[9]));
    t.wait(Span::secs(7));
    t.note("Only now does it report the worker.");
    t.wait(Span::secs(1));
    t.check("first_peer");
}

#[test]
fn a_client_that_breaks_the_rules_is_a_violation() {
    let (mut t, ann, [_]) = fleet();
    t.hear(ann, FromClient::Attach(Attachment { id: 0xb, ..ANN }));
    t.hear(ann, ack(1, 1));
    t.hear(ann, FromClient::Close(Attachment { id: 0xb, ..ANN }));
    t.hear(ann, submit(class(Policy::Adaptive), [u32::MAX]));
    t.check("violations");
}

#[test]
fn a_worker_that_joins_during_a_census_is_asked_too() {
    let (mut t, ann, [w1]) = fleet();
    let answer = || FromWorker::Load { query: 0, load: Default::default() };
    t.hear(ann, FromClient::TakeCensus);
    let w2 = worker(&mut t, "w2");
    t.hear(w1, answer());
    t.hear(w2, answer());
    t.check("census");
}
