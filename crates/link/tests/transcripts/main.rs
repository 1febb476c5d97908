//! The link layer's part of the protocol. Read the `.txt` files here, starting with `dialling`.

mod cells;
mod rig;

use spadger_core::{KeyId, NodeId, Span, Time};
use spadger_link::TransportEvent;
use spadger_machine::{KeyChange, Peer};
use spadger_wire::codec::{Frame, VERSION};
use spadger_wire::{FromClient, Member, Profile, Role, ToWorker};

use self::rig::Rig;

const FIRST: &str = "192.0.2.1:7400";
const SECOND: &str = "192.0.2.2:7400";

fn worker() -> Role {
    Role::Worker(Profile::plain("w", 1).into())
}

/// A scheduler, and a peer in `role` that has dialled it.
fn scheduler_with(role: Role) -> (Rig, Peer) {
    let mut rig = Rig::new(Role::scheduler(FIRST.into()), &[]);
    let peer = rig.accept("192.0.2.9:5000");
    rig.open(peer, VERSION);
    rig.greet(peer, 9, role);
    rig.page.clear();
    (rig, peer)
}

#[test]
fn a_node_dials_its_seed_and_then_every_scheduler_that_it_hears_of() {
    let mut rig = Rig::new(Role::client("test"), &["fleet:7400"]);
    rig.event(TransportEvent::Resolved("fleet:7400".into(), Ok(vec![FIRST.parse().unwrap()])));
    rig.page.note("Both ends give their versions, and then the listener introduces itself first.");
    rig.open(Peer(0), VERSION);
    rig.greet(Peer(0), 1, Role::scheduler(FIRST.into()));
    rig.page.note("The scheduler tells of another, which does not answer. It is tried again.");
    let schedulers = vec![Member { id: NodeId(2), address: SECOND.into() }];
    rig.hear(
        Peer(0),
        Frame::Members {
            has_other_cells: false,
            schedulers,
            keep_alive: Span::secs(5),
            lost_after: Span::secs(30),
        },
    );
    rig.wait(Span::millis(1100));
    rig.page.check("dialling");
}

#[test]
fn a_seed_that_is_replaced_is_given_up_once_the_new_one_answers() {
    let mut rig = Rig::new(Role::client("test"), &[FIRST]);
    rig.page.note("The seeds are replaced.");
    rig.replace_seeds(&[SECOND]);
    rig.open(Peer(1), VERSION);
    rig.greet(Peer(1), 2, Role::scheduler(SECOND.into()));
    rig.wait(Span::secs(3));
    rig.page.check("new_seeds");
}

#[test]
fn a_patient_worker_keeps_its_connection_to_a_scheduler_that_has_paused() {
    for (patience, is_kept) in [(Span::ZERO, false), (Span::secs(3600), true)] {
        let mut rig = Rig::new(worker(), &[FIRST]);
        rig.node.set_least_patience(patience);
        rig.open(Peer(0), VERSION);
        rig.greet(Peer(0), 1, Role::scheduler(FIRST.into()));
        rig.set_answering(Peer(0), false);
        rig.wait(Span::secs(600));
        assert_eq!(rig.node.schedulers().len(), usize::from(is_kept));
    }
}

#[test]
fn a_peer_of_another_version_is_refused_and_both_are_named() {
    let mut rig = Rig::new(Role::scheduler(FIRST.into()), &[]);
    for version in [VERSION - 1, VERSION + 1] {
        let peer = rig.accept(&format!("192.0.2.9:{version}"));
        rig.open(peer, version);
    }
    rig.page.check("versions");
}

#[test]
fn a_worker_with_work_is_pinged_and_given_up_on_when_it_stays_silent() {
    let (mut rig, peer) = scheduler_with(worker());
    rig.node.machine().has_work = true;
    rig.wait(Span::millis(300));
    rig.set_answering(peer, false);
    rig.page.note("The connection is kept, so a worker that answers again has lost nothing.");
    rig.wait(Span::millis(700));
    rig.set_answering(peer, true);
    rig.wait(Span::millis(100));
    rig.page
        .note("That was a false alarm, so the next takes twice as long. Its pings are left out.");
    rig.shows_pings = false;
    rig.set_answering(peer, false);
    rig.wait(Span::secs(31));
    rig.page.check("silent_worker");
}

