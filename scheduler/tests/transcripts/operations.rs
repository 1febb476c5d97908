//! Listing and cancelling clients' work, draining workers, and workers' deadlines.

use spadger_core::{KeyId, NodeId};
use spadger_machine::{Input, KeyChange};
use spadger_wire::{AccountEntry, AttemptTerms, Hello, Listing, Occupancy, Progress, Tenant};

use super::*;

const W1: NodeId = NodeId(1);
const ANN_ID: NodeId = NodeId(2);

fn bobs_key() -> Tenant {
    Tenant { id: TenantId(0xb), name: "bob".into(), key: Some(KeyId(0xb1)), ..Tenant::fleet() }
}

/// Ann has one task running at `w1`, and one waiting.
fn busy_fleet() -> (Transcript, Peer, Peer) {
    let (mut t, ann, [w1]) = fleet();
    t.hear(
        ann,
        submit(
            Class {
                attempt: AttemptTerms { prefetch: false, ..class(Policy::Adaptive).attempt },
                ..class(Policy::Adaptive)
            },
            0..2,
        ),
    );
    t.hear(w1, ask(1));
    t.skip_to_here();
    (t, ann, w1)
}

fn connect_bob(t: &mut Transcript) -> Peer {
    t.connect_as("bob", Hello { id: NodeId(0xb0b), role: Role::client("jobs") }, bobs_key())
}

fn answer_census(t: &mut Transcript, worker: Peer) {
    let occupancy = Occupancy { tasks: 1, slots: 1, slot_seconds: 2.0, ..Occupancy::default() };
    t.together(|t| {
        t.hear(
            worker,
            FromWorker::Occupants(vec![AccountEntry {
                attachment: ANN,
                client: ANN_ID,
                occupancy,
                is_orphan: false,
            }]),
        );
        t.hear(worker, FromWorker::Load { query: 0, load: Default::default() });
    });
}

fn cancel_ann() -> FromClient {
    FromClient::CancelClients(vec![(TenantId::FLEET, ANN_ID)])
}

#[test]
fn a_listing_asks_workers_and_clients_and_hides_other_tenants() {
    let (mut t, ann, w1) = busy_fleet();
    let operator = t.connect("operator", Role::client("jobs"));
    t.hear(operator, FromClient::ListClients(Listing::All));
    t.note("Whoever asks meanwhile gets the next census.");
    let bob = connect_bob(&mut t);
    t.hear(bob, FromClient::ListClients(Listing::All));
    answer_census(&mut t, w1);
    t.hear(ann, FromClient::Progress(Progress { unfinished: 2, ..Progress::default() }.into()));
    t.note("Bob learns that a slot is taken, and not by whom.");
    answer_census(&mut t, w1);
    t.note("If nobody answers, the books stand in.");
    t.hear(operator, FromClient::ListClients(Listing::One(ANN_ID)));
    t.wait(Span::secs(1));
    t.check("listing");
}

#[test]
fn a_large_fleet_is_asked_in_waves() {
    let mut t = start();
    let workers: Vec<_> = (1..=67).map(|n| worker(&mut t, format!("w{n}").leak())).collect();
    let operator = t.connect("operator", Role::client("status"));
    t.take_sent();
    t.hear(operator, FromClient::TakeCensus);
    let first = sampled(&mut t);
    assert_eq!(first, workers[..32]);

    let answer = || FromWorker::Load { query: 0, load: Default::default() };
    for &worker in &first {
        assert_eq!(sampled(&mut t), []);
        t.hear(worker, answer());
    }
    assert_eq!(sampled(&mut t), workers[32..64]);

    t.skip_to_here();
    t.note("The second wave does not answer, and a worker of the third leaves unasked.");
    t.happen(Input::Down(workers[65]));
    t.wait(Span::millis(100));
    t.check("census_in_waves");
}

#[test]
fn a_cancelled_client_is_told_and_then_expelled_and_kept_out() {
    let (mut t, ann, w1) = busy_fleet();
    let operator = t.connect("operator", Role::client("cancel"));
    t.hear(operator, cancel_ann());
    t.note("Nothing more of Ann's is granted.");
    t.hear(w1, ask(1));
    t.note("Ann does not leave by herself.");
    t.wait(Span::secs(1));
    t.happen(Input::Down(ann));
    t.note("She comes back, and may not have heard.");
    t.connect_as("ann again", Hello { id: ANN_ID, role: Role::client("test") }, Tenant::fleet());
    t.check("cancelled_client");
}

#[test]
fn a_silent_client_is_expelled_at_once() {
    let (mut t, ann, _) = busy_fleet();
    t.happen(Input::Silent(ann));
    let operator = t.connect("operator", Role::client("cancel"));
    t.hear(operator, cancel_ann());
    t.check("cancelled_silent_client");
}

#[test]
fn only_the_fleets_key_drains_or_cancels_anothers_work() {
    let (mut t, ..) = busy_fleet();
    let bob = connect_bob(&mut t);
    t.hear(bob, cancel_ann());
    t.hear(bob, FromClient::DrainWorkers { workers: vec![W1], timeout: None });
    t.note("Ann's id under Bob's own tenant names nobody.");
    t.hear(bob, FromClient::CancelClients(vec![(bobs_key().id, ANN_ID)]));
    let operator = t.connect("operator", Role::client("drain"));
    t.hear(operator, FromClient::DrainWorkers { workers: vec![W1, NodeId(0x99)], timeout: None });
    t.check("orders");
}

#[test]
fn a_client_whose_key_is_refused_loses_its_tasks() {
    let (mut t, ann, _) = busy_fleet();
    t.happen(Input::Key(ann, KeyChange::Refused("the key has been revoked".into())));
    t.happen(Input::Down(ann));
    t.check("refused_key");
}

#[test]
fn a_worker_gets_no_task_whose_timeout_would_pass_its_deadline() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(w1, FromWorker::Deadline { time_left: Span::millis(1001) });
    let timed = |policy| Class {
        attempt: AttemptTerms { timeout: Some(Span::secs(1)), ..class(policy).attempt },
        ..class(policy)
    };
    t.hear(ann, submit(timed(Policy::Sparrow), [0]));
    t.wait(Span::millis(2));
    t.note("By its turn, w1 has too little time left.");
    t.hear(w1, ask_job(1));
    t.hear(w2, ask_job(1));
    t.note("It is not probed for such tasks any more, but is for those without a timeout.");
    t.hear(ann, submit(timed(Policy::Adaptive), [1]));
    t.hear(w1, ask(1));
    t.hear(ann, submit(class(Policy::Sparrow), [2]));
    t.check("deadline");
}

#[test]
fn an_absent_client_is_listed_and_cancelled_through_its_workers() {
    let (mut t, ann, w1) = busy_fleet();
    t.happen(Input::Down(ann));
    let operator = t.connect("operator", Role::client("cancel"));
    let answer = |t: &mut Transcript| {
        let occupancy = Occupancy { tasks: 1, slots: 1, kept: 3, ..Occupancy::default() };
        let orphan = AccountEntry { attachment: ANN, client: ANN_ID, occupancy, is_orphan: true };
        t.hear(w1, FromWorker::Occupants(vec![orphan]));
        t.hear(w1, FromWorker::Load { query: 0, load: Default::default() });
    };
    t.hear(operator, FromClient::ListClients(Listing::All));
    answer(&mut t);
    t.hear(operator, cancel_ann());
    t.hear(operator, FromClient::ListClients(Listing::All));
    t.wait(Span::millis(200));
    answer(&mut t);
    t.check("absent_client");
}
