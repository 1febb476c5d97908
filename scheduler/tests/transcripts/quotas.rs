//! A tenant's steward, and its lender.

use spadger_core::NodeId;
use spadger_machine::{Input, Ring};
use spadger_wire::{
    Amounts, Ballot, CellName, Gang, Hello, Holding, Lending, LoanRequest, Quota, Seniority, Tenant,
};

use super::*;

/// Of two cells, the one that has the lender of Ann's tenant.
const HOME: usize = 0;

fn quota() -> Quota {
    Quota::new(Some(3), &[]).unwrap().unwrap()
}

fn slots(count: u64) -> Amounts {
    Amounts::new(count, [])
}

fn holding(ballot: Ballot, held: u64, received: u64) -> FromWorker {
    let (held, received) = (slots(held), slots(received));
    FromWorker::Holding(
        Holding { tenant: ANN.tenant, ballot, is_after_outage: false, held, received }.into(),
    )
}

fn capped_client(t: &mut Transcript) -> Peer {
    let hello = Hello { id: NodeId(9), role: Role::client("test") };
    t.connect_as("ann", hello, Tenant { quota: Some(quota().into()), ..Tenant::fleet() })
}

fn gang(lot: u32) -> Class {
    let seniority = Seniority { born: Span::ZERO, lot };
    let gang = Some(Gang { seniority, ..Gang::new(3, false) });
    class(Policy::Random).with_needs(|needs| needs.gang = gang)
}

fn claimed(t: &mut Transcript) -> Ballot {
    let ballot = |(_, message)| match message {
        Message::ToWorker(ToWorker::Audit { ballot, .. }) => Some(ballot),
        _ => None,
    };
    t.take_sent().into_iter().find_map(ballot).unwrap()
}

#[test]
fn a_steward_grants_only_what_the_workers_reports_leave_room_for() {
    let mut t = start();
    let [w1, w2] = ["w1", "w2"].map(|name| worker(&mut t, name));
    let ann = capped_client(&mut t);
    t.skip_to_here();
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 2));
    t.hear(ann, submit(class(Policy::Random), 0..5));
    let ballot = claimed(&mut t);
    t.note("w2 counts as full until it answers. It has a task of an earlier steward's.");
    t.hear(w1, holding(ballot, 0, 0));
    t.hear(w2, holding(ballot, 1, 0));
    t.hear(w2, holding(ballot, 0, 0));
    t.note("Preemptible tasks do not count.");
    let mut preemptible = class(Policy::Random);
    preemptible.attempt.preemptible = true;
    t.hear(ann, submit(preemptible, 5..6));
    t.note("Another scheduler takes over, and is left its turn.");
    t.hear(w1, holding(Ballot { round: 7, ..ballot }, 0, 2));
    t.wait(Span::millis(250));
    t.note("A task that could never fit is refused.");
    t.hear(ann, submit(class(Policy::Random).with_needs(|needs| needs.slots = 4), 6..7));
    t.check("steward");
}

#[test]
fn a_gang_goes_through_whole_and_a_straggler_goes_first() {
    let mut t = start();
    let w1 = worker(&mut t, "w1");
    let ann = capped_client(&mut t);
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 1));
    t.skip_to_here();
    t.hear(ann, submit(gang(2), 0..3));
    let ballot = claimed(&mut t);
    t.note("Two members of another gang are held, so there is no room for these three.");
    t.hear(w1, holding(ballot, 2, 0));
    t.hear(ann, submit(gang(1), 3..4));
    t.check("straggler");
}

#[test]
fn a_straggler_does_not_wait_behind_a_junior_gang_that_was_let_through() {
    let mut t = start();
    let w1 = worker(&mut t, "w1");
    let ann = capped_client(&mut t);
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 1));
    let member = |lot| {
        let mut class = gang(lot);
        class.placement.policy = Policy::Adaptive;
        class
    };
    t.hear(ann, submit(member(2), 0..3));
    let ballot = claimed(&mut t);
    t.hear(w1, holding(ballot, 0, 0));
    t.skip_to_here();
    t.note("Three members wait for a worker, and take all the room. A junior straggler has none.");
    t.hear(ann, submit(member(3), 3..4));
    t.note("A senior one is let through, and probed for.");
    t.hear(ann, submit(member(1), 4..5));
    t.check("senior_straggler");
}

