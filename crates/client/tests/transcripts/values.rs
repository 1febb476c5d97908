//! Answers that stay on their workers.

use std::num::NonZeroU32;

use spadger_client::{ValueWish, stand_in_for};
use spadger_wire::{Chunk, ChunkFault, Data, DataOwner, ValueName, task_io};

use super::*;

/// For a task whose answer may be kept, and which takes the value of the task `input`, if any.
fn keeping(retries: u8, input: Option<u64>) -> Terms {
    let mut terms = terms(retries);
    let data = Data::of(TenantId::FLEET, DataOwner(NonZeroU32::MIN));
    let input = input.map(|tag| stand_in_for(tag, 3));
    terms.class.data = Some(Data { keeps_answer: true, input, ..data }.into());
    terms
}

/// Has `holder` keep the answer of the task that was submitted last.
fn keep(t: &mut Transcript, at: Scheduler, holder: NodeId, serial: u64) {
    let output = task_io::encode(&ValueName { holder, serial }.id(3));
    let outcome = Outcome { output, ..Outcome::bare(submitted(t).pop().unwrap(), Status::Kept) };
    let (attachment, worker) = (at.attachment, Some(holder));
    t.hear(at.peer, ToClient::Outcomes { attachment, worker, outcomes: vec![outcome] });
}

fn wish(t: &mut Transcript, tag: u64, wish: ValueWish) {
    t.page().line(format!("the user wishes of value {tag}: {wish:?}"));
    t.machine.source().wishes.push((tag, wish));
    t.turn();
}

#[test]
fn a_value_is_preferred_where_it_is_and_freed_once_nothing_needs_it() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, keeping(0, None), 0..1);
    keep(&mut t, s1, W1, 7);
    submit(&mut t, keeping(0, Some(0)), 1..2);
    wish(&mut t, 0, ValueWish::Release);
    keep(&mut t, s1, W1, 8);
    t.wait(Span::secs(2));
    wish(&mut t, 1, ValueWish::Fetch);
    t.hear(s1.peer, ToClient::Chunk(Chunk { number: 1, content: Ok("abc".into()) }));
    wish(&mut t, 1, ValueWish::Release);
    t.check("values");
}

#[test]
fn a_lost_value_is_made_again_for_as_long_as_its_task_has_retries() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    t.machine.source().are_answers_lost = true;
    submit(&mut t, keeping(1, None), 0..1);
    keep(&mut t, s1, W1, 7);
    wish(&mut t, 0, ValueWish::Fetch);
    t.hear(s1.peer, ToClient::Chunk(Chunk { number: 1, content: Err(ChunkFault::Lacking) }));
    keep(&mut t, s1, W2, 1);
    t.hear(s1.peer, ToClient::Chunk(Chunk { number: 2, content: Err(ChunkFault::Lacking) }));
    submit(&mut t, keeping(1, Some(0)), 1..2);
    t.check("lost_value");
}

#[test]
fn a_producer_waits_for_room_and_in_the_end_does_without() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, keeping(0, None), 0..1);
    for status in [Status::NoRoom, Status::Unplaced, Status::NoRoom] {
        let ids = submitted(&mut t);
        t.hear(s1.peer, outcomes(s1.attachment, &ids, status));
    }
    t.note("Nothing is under way that could free a value, so its answer is to come here.");
    t.wait(Span::secs(1));
    t.check("no_room");
}

#[test]
fn a_value_that_is_to_be_fetched_is_not_made_again_only_to_wait_for_room() {
    let mut t = start();
    let s1 = scheduler(&mut t, "s1");
    submit(&mut t, keeping(1, None), 0..1);
    keep(&mut t, s1, W1, 7);
    wish(&mut t, 0, ValueWish::Fetch);
    t.hear(s1.peer, ToClient::Chunk(Chunk { number: 1, content: Err(ChunkFault::Lacking) }));
    for status in [Status::NoRoom, Status::Unplaced, Status::NoRoom] {
        let ids = submitted(&mut t);
        t.hear(s1.peer, outcomes(s1.attachment, &ids, status));
    }
    t.note("The fetch waits for this very task, so it will free nothing.");
    t.wait(Span::secs(1));
    t.check("no_room_to_remake");
}
