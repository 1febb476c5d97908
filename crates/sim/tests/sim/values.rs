//! Answers that stay on their workers. The fault trials have such graphs too.

use spadger_core::Span;
use spadger_wire::{Status, Work, limits};

use crate::blobs::CACHE_SIZE;
use crate::graphs::{Fate, Vertex};
use crate::rig::{Layout, Rig, terms};

const LARGE: u64 = limits::CHUNK as u64 + 20;

fn vertex(inputs: &[usize], fate: Fate, millis: u64) -> (Vertex, Work) {
    (Vertex { inputs: inputs.into(), len: LARGE, fate }, Work::Sleep(Span::millis(millis)))
}

/// Submits three steps, each of which takes the last, and runs until the third has started.
fn chain(retries: u8) -> (Rig, u32) {
    let mut rig = Rig::running(Layout::default());
    let graph = vec![
        vertex(&[], Fate::Dropped, 10),
        vertex(&[0], Fate::Dropped, 10),
        vertex(&[1], Fate::Fetched, 10),
    ];
    rig.submit_graph(rig.clients().start, terms(retries), graph);
    rig.run_until(Span::secs(1), Span::millis(1), |rig| !rig.audit().tasks[2].starts.is_empty())
        .unwrap();
    let (_, holder) = rig.audit().tasks[0].starts[0];
    (rig, holder)
}

fn statuses(rig: &Rig) -> Vec<Option<Status>> {
    rig.audit().tasks.iter().map(|task| task.outcome.map(|(_, status, _)| status)).collect()
}

#[test]
fn a_chain_stays_on_one_worker_and_only_its_end_comes_to_the_client() {
    let (mut rig, holder) = chain(0);
    rig.run_for(Span::millis(100));
    assert_eq!(statuses(&rig), [None, None, Some(Status::Succeeded)]);
    assert!(rig.audit().tasks.iter().all(|task| task.starts[0].1 == holder));
    assert!(rig.disk(holder).values().is_empty());
    rig.finish(true).unwrap();
}

#[test]
fn a_dead_holders_values_are_made_again_if_their_tasks_have_retries() {
    let (mut rig, holder) = chain(1);
    rig.crash(holder);
    rig.finish(false).unwrap();
    assert_eq!(statuses(&rig), [None, None, Some(Status::Succeeded)]);
    assert!(rig.audit().tasks.iter().all(|task| task.starts.len() == 2));
}

#[test]
fn a_dead_holder_fails_only_the_tasks_that_need_its_values() {
    let mut rig = Rig::running(Layout::default());
    let graph = vec![
        vertex(&[], Fate::Dropped, 10),
        vertex(&[], Fate::Fetched, 500),
        vertex(&[0, 1], Fate::Fetched, 10),
    ];
    let mut elsewhere = terms(0);
    elsewhere.class.attempt.prefetch = false;
    rig.submit_graph(rig.clients().start, elsewhere, graph);
    rig.run_for(Span::millis(100));
    let [holder, other] = [0, 1].map(|tag| rig.audit().tasks[tag].starts[0].1);
    assert_ne!(holder, other);
    rig.crash(holder);
    rig.finish(false).unwrap();
    assert_eq!(statuses(&rig), [Status::Lost, Status::Succeeded, Status::Lost].map(Some));
}

#[test]
fn a_holder_that_drains_hands_its_values_to_their_client() {
    let (mut rig, holder) = chain(0);
    rig.drain(holder);
    rig.finish(true).unwrap();
    assert_eq!(statuses(&rig)[2], Some(Status::Succeeded));
}

#[test]
fn producers_wait_for_slow_consumers_and_nothing_goes_to_the_client() {
    let mut rig = Rig::running(Layout { workers: 2, slots: 1, ..Layout::default() });
    let producers = (0..20).map(|_| vertex(&[], Fate::Dropped, 1));
    let consumers = (0..20).map(|input| vertex(&[input], Fate::Dropped, 100));
    let mut graph: Vec<_> = producers.chain(consumers).collect();
    graph[20..].iter_mut().for_each(|(vertex, _)| vertex.len = 20);
    let mut terms = terms(0);
    terms.class.attempt.prefetch = false;
    rig.submit_graph(rig.clients().start, terms, graph);
    rig.run_until(Span::secs(10), Span::millis(5), |rig| {
        for worker in rig.workers() {
            assert!(
                rig.disk(worker).values().iter().map(|(id, _)| id.len).sum::<u64>() <= CACHE_SIZE
            );
        }
        rig.audit().is_settled()
    })
    .unwrap();
    rig.finish(true).unwrap();
    assert_eq!(statuses(&rig), [None; 40]);
}

#[test]
fn values_that_will_never_fit_go_to_the_client() {
    let mut rig = Rig::running(Layout { workers: 2, ..Layout::default() });
    rig.submit_graph(rig.clients().start, terms(0), vec![vertex(&[], Fate::FetchedLast, 1); 30]);
    rig.finish(true).unwrap();
    assert_eq!(statuses(&rig), [Some(Status::Succeeded); 30]);
}
