//! What a scheduler does for clients that have other schedulers and other cells to choose from.

use spadger_core::{Attachment, NodeId, PoolId, Span};
use spadger_machine::Input;
use spadger_wire::{FromClient, FromWorker, Policy, Role};

use crate::{ANN, ack, ask, class, done, fleet, submit, worker};

#[test]
fn busy() {
    let (mut t, _, [_]) = fleet();
    t.note("Clients hear when the scheduler runs short of CPU, and when it is well clear of that again.");
    [0.5, 0.7, 0.5, 0.2].into_iter().for_each(|share| t.happen(Input::Utilization(share)));
    t.check("busy");
}

#[test]
fn lumps() {
    let (mut t, ann, [w1, ..]) = fleet::<4>();
    t.hear(ann, submit(class(Policy::Adaptive), 0..1));
    t.hear(w1, ask(1));
    t.hear(w1, done([0], Span::micros(100), 0));
    t.wait(Span::millis(1));
    t.hear(ann, submit(class(Policy::Adaptive), 1..200));
    t.wait(Span::millis(1));
    t.skip_to_here();
    t.note(
        "Tasks are short and the fleet is full, so a job's probes go to two workers, not to all.",
    );
    t.hear(ann, submit(class(Policy::Adaptive), 200..208));
    t.check("lumps");
}

#[test]
fn overdue() {
    let (mut t, ann, [_]) = fleet();
    t.hear(ann, FromClient::Compare);
    t.hear(ann, submit(class(Policy::Adaptive), 0..3));
    t.skip_to_here();
    t.note("A client that uses other cells hears of tasks that have waited long.");
    t.wait(Span::millis(250));
    t.note("It takes the oldest two back, and then any others.");
    t.hear(ann, FromClient::Recall { pool: Some(PoolId(1)), count: 2 });
    t.hear(ann, FromClient::Recall { pool: None, count: u32::MAX });
    t.check("overdue");
}

#[test]
fn moved_tasks() {
    let (mut t, ann, [_]) = fleet();
    let FromClient::Submit { serial, class, jobs, tasks, .. } =
        submit(class(Policy::Adaptive), 0..1)
    else {
        unreachable!("it is a submission");
    };
    let recall = FromClient::Recall { pool: Some(PoolId(1)), count: 1 };
    t.note("A task from another cell keeps its age, and cannot move on before a worker could ask for it.");
    t.hear(ann, FromClient::Submit { serial, waited: Span::secs(1), class, jobs, tasks });
    t.hear(ann, recall.clone());
    t.wait(Span::millis(100));
    t.hear(ann, recall);
    t.check("moved_tasks");
}

#[test]
fn others_tasks() {
    let (mut t, ann, [_]) = fleet();
    let bob = t.connect("bob", Role::client("test"));
    t.hear(bob, FromClient::Attach(Attachment { id: 0xb, ..ANN }));
    t.hear(bob, FromClient::Compare);
    t.skip_to_here();
    t.note("Bob compares cells, so he hears of Ann's tasks.");
    t.hear(ann, submit(class(Policy::Sparrow), 0..1));
    t.wait(Span::millis(1));
    t.hear(ann, FromClient::Close(ANN));
    t.wait(Span::millis(1));
    t.check("others_tasks");
}

#[test]
fn seek() {
    let (mut t, ann, [w1, _]) = fleet();
    let seek = |count| FromClient::Seek {
        seek: 7,
        class: class(Policy::Adaptive),
        count,
        waited: Span::secs(1),
    };
    t.note("A seek reserves a place at every worker, as old as the tasks that it is for.");
    t.hear(ann, seek(1));
    t.note(
        "An ask is refused, and the client hears of the room. The place is reserved again later.",
    );
    t.hear(w1, ask(1));
    t.wait(Span::millis(250));
    t.hear(ann, seek(0));
    t.check("seek");
}

#[test]
fn guest() {
    let (mut t, ann, [w1]) = fleet();
    t.note("A worker from another cell begins to go home, and then stays after all.");
    t.hear(w1, FromWorker::Leaving);
    t.hear(ann, submit(class(Policy::Adaptive), 0..1));
    t.hear(w1, FromWorker::Staying);
    t.check("guest");
}

#[test]
fn adoption_of_moving_workers() {
    let (mut t, ann, []) = fleet();
    let attachment = Attachment { id: 0xb, ..ANN };
    t.note("Workers 2 and 9 are on their way from another cell. One comes, and is fenced.");
    t.hear(
        ann,
        FromClient::Adopt {
            attachment,
            epoch: 1,
            are_moving: true,
            roster: vec![NodeId(2), NodeId(9)],
        },
    );
    t.wait(Span::secs(7));
    let w1 = worker(&mut t, "w1");
    t.hear(ann, ack(0, 1));
    t.hear(w1, FromWorker::Fenced { attachment, epoch: 1, certain: true });
    t.note("The other is expected for 10 s, and waited for until 30 s.");
    t.wait(Span::secs(23));
    t.check("adoption_of_moving_workers");
}
