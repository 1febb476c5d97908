//! Room that could stand idle while tasks wait, on whole fleets.

use spadger_client::Terms;
use spadger_core::Span;
use spadger_wire::{Class, Needs, PlacementTerms};

use crate::rig::{Layout, Rig, sleeps, terms};

fn needing(need: &str) -> Terms {
    let needs = Needs { resources: vec![need.parse().unwrap()], ..Needs::default() };
    Terms {
        class: Class {
            placement: PlacementTerms { needs: needs.shared(), ..terms(0).class.placement },
            ..terms(0).class
        },
        ..terms(0)
    }
}

fn running_on(rig: &Rig, host: u32) -> usize {
    rig.audit().tasks.iter().filter(|task| task.running_on == Some(host)).count()
}

#[test]
fn a_worker_that_joins_restarts_or_returns_is_full_within_a_second() {
    for (terms, full) in [(terms(0), 4), (needing("mem=3B"), 2)] {
        let mut rig = Rig::running(Layout { slots: 4, ..Layout::default() });
        let [late, restarted, paused] = [1, 2, 3].map(|place| rig.workers().start + place);
        rig.drain(late);
        rig.cluster.pause(paused);
        rig.run_for(Span::secs(10));
        rig.submit(terms, sleeps(40, 600_000));
        rig.run_for(Span::secs(10));
        rig.start(late);
        rig.cluster.resume(paused);
        rig.crash(restarted);
        rig.start(restarted);
        let had = running_on(&rig, restarted);
        rig.run_for(Span::secs(1));
        assert_eq!(
            [late, paused, restarted].map(|host| running_on(&rig, host)),
            [full, full, had + full]
        );
    }
}

#[test]
fn the_few_resources_that_come_free_in_a_large_fleet_are_found() {
    let mut rig = Rig::running(Layout { workers: 24, slots: 4, clients: 2, ..Layout::default() });
    rig.submit(needing("mem=8B"), [sleeps(2, 10_000), sleeps(22, 600_000)].concat());
    rig.run_for(Span::secs(2));
    let tags = rig.submit_from(rig.clients().start + 1, needing("mem=8B"), sleeps(3, 1000));
    rig.run_for(Span::millis(9100));
    assert!(rig.audit().tasks[tags].iter().all(|task| task.starts.len() == 1));
}

#[test]
fn tasks_pass_another_clients_backlog_that_needs_memory() {
    for few in [terms(0), needing("mem=2B")] {
        let mut rig =
            Rig::running(Layout { workers: 2, clients: 2, one_key: true, ..Layout::default() });
        rig.submit(needing("mem=1B"), sleeps(400, 2000));
        rig.run_for(Span::secs(1));
        let tags = rig.submit_from(rig.clients().start + 1, few, sleeps(3, 1));
        rig.run_for(Span::millis(1100));
        assert!(rig.audit().tasks[tags].iter().all(|task| task.outcome.is_some()));
    }
}

#[test]
fn tasks_with_different_amounts_all_run() {
    let mut rig = Rig::running(Layout { slots: 4, ..Layout::default() });
    rig.watch_for_idle_room();
    for thousandths in (1..=8000).step_by(37) {
        rig.submit(needing(&format!("mem={}B", f64::from(thousandths) / 1e3)), sleeps(1, 300));
    }
    rig.finish(true).unwrap();
}
