//! Which job a free slot goes to.

use spadger_wire::{AttemptTerms, Order, PlacementTerms};

use super::*;

const MS: Span = Span::millis(1);

/// Last attempts at commands, as `run` sends them.
fn commands() -> Class {
    Class {
        attempt: AttemptTerms { prefetch: false, ..class(Policy::Adaptive).attempt },
        ..class(Policy::Adaptive)
    }
}

fn auction(number: u32) -> FromWorker {
    FromWorker::Auction { auction: number, tenant: TenantId::FLEET, priority: 0 }
}

#[test]
fn a_clients_bands_share_its_slots() {
    let (mut t, ann, [w1]) = fleet();
    t.note("A large job takes two slots. Two small ones arrive, and share a pool of their own.");
    t.hear(ann, submit(commands(), 0..8));
    t.hear(w1, ask(2));
    t.hear(ann, submit(commands(), 8..10));
    t.hear(ann, submit(commands(), 10..12));
    t.note(
        "Asks go to the band with fewer slots, and to its oldest job. On a tie they take turns.",
    );
    for _ in 0..4 {
        t.wait(Span::micros(100));
        t.hear(w1, ask(1));
    }
    t.note("Each band bids.");
    t.hear(w1, auction(1));
    t.check("bands");
}

#[test]
fn oldest_first_lets_no_job_pass() {
    let (mut t, ann, [w1]) = fleet();
    let oldest = Class {
        placement: PlacementTerms { order: Order::Oldest, ..commands().placement },
        ..commands()
    };
    t.hear(ann, submit(oldest.clone(), 0..8));
    t.hear(w1, ask(1));
    t.hear(ann, submit(oldest, 8..10));
    t.wait(MS * 50);
    t.skip_to_here();
    t.note("The first job is the larger. It keeps its place, and makes no bid.");
    t.hear(w1, auction(1));
    t.hear(w1, ask(1));
    t.note("Its tasks are parked while Ann is silent. Their next probes say how long they have waited.");
    t.happen(spadger_machine::Input::Silent(ann));
    t.hear(w1, ask(1));
    t.wait(MS * 50);
    t.happen(spadger_machine::Input::Answering(ann));
    t.hear(w1, FromWorker::Ask { pool: PoolId(3), count: 1 });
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
    t.hear(
        ann,
        submit(
            Class {
                placement: PlacementTerms { priority: 1, ..commands().placement },
                ..commands()
            },
            [0],
        ),
    );
    t.hear(ann, submit(commands(), 1..3));
    t.wait(MS);
    t.hear(w1, auction(2));
    t.check("bids");
}

#[test]
fn jobs_that_overlap_are_refused() {
    let (mut t, ann, [_]) = fleet();
    let jobs = [0..2, 1..3].map(|tasks| JobPart { band: Band::default(), tasks }).into();
    t.hear(
        ann,
        FromClient::Submit {
            waited: Span::ZERO,
            serial: 0,
            class: commands(),
            jobs,
            tasks: tasks(0..3, Work::Noop),
        },
    );
    t.check("overlapping_jobs");
}
