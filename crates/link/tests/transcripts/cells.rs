//! The directory, and the cells that a node dials.

use spadger_core::{NodeId, Span};
use spadger_link::{GOODBYE, TransportEvent};
use spadger_machine::Peer;
use spadger_wire::codec::{Frame, VERSION};
use spadger_wire::{DirectoryEntry, Member, Role};

use crate::rig::Rig;
use crate::{FIRST, SECOND, worker};

const THIRD: &str = "192.0.2.3:7400";

fn scheduler(cell: &str, address: &str) -> Role {
    Role::Scheduler { address: address.into(), cell: cell.parse().unwrap(), has_other_cells: true }
}

fn entry(id: u64, cell: &str, address: &str) -> DirectoryEntry {
    let member = Member { id: NodeId(id), address: address.into() };
    DirectoryEntry {
        member,
        cell: cell.parse().unwrap(),
        version: 0,
        is_gone: false,
        summary: Default::default(),
    }
}

fn meet(rig: &mut Rig, peer: Peer, id: u64, role: Role) {
    rig.open(peer, VERSION);
    rig.greet(peer, id, role);
}

#[test]
fn moving_worker() {
    let mut rig = Rig::new(worker(), &[FIRST]);
    rig.shows_pings = false;
    rig.page.note("A worker that names no cell asks for one before it greets.");
    meet(&mut rig, Peer(0), 1, scheduler("a", FIRST));
    let entries = vec![entry(2, "b", SECOND), entry(3, "c", THIRD), entry(1, "a", FIRST)];
    rig.hear(Peer(0), Frame::Directory { is_fresh: true, entries });
    meet(&mut rig, Peer(1), 2, scheduler("b", SECOND));
    rig.page.note("Its cell falls silent, so it dials the next in the ring, and its seed again.");
    rig.set_answering(Peer(1), false);
    rig.wait(Span::secs(3));
    meet(&mut rig, Peer(2), 3, scheduler("c", THIRD));
    rig.page.note("Its own answers again.");
    rig.set_answering(Peer(1), true);
    rig.wait(Span::millis(500));
    rig.page.check("moving_worker");
}

#[test]
fn late_excerpt() {
    let mut rig = Rig::new(worker(), &[FIRST, SECOND]);
    rig.shows_pings = false;
    rig.page
        .note("A worker asks two schedulers for a home. The first to answer knows three cells.");
    meet(&mut rig, Peer(0), 1, scheduler("a", FIRST));
    meet(&mut rig, Peer(1), 2, scheduler("b", SECOND));
    let entries = vec![entry(2, "b", SECOND), entry(3, "c", THIRD), entry(1, "a", FIRST)];
    rig.hear(Peer(1), Frame::Directory { is_fresh: true, entries });
    rig.page.note("The other has yet to hear of the third.");
    let entries = vec![entry(2, "b", SECOND), entry(1, "a", FIRST)];
    rig.hear(Peer(0), Frame::Directory { is_fresh: true, entries });
    rig.page.note("When its cell falls silent, the worker still dials the third.");
    rig.set_answering(Peer(1), false);
    rig.wait(Span::secs(3));
    rig.page.check("late_excerpt");
}

#[test]
fn gossip() {
    let mut rig = Rig::new(Role::scheduler_in("a".parse().unwrap(), FIRST.into()), &[SECOND]);
    rig.shows_pings = false;
    rig.page.note(
        "A scheduler that meets one of another cell begins a directory, and they exchange theirs.",
    );
    meet(&mut rig, Peer(0), 2, scheduler("b", SECOND));
    rig.hear(
        Peer(0),
        Frame::Directory {
            is_fresh: true,
            entries: vec![entry(2, "b", SECOND), entry(3, "c", THIRD)],
        },
    );
    rig.wait(Span::millis(20));
    rig.page.note("It is said to be gone, and answers with a later version.");
    let entries = vec![DirectoryEntry { is_gone: true, ..entry(0xaa, "a", FIRST) }];
    rig.hear(Peer(0), Frame::Directory { is_fresh: false, entries });
    rig.wait(Span::millis(500));
    rig.page.note("The next cell leaves, so it strikes that off and dials the one after.");
    rig.event(TransportEvent::Closed(Peer(0), GOODBYE.into()));
    meet(&mut rig, Peer(1), 3, scheduler("c", THIRD));
    rig.wait(Span::millis(20));
    rig.page.check("gossip");
}
