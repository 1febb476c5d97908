//! The account's side of the protocol. Its transcripts are in `tests/transcripts`.

use spadger_core::{TaskId, seeded};
use spadger_wire::{Outcome, Payload, Profile, Role, Status, Work};

use super::*;

type Transcript = spadger_transcript::Transcript<Account>;

const WORKER: NodeId = NodeId(0xa1);

/// Plays the keeper: it syncs the batch that is on its way.
fn sync(t: &mut Transcript) {
    let Batch { reports, saved, .. } = t.machine.take_batch().expect("there is a batch");
    let runs = saved.attachments.iter().flat_map(|attachment| &attachment.tasks);
    let may_start: u32 = runs.filter(|run| run.state.may_start).map(|run| run.count).sum();
    t.page().line(format!(
        "the store has {} more outcomes, and {} outstanding tasks, of which {may_start} may start",
        reports.len(),
        saved.task_count()
    ));
    t.machine.obey(Order { is_saved: true, ..Order::default() });
    t.turn();
}

/// An account with a scheduler that has a worker of 100 slots, and the attachment there.
fn connected() -> (Transcript, Peer, Attachment) {
    let (saved, tasks) = Default::default();
    let opening = Opening { tenant: Tenant::fleet(), node: NodeId(1), saved, tasks };
    let mut t = Transcript::new(Account::new(Time::ZERO, opening, seeded(1, 0)));
    let peer = t.connect("s1", Role::scheduler("s1".into()));
    let Some((_, Message::FromClient(FromClient::Attach(attachment)))) = t.take_sent().pop() else {
        panic!("it attaches at once");
    };
    sync(&mut t);
    let joined = vec![(WORKER, Profile::plain("w1", 100).into())];
    t.together(|t| {
        t.hear(peer, ToClient::Roster { version: Some(1), joined, left: Vec::new() });
        t.hear(peer, ToClient::Credit { tasks: 100, bytes: 1000 });
    });
    sync(&mut t);
    (t, peer, attachment)
}

fn feed(t: &mut Transcript, tags: Range<u64>) {
    t.page().line(format!("the keeper sends tasks {tags:?}"));
    let specs = tags.map(|tag| Spec { tag, work: Work::Noop, payload: Payload::EMPTY });
    t.machine.obey(Order { tasks: vec![(Arc::default(), specs.collect())], ..Order::default() });
    t.turn();
}

#[test]
fn nothing_is_submitted_or_acknowledged_before_it_is_stored() {
    let (mut t, peer, attachment) = connected();
    feed(&mut t, 0..2);
    sync(&mut t);
    let outcomes = vec![Outcome::bare(TaskId { index: 0, generation: 0 }, Status::Succeeded)];
    t.hear(peer, ToClient::Outcomes { attachment, worker: Some(WORKER), outcomes });
    t.note("The disk is slow, and the acknowledgement waits for it.");
    t.wait(Span::secs(1));
    sync(&mut t);
    sync(&mut t);
    t.note("What was held for a connection goes with it.");
    feed(&mut t, 2..3);
    t.happen(Input::Down(peer));
    sync(&mut t);
    t.check("holding");
}

#[test]
fn a_notice_waits_only_if_the_store_does_not_cover_it() {
    let (mut t, peer, _) = connected();
    feed(&mut t, 0..40);
    sync(&mut t);
    t.skip_to_here();
    let notice = |frontier| ToClient::Notice { frontier, ids: Vec::new() };
    t.note("The frontier moves by 4, and is stored 12 further on.");
    t.hear(peer, notice(8));
    sync(&mut t);
    t.hear(peer, notice(20));
    t.note("One that names a task waits, and so does any that follows it.");
    t.hear(peer, ToClient::Notice { frontier: 8, ids: vec![TaskId { index: 30, generation: 0 }] });
    t.hear(peer, notice(8));
    sync(&mut t);
    sync(&mut t);
    t.check("notices");
}