/// Ann's lender, and the stewards of two cells.
fn lender() -> (Transcript, Peer, Peer) {
    let mut t = start();
    let cells: Vec<_> = (0..2).map(|index| CellName::dealt(index, 2)).collect();
    let [a, b] = [("a", 0), ("b", 1)]
        .map(|(name, at)| t.connect(name, Role::scheduler_in(cells[at].clone(), name.into())));
    t.happen(Input::Ring(
        Ring { id: NodeId(9), cell: cells[HOME].clone(), cells: cells.into() }.into(),
    ));
    t.skip_to_here();
    (t, a, b)
}

fn request(cell: usize, holds: u64) -> LoanRequest {
    LoanRequest {
        tenant: ANN.tenant,
        quota: quota(),
        cell: CellName::dealt(cell, 2),
        ballot: Ballot { round: 1, lot: NodeId(0) },
        keeps: slots(holds),
        holds: slots(holds),
        next: slots(3.min(holds + 1)),
        wants: slots(3),
        gathering: None,
    }
}

fn borrow(cell: usize, holds: u64) -> Lending {
    Lending::Borrow(request(cell, holds).into())
}

#[test]
fn a_cell_where_a_gang_gathers_is_lent_room_ahead_of_the_line() {
    let (mut t, a, b) = lender();
    let for_gang = |cell, holds, lot| {
        let gathering = Some((gang(lot).standing().unwrap(), slots(holds + 1)));
        Lending::Borrow(LoanRequest { gathering, ..request(cell, holds) }.into())
    };
    t.hear(a, borrow(0, 2));
    t.hear(b, borrow(1, 0));
    t.wait(Span::secs(1));
    t.note("The first in line wants the last slot too, and the second has it.");
    t.hear(b, for_gang(1, 0, 2));
    t.hear(a, borrow(0, 2));
    t.note("It goes to a senior gang, once the junior one's cell has let it go.");
    t.hear(a, for_gang(0, 2, 1));
    t.hear(b, for_gang(1, 0, 2));
    t.hear(a, for_gang(0, 2, 1));
    t.check("lender_for_gang");
}

#[test]
fn a_steward_whose_tenant_has_long_been_idle_is_forgotten() {
    let mut t = start();
    let w1 = worker(&mut t, "w1");
    let ann = capped_client(&mut t);
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 1));
    t.hear(ann, submit(class(Policy::Adaptive), 0..1));
    let ballot = claimed(&mut t);
    t.hear(w1, holding(ballot, 0, 0));
    t.hear(ann, FromClient::Close(ANN));
    t.wait(Span::secs(3601));
    t.hear(w1, FromWorker::Offer { slots: 1 });
    t.skip_to_here();
    t.note("A new worker is not audited.");
    worker(&mut t, "w2");
    t.check("idle_steward");
}

#[test]
fn a_lender_learns_and_then_lends_each_cell_its_turn() {
    let (mut t, a, b) = lender();
    t.hear(a, borrow(0, 1));
    t.hear(b, borrow(1, 1));
    t.wait(Span::secs(1));
    t.note("The first in line gets what the other lets go, and no sooner.");
    t.hear(a, borrow(0, 1));
    t.hear(b, borrow(1, 1));
    t.hear(b, borrow(1, 0));
    t.hear(a, borrow(0, 2));
    t.wait(Span::secs(1));
    t.hear(a, borrow(0, 3));
    t.hear(a, borrow(0, 1));
    t.hear(b, borrow(1, 0));
    t.check("lender");
}

#[test]
fn a_capped_task_is_granted_only_when_it_is_asked_for() {
    let mut t = start();
    let w1 = worker(&mut t, "w1");
    let ann = capped_client(&mut t);
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 1));
    t.skip_to_here();
    t.hear(w1, FromWorker::Offer { slots: 2 });
    t.hear(ann, submit(class(Policy::Adaptive), 0..1));
    let ballot = claimed(&mut t);
    t.note("The offer has drawn no grant, and nor does this.");
    t.hear(w1, holding(ballot, 0, 0));
    t.check("capped_offer");
}