#[test]
fn a_worker_that_has_yet_to_hear_a_schedulers_patience_assumes_the_default() {
    let mut rig = Rig::new(worker(), &[FIRST]);
    rig.open(Peer(0), VERSION);
    rig.greet(Peer(0), 1, Role::scheduler(FIRST.into()));
    rig.page.clear();
    rig.page.note("An outage begins before `Members` arrives. Grants may be right behind that.");
    rig.node.machine().has_work = true;
    rig.shows_pings = false;
    rig.set_answering(Peer(0), false);
    rig.wait(Span::secs(34));
    rig.page.check("outage_in_greeting");
}

#[test]
fn an_idle_worker_sleeps_between_keep_alives_and_follows_up_one_that_is_lost() {
    let mut rig = Rig::new(worker(), &[FIRST]);
    rig.open(Peer(0), VERSION);
    rig.greet(Peer(0), 1, Role::scheduler(FIRST.into()));
    let (keep_alive, lost_after) = (Span::secs(4), Span::secs(30));
    rig.hear(
        Peer(0),
        Frame::Members { has_other_cells: false, schedulers: Vec::new(), keep_alive, lost_after },
    );
    rig.wait(Span::secs(1));
    rig.page.clear();
    rig.wait(Span::millis(3100));
    assert_eq!(rig.node.deadline(), Some(Time::ZERO + keep_alive * 2));
    rig.set_answering(Peer(0), false);
    rig.wait(Span::secs(5));
    rig.page.check("idle_worker");
}

#[test]
fn a_scheduler_repeats_its_announcement_to_each_dialler_when_it_next_hears_from_it() {
    let (mut rig, _) = scheduler_with(worker());
    rig.shows_pings = false;
    rig.wait(Span::secs(20));
    let later = rig.accept("192.0.2.9:2");
    rig.open(later, VERSION);
    rig.greet(later, 99, worker());
    rig.page.clear();
    rig.wait(Span::secs(65));
    rig.page.check("announcing_again");
}

#[test]
fn a_client_gives_up_soon_on_a_scheduler_if_it_has_another() {
    let mut rig = Rig::new(Role::client("test"), &[FIRST, SECOND]);
    for (id, address) in [(0, FIRST), (1, SECOND)] {
        rig.open(Peer(id), VERSION);
        rig.greet(Peer(id), id.into(), Role::scheduler(address.into()));
    }
    rig.page.clear();
    rig.set_answering(Peer(0), false);
    rig.node.machine().to_send.push((Peer(0), FromClient::CountTraffic.into()));
    rig.turn();
    rig.wait(Span::millis(120));
    rig.page.check("silent_scheduler");
}

#[test]
fn a_scheduler_that_was_frozen_hangs_up_on_its_clients() {
    let (mut rig, peer) = scheduler_with(Role::client("test"));
    rig.freeze(Span::secs(10));
    rig.event(TransportEvent::Heard(peer, Span::millis(1)));
    rig.page.check("freeze");
}

#[test]
fn the_machine_hears_of_a_refused_key_before_the_connection_closes() {
    let (mut rig, peer) = scheduler_with(Role::client("test"));
    rig.event(TransportEvent::Key(peer, KeyChange::Replaced(KeyId(0xa2))));
    rig.event(TransportEvent::Key(peer, KeyChange::Refused("the key has expired".into())));
    rig.page.check("keys");
}

#[test]
fn what_is_sent_before_hanging_up_goes_ahead_of_the_close() {
    let (mut rig, peer) = scheduler_with(worker());
    rig.node.machine().to_send.push((peer, ToWorker::Farewell.into()));
    rig.node.machine().to_hang_up = Some(peer);
    rig.turn();
    rig.page.check("hanging_up");
}

#[test]
fn no_host_can_take_every_place_in_the_handshake() {
    let mut rig = Rig::new(Role::scheduler(FIRST.into()), &[]);
    let mut accepts = |from: String| rig.node.accept(Time::ZERO, from.parse().unwrap()).is_some();
    let taken = (0..3000).filter(|index| accepts(format!("[2001:db8::{index:x}]:5000"))).count();
    assert_eq!(taken, 1536);
    let taken = (0..3000).filter(|port| accepts(format!("192.0.2.9:{port}"))).count();
    assert_eq!(taken, 8);
    assert!(accepts("192.0.2.10:5000".into()));
}
