//! Gathering a gang, giving way, starting it, and retrying it.

use spadger_wire::{Gang, HoldNote, task_io};

use super::*;

fn gang(size: u32, is_spread: bool, retries: u8) -> Terms {
    let class =
        terms(retries).class.with_needs(|needs| needs.gang = Some(Gang::new(size, is_spread)));
    Terms { class, ..terms(retries) }
}

fn at(t: &mut Transcript, s: Scheduler, worker: NodeId, outcome: Outcome) {
    let (attachment, worker) = (s.attachment, Some(worker));
    t.hear(s.peer, ToClient::Outcomes { attachment, worker, outcomes: vec![outcome] });
}

fn note(t: &mut Transcript, s: Scheduler, worker: NodeId, id: TaskId, note: HoldNote) {
    t.note(&format!("{note:?}"));
    at(t, s, worker, Outcome { output: task_io::encode(&note), ..Outcome::bare(id, Status::Held) });
}

const READY: HoldNote = HoldNote::Ready { port: 1 };

#[test]
fn a_gang_gives_way_for_nothing_and_is_retried_whole() {
    let mut t = start();
    let s = scheduler(&mut t, "s1");
    submit(&mut t, gang(2, false, 1), 0..1);
    t.wait(Span::ZERO);
    let ids = submitted(&mut t);
    note(&mut t, s, W1, ids[0], READY);
    t.wait(Span::millis(20));
    note(&mut t, s, W1, ids[0], HoldNote::Wanted);
    t.hear(s.peer, outcomes(s.attachment, &ids, Status::Cancelled));
    t.wait(Span::millis(20));
    let ids = submitted(&mut t);
    note(&mut t, s, W1, ids[0], READY);
    note(&mut t, s, W2, ids[1], READY);
    note(&mut t, s, W1, ids[0], HoldNote::Started);
    t.wait(Span::millis(100));
    t.note("One member fails, so the other is stopped, and both go again.");
    at(&mut t, s, W2, Outcome::bare(ids[1], Status::Failed));
    at(&mut t, s, W1, Outcome::bare(ids[0], Status::Cancelled));
    t.wait(Span::ZERO);
    t.check("gang");
}

#[test]
fn a_spread_gang_moves_a_second_member_and_one_that_cannot_fit_is_unplaced() {
    let mut t = start();
    let s = scheduler(&mut t, "s1");
    submit(&mut t, gang(3, false, 0), 0..1);
    t.wait(Span::millis(400));
    submit(&mut t, gang(2, true, 0), 1..2);
    t.wait(Span::ZERO);
    let ids = submitted(&mut t);
    note(&mut t, s, W1, ids[0], READY);
    note(&mut t, s, W1, ids[1], READY);
    let moved = submitted(&mut t)[0];
    at(&mut t, s, W1, Outcome::bare(ids[1], Status::Cancelled));
    note(&mut t, s, W2, moved, READY);
    at(&mut t, s, W1, Outcome::bare(ids[0], Status::Succeeded));
    at(&mut t, s, W2, Outcome::bare(moved, Status::Succeeded));
    t.check("spread_gang");
}

#[test]
fn a_gang_lets_go_once_the_fleet_has_no_room_for_it() {
    let mut t = start();
    let s = scheduler(&mut t, "s1");
    submit(&mut t, gang(2, false, 0), 0..1);
    t.wait(Span::ZERO);
    let ids = submitted(&mut t);
    note(&mut t, s, W1, ids[0], READY);
    t.hear(s.peer, ToClient::Roster { version: Some(2), joined: Vec::new(), left: vec![W2] });
    t.wait(Span::millis(20));
    t.check("shrunken_fleet");
}
