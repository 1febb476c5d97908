//! Making sure that every worker hears of tasks that have waited long.

use spadger_wire::{Needs, PlacementTerms};

use super::*;

fn needing(need: &str) -> Class {
    let needs = Needs { resources: vec![need.parse().unwrap()], ..Needs::default() };
    Class {
        placement: PlacementTerms { needs: needs.shared(), ..class(Policy::Adaptive).placement },
        ..class(Policy::Adaptive)
    }
}

fn worker_with(t: &mut Transcript, name: &'static str, resource: &str) -> Peer {
    let resources = vec![resource.parse().unwrap()];
    t.connect(name, Role::Worker(Profile { resources, ..Profile::plain(name, 2) }.into()))
}

#[test]
fn a_task_that_has_waited_long_is_known_at_every_worker() {
    let (mut t, ann, [_, _, _, _]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), [0]));
    t.note("The other workers are probed once, and then all is quiet.");
    t.wait(Span::secs(60));
    t.note("A worker that joins is probed as soon as the client knows of it.");
    worker(&mut t, "w5");
    t.hear(ann, ack(0, 5));
    t.check("sweep");
}

#[test]
fn tasks_with_like_amounts_share_a_pool() {
    let (mut t, ann, []) = fleet();
    let [w1, _] = ["w1", "w2"].map(|name| worker_with(&mut t, name, "mem=16B"));
    t.hear(ann, ack(0, 2));
    t.skip_to_here();
    t.together(|t| {
        for (index, need) in (0..).zip(["mem=5B", "mem=7B", "mem=6B"]) {
            t.hear(ann, submit(needing(need), [index]));
        }
    });
    t.hear(w1, ask(2));
    t.note("The second task does not fit, so that worker's reservations are aimed at it.");
    let tasks = tasks([1], Work::Noop);
    t.hear(w1, FromWorker::HandBack { attachment: ANN, class: needing("mem=7B"), tasks });
    t.note("Once it has waited long, all of them are.");
    t.wait(Span::secs(1));
    t.note("A worker joins that could run only one of the tasks, so they part. It is told to stand by.");
    worker_with(&mut t, "w3", "mem=6B");
    t.hear(ann, ack(0, 3));
    t.check("amounts");
}
