//! Passing users' calls to keepers.

use spadger_core::{KeyId, NodeId};
use spadger_machine::Input;
use spadger_wire::{ClientProfile, Hello, KeeperId, Listing, Tenant, limits};

use super::*;

const KEEPER: KeeperId = KeeperId(7);

fn keeper(t: &mut Transcript, name: &'static str) -> Peer {
    let keeper = t.connect(name, Role::client("keeper"));
    t.hear(keeper, FromClient::Keep { id: KEEPER, name: "k".into() });
    keeper
}

fn bob(t: &mut Transcript) -> Peer {
    let tenant =
        Tenant { id: TenantId(3), name: "bob".into(), key: Some(KeyId(1)), ..Tenant::fleet() };
    t.connect_as("bob", Hello { id: NodeId(0xb0b), role: Role::client("submit") }, tenant)
}

fn call(number: u64) -> FromClient {
    FromClient::Call { keeper: KEEPER, number, request: "ask".into() }
}

fn answer(number: u64) -> FromClient {
    FromClient::Answer { number, reply: "told".into() }
}

#[test]
fn a_call_gets_one_answer_whatever_becomes_of_its_keeper() {
    let mut t = start();
    let (first, bob) = (keeper(&mut t, "keeper"), bob(&mut t));
    t.note("The keeper is told whose key the caller has.");
    t.hear(bob, FromClient::ListKeepers);
    t.hear(bob, call(5));
    t.hear(first, answer(0));
    t.note("A silent keeper's callers are let go, and its late answer goes to nobody.");
    t.hear(bob, call(6));
    t.happen(Input::Silent(first));
    t.hear(bob, call(7));
    t.happen(Input::Answering(first));
    t.hear(first, answer(1));
    t.note("A new life takes the old one's place.");
    t.hear(bob, call(8));
    let second = keeper(&mut t, "restarted");
    t.hear(first, answer(2));
    t.hear(bob, call(9));
    t.note("One that has left stays listed for ten minutes.");
    t.happen(Input::Down(second));
    t.hear(bob, FromClient::ListKeepers);
    t.wait(Span::secs(600));
    t.hear(bob, FromClient::ListKeepers);
    t.check("keepers");
}

#[test]
fn only_the_fleets_key_keeps_jobs_and_calls_are_bounded() {
    let mut t = start();
    let (keeper, bob) = (keeper(&mut t, "keeper"), bob(&mut t));
    t.hear(bob, FromClient::Keep { id: KEEPER, name: "false".into() });
    (0..limits::CALLS as u64).for_each(|number| t.hear(bob, call(number)));
    t.note("Nobody else can answer for the keeper, and it answers only what was asked.");
    t.hear(bob, answer(0));
    t.hear(keeper, answer(99));
    t.hear(bob, call(99));
    t.check("keepers_guards");
}

#[test]
fn a_keepers_client_is_told_which_of_its_tasks_are_at_workers() {
    let mut t = start();
    let worker = worker(&mut t, "w1");
    let profile = ClientProfile { runs_stored_jobs: true, ..ClientProfile::default() };
    let account = t.connect("account", Role::Client(profile.into()));
    t.hear(account, FromClient::Attach(ANN));
    t.hear(account, ack(0, 1));
    t.hear(account, submit(class(Policy::Adaptive), 0..3));
    t.hear(worker, ask(2));
    let jobs = t.connect("jobs", Role::client("jobs"));
    t.skip_to_here();
    t.hear(jobs, FromClient::ListClients(Listing::All));
    t.check("keepers_granted");
}

#[test]
fn clients_hear_of_promised_workers_for_as_long_as_their_allocator_is_there() {
    let (mut t, _, [_]) = fleet();
    let (allocator, bob) = (t.connect("allocator", Role::client("allocate")), bob(&mut t));
    let prospect = spadger_wire::Prospect { profile: Profile::plain("", 4), lifetime: None };
    let promise = spadger_wire::Promise { prospects: vec![prospect], slots: 8 };
    t.hear(allocator, FromClient::Promise(promise.clone()));
    t.note("Saying it again is no news. A client that attaches later is told too.");
    t.hear(allocator, FromClient::Promise(promise.clone()));
    let later = t.connect("later", Role::client("run"));
    t.hear(later, FromClient::Attach(Attachment { id: 0xb, ..ANN }));
    t.hear(bob, FromClient::Promise(promise));
    t.happen(Input::Down(allocator));
    t.check("prospects");
}

#[test]
fn with_all_its_workers_an_adoption_waits_for_no_other() {
    let (mut t, ann, [_]) = fleet();
    t.machine.expect_no_more_workers();
    let (attachment, roster) = (Attachment { id: 0xb, ..ANN }, vec![NodeId(0xdead)]);
    t.hear(ann, FromClient::Adopt { attachment, epoch: 1, are_moving: false, roster });
    t.check("keepers_reboot");
}
