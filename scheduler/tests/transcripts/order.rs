//! Which job a free slot goes to.

use spadger_protocol::Order;

use super::*;

const MS: Span = Span::millis(1);

/// Last attempts at commands, as `run` sends them.
fn commands() -> Class {
    Class { prefetch: false, ..class(Policy::Adaptive) }
}

fn auction(number: u32) -> FromWorker {
    FromWorker::Auction { auction: number, tenant: TenantId::FLEET, priority: 0 }
}

/// Ann's jobs have had 20 ms each so far.
fn with_history() -> (Transcript, Peer, Peer) {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(commands(), 20..22));
    t.hear(w1, ask(2));
    t.wait(MS * 10);
    t.hear(w1, done(20..22, MS * 10, 0));
    t.skip_to_here();
    (t, ann, w1)
}

#[test]
fn a_job_that_has_had_twice_the_usual_slot_time_is_passed() {
    let (mut t, ann, w1) = with_history();
    let ask = |pool| FromWorker::Ask { pool: PoolId(pool), count: 1 };
    t.note(
        "A typical job has had 20 ms. One of this job's tasks starts, and a second job arrives.",
    );
    t.hear(ann, submit(commands(), 0..4));
    t.hear(w1, ask(3));
    t.hear(ann, submit(commands(), 4..6));
    t.note("After 40 ms of slot time the first job drops, and moves to a pool of its own.");
    t.wait(MS * 50);
    t.note("Even an ask for that pool goes to the second job.");
    t.hear(w1, ask(5));
    t.note("Once the first has nothing running, it queues again as if it had just arrived.");
    t.hear(w1, done([0], MS * 50, 0));
    t.wait(MS);
    t.hear(ann, submit(commands(), [6]));
    for _ in 0..3 {
        t.hear(w1, ask(5));
    }
    t.check("levels");
}

#[test]
fn oldest_first_lets_no_job_pass() {
    let (mut t, ann, w1) = with_history();
    let oldest = Class { order: Order::Oldest, ..commands() };
    let ask = FromWorker::Ask { pool: PoolId(3), count: 1 };
    t.hear(ann, submit(oldest.clone(), 0..4));
    t.hear(w1, ask.clone());
    t.hear(ann, submit(oldest, 4..6));
    t.wait(MS * 50);
    t.skip_to_here();
    t.note("The first job has had far more than is typical. It keeps its place, and makes no bid.");
    t.hear(w1, auction(1));
    t.hear(w1, ask);
    t.check("oldest_first");
}

#[test]
fn clients_of_one_tenant_share_the_slots() {
    let (mut t, ann, [w1]) = fleet();
    let bob = t.connect("bob", Role::client("test"));
    t.hear(bob, FromClient::Attach(Attachment { id: 0xb, ..ANN }));
    t.hear(bob, ack(0, 1));
    t.skip_to_here();
    t.hear(ann, submit(commands(), 0..6));
    t.hear(w1, ask(2));
    t.wait(Span::micros(100));
    t.note("Bob's tasks have a pool and a flow of their own.");
    t.hear(bob, submit(commands(), 0..6));
    t.note(
        "Whichever pool is asked, the client with fewer slots is served. On a tie they take turns.",
    );
    for _ in 0..4 {
        t.wait(Span::micros(100));
        t.hear(w1, ask(1));
    }
    t.check("clients");
}

#[test]
fn a_bid_is_for_the_first_job_that_could_take_the_slot() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(w1, auction(1));
    t.note("Only the second of these is of the lane that the slot is for.");
    t.hear(ann, submit(Class { priority: 1, ..commands() }, [0]));
    t.hear(ann, submit(commands(), 1..3));
    t.wait(MS);
    t.hear(w1, auction(2));
    t.check("bids");
}

#[test]
fn jobs_that_overlap_are_refused() {
    let (mut t, ann, [_]) = fleet();
    let jobs = [0..2, 1..3].map(|tasks| JobPart { job: JobId(0), tasks }).into();
    t.hear(ann, FromClient::Submit { class: commands(), jobs, tasks: tasks(0..3, Work::Noop) });
    t.check("overlapping_jobs");
}
