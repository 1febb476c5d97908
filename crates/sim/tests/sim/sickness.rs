//! What a sick worker costs a job, on whole fleets.

use std::ops::Range;

use spadger_client::Terms;
use spadger_core::Span;
use spadger_wire::{Class, Status};

use crate::audit::Sickness;
use crate::rig::{Layout, Rig, sleeps, terms};

fn fleet(slots: u32, sick: u32, sickness: Sickness) -> Rig {
    let mut rig = Rig::running(Layout { workers: 5, slots, ..Layout::default() });
    rig.workers().take(sick as usize).for_each(|host| rig.set_sickness(host, Some(sickness)));
    rig
}

fn failed(rig: &mut Rig, tags: Range<usize>) -> usize {
    rig.finish(true).unwrap();
    rig.audit().tasks[tags].iter().filter(|task| task.outcome.unwrap().1 == Status::Failed).count()
}

#[test]
fn a_worker_that_fails_everything_fails_at_most_four_tasks_for_each_slot() {
    for (slots, sick) in [(1, 1), (2, 1), (8, 1), (2, 3)] {
        let mut rig = fleet(slots, sick, Sickness::FailsAtOnce);
        // The last attempts of commands are never prefetched.
        let commands = Terms { class: Class::default(), ..terms(0) };
        let tags = rig.submit(commands, sleeps(100, 1000));
        let failed = failed(&mut rig, tags);
        assert!(
            (1..=4 * slots * sick).contains(&(failed as u32)),
            "{failed} on {sick} x {slots} slots"
        );
        assert_eq!(rig.audit().shunned.len(), sick as usize);
    }
}

#[test]
fn it_fails_none_that_have_a_retry_nor_any_that_it_cannot_start() {
    for (sickness, sick, retries) in [
        (Sickness::FailsAtOnce, 1, 1),
        (Sickness::CannotStart, 1, 0),
        (Sickness::CannotStart, 4, 0),
    ] {
        let mut rig = fleet(2, sick, sickness);
        let tags = rig.submit(terms(retries), sleeps(100, 1000));
        assert_eq!(failed(&mut rig, tags), 0, "{sickness:?}");
    }
}

#[test]
fn tasks_that_fail_everywhere_all_end_at_once_and_no_worker_is_blamed() {
    for sickness in [Sickness::FailsAtOnce, Sickness::CannotStart] {
        let mut rig = fleet(2, 5, sickness);
        let tags = rig.submit(terms(0), sleeps(1000, 1000));
        rig.run_for(Span::millis(300));
        assert!(rig.audit().is_settled() && rig.audit().shunned.is_empty(), "{sickness:?}");
        assert_eq!(failed(&mut rig, tags), 1000);
        let tries: usize =
            rig.audit().tasks.iter().map(|task| task.starts.len() + task.refused_on.len()).sum();
        assert!(tries < 1100, "{tries}");
    }
}

#[test]
fn a_worker_that_has_been_mended_is_used_again() {
    let mut rig = fleet(2, 1, Sickness::FailsAtOnce);
    let sick = rig.workers().start;
    rig.submit(terms(1), sleeps(400, 1000));
    rig.run_for(Span::secs(5));
    assert!(rig.audit().shunned[&sick.to_string()]);
    rig.set_sickness(sick, None);
    rig.run_for(Span::secs(10));
    assert!(!rig.audit().shunned[&sick.to_string()]);
    assert_eq!(rig.audit().tasks.iter().filter(|task| task.running_on == Some(sick)).count(), 2);
}

#[test]
fn a_shun_outlives_its_scheduler() {
    let mut rig = fleet(2, 1, Sickness::FailsAtOnce);
    let tags = rig.submit(terms(0), sleeps(100, 1000));
    rig.run_for(Span::secs(2));
    for scheduler in rig.schedulers() {
        rig.crash(scheduler);
        rig.start(scheduler);
        rig.run_for(Span::secs(3));
    }
    assert!(failed(&mut rig, tags) <= 8);
}
