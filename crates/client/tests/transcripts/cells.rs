//! Choosing among a cell's schedulers, and among cells.

use spadger_client::{Client, ClientConfig};
use spadger_core::{NodeId, PoolId, Span, TenantId, seeded};
use spadger_machine::Input;
use spadger_wire::{
    Abilities, CellName, CellSummary, FromClient, Gang, ListedCell, Message, Needs, Profile, Role,
    Status, ToClient,
};

use crate::script::Script;
use crate::{Scheduler, Transcript, outcomes, scheduler, start, submit, submitted, terms};

fn name(cell: &str) -> CellName {
    cell.parse().unwrap()
}

/// The one worker of a cell, which has two slots. That of `c` has a label.
fn worker(cell: &str) -> (NodeId, Profile) {
    let labels = Vec::from_iter((cell == "c").then(|| ("disk".into(), "ssd".into())));
    let profile =
        Profile { cell: Some(name(cell)), labels, ..Profile::plain(format!("w{cell}"), 2) };
    (NodeId(u64::from_str_radix(cell, 16).unwrap()), profile)
}

fn list(t: &mut Transcript, cells: &[&str]) {
    let listed = |cell: &&str| {
        let abilities = Abilities::of_worker(&worker(cell).1);
        ListedCell::new(name(cell), [&CellSummary { workers: 1, slots: 2, tasks: 0, abilities }])
    };
    t.happen(Input::Cells(cells.iter().map(listed).collect()));
}

/// Connects the one scheduler of a cell, which has the workers of these `homes`.
fn join(t: &mut Transcript, cell: &'static str, homes: &[&str]) -> Scheduler {
    t.take_sent();
    let peer = t.connect(cell, Role::scheduler_in(name(cell), cell.into()));
    let attachment = t.take_sent().into_iter().find_map(|(_, message)| match message {
        Message::FromClient(FromClient::Attach(attachment)) => Some(attachment),
        _ => None,
    });
    let joined = homes.iter().map(|home| worker(home)).map(|(id, it)| (id, it.into())).collect();
    t.together(|t| {
        t.hear(peer, ToClient::Roster { version: Some(1), joined, left: Vec::new() });
        t.hear(peer, ToClient::Credit { tasks: 100, bytes: 1000 });
    });
    Scheduler { peer, attachment: attachment.unwrap() }
}

fn two_cells() -> (Transcript, Scheduler, Scheduler) {
    let mut t = start();
    list(&mut t, &["a", "b"]);
    let (a, b) = (join(&mut t, "a", &["a"]), join(&mut t, "b", &["b"]));
    t.skip_to_here();
    (t, a, b)
}

#[test]
fn affinity() {
    let mut t = start();
    let [s1, s2, ..] = ["s1", "s2", "s3", "s4"].map(|name| scheduler(&mut t, name));
    t.note("Jobs go to the two schedulers with the lowest ids.");
    (0..3).for_each(|tag| submit(&mut t, terms(1), tag..tag + 1));
    t.note("For each that is busy, more are used.");
    t.hear(s1.peer, ToClient::Busy(true));
    t.hear(s2.peer, ToClient::Busy(true));
    (3..7).for_each(|tag| submit(&mut t, terms(1), tag..tag + 1));
    t.check("affinity");
}

#[test]
fn choosing_cells() {
    let (mut t, a, _) = two_cells();
    t.note("A job that is too wide for one cell is divided.");
    submit(&mut t, terms(1), 0..4);
    t.note("Other clients' tasks count as load.");
    t.hear(a.peer, ToClient::OthersTasks(2));
    submit(&mut t, terms(1), 4..5);
    t.check("choosing_cells");
}

#[test]
fn more_cells() {
    let config = ClientConfig { tenant: TenantId::FLEET, local: false };
    let mut t =
        Transcript::new(Client::new(config, Script::default(), seeded(1, 0)).using_cells(1));
    t.machine.source().page = t.page().clone();
    list(&mut t, &["a"]);
    join(&mut t, "a", &["a"]);
    list(&mut t, &["a", "b", "c"]);
    t.skip_to_here();
    t.note("No worker of its one cell has the label. The directory shows which cell may have one.");
    let mut labelled = terms(1);
    labelled.class.placement.needs =
        Needs { labels: worker("c").1.labels, ..Needs::default() }.shared();
    submit(&mut t, labelled, 0..1);
    let c = join(&mut t, "c", &["c"]);
    let ids = submitted(&mut t);
    t.hear(c.peer, outcomes(c.attachment, &ids, Status::Succeeded));
    t.note("It lets that cell go once it has long done without.");
    t.wait(Span::secs(10));
    t.happen(Input::Spare(c.peer, true));
    t.check("more_cells");
}

#[test]
fn moving_overdue_tasks() {
    let (mut t, a, b) = two_cells();
    t.hear(b.peer, ToClient::OthersTasks(2));
    submit(&mut t, terms(1), 0..1);
    let (ids, pool) = (submitted(&mut t), PoolId(1));
    let overdue =
        |count| ToClient::Overdue { pool, class: terms(1).class, count, waited: Span::millis(250) };
    t.note("The task is overdue, so the other cell looks for room.");
    t.hear(a.peer, overdue(1));
    t.note("It has some. The task moves, and keeps its age.");
    t.hear(b.peer, ToClient::Room { seek: 1, count: 1 });
    t.together(|t| {
        t.hear(a.peer, ToClient::Recalled { is_last: true, ids });
        t.hear(a.peer, overdue(0));
    });
    t.check("moving_overdue_tasks");
}

#[test]
fn refusing_cell() {
    let (mut t, a, b) = two_cells();
    t.hear(b.peer, ToClient::OthersTasks(2));
    submit(&mut t, terms(1), 0..1);
    let (ids, pool, waited) = (submitted(&mut t), PoolId(1), Span::millis(250));
    t.note(
        "A task that one cell turns away goes to another at once, and seeks no room in the first.",
    );
    t.hear(a.peer, outcomes(a.attachment, &ids, Status::Unplaced));
    t.hear(b.peer, ToClient::Overdue { pool, class: terms(1).class, count: 1, waited });
    t.note("It does once a worker has joined there.");
    let (id, profile) = worker("d");
    t.hear(
        a.peer,
        ToClient::Roster { version: Some(2), joined: vec![(id, profile.into())], left: Vec::new() },
    );
    t.check("refusing_cell");
}

#[test]
fn cell_without_schedulers() {
    let (mut t, a, b) = two_cells();
    t.hear(b.peer, ToClient::OthersTasks(2));
    submit(&mut t, terms(0), 0..1);
    let (ids, attachment) = (submitted(&mut t), a.attachment);
    t.note("The cell's last scheduler dies. Its worker is to move to the next cell, which adopts.");
    t.happen(Input::Down(a.peer));
    t.note("The cell is back before the worker has moved, so the adoption goes there.");
    let again = join(&mut t, "a", &["a"]);
    t.note("What the earlier adopter says now counts for nothing.");
    t.hear(b.peer, ToClient::Adopted { attachment, epoch: 1, certain: true });
    t.hear(b.peer, outcomes(attachment, &ids, Status::Lost));
    t.hear(again.peer, ToClient::Started { attachment, epoch: 2, ids: ids.clone() });
    t.hear(again.peer, ToClient::Adopted { attachment, epoch: 2, certain: true });
    t.hear(again.peer, outcomes(attachment, &ids, Status::Succeeded));
    t.check("cell_without_schedulers");
}

#[test]
fn workers_of_two_homes() {
    let mut t = start();
    list(&mut t, &["a", "b", "c"]);
    let b = join(&mut t, "b", &["a", "b"]);
    t.wait(Span::secs(1));
    submit(&mut t, terms(0), 0..1);
    let (a, c) = (join(&mut t, "a", &["a"]), join(&mut t, "c", &["c"]));
    t.skip_to_here();
    t.note("A scheduler dies that had a guest from `a`. Each worker is fenced where it now is, or will be.");
    t.happen(Input::Down(b.peer));
    let adopted = ToClient::Adopted { attachment: b.attachment, epoch: 1, certain: true };
    t.hear(a.peer, adopted.clone());
    t.note("Only when both have vouched is the task known not to have started.");
    t.hear(c.peer, adopted);
    t.check("workers_of_two_homes");
}

#[test]
fn a_cell_is_sent_no_more_members_than_it_could_hold() {
    let (mut t, ..) = two_cells();
    let mut gang = terms(0);
    gang.class = gang.class.with_needs(|needs| {
        needs.gang = Some(Gang::new(2, true));
        needs.preferred = vec![("name".into(), "wa".into())];
    });
    t.note("Both members prefer the worker of a, which has room. But they may not share it.");
    submit(&mut t, gang, 0..1);
    t.wait(Span::ZERO);
    t.check("gang_over_cells");
}
