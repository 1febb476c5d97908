//! Clients that sleep for longer than the grace period.

use rand::RngExt;
use spadger_client::Terms;
use spadger_core::{Rng, Span, Time};
use spadger_wire::{Status, Work};

use crate::audit::Record;
use crate::rig::{Layout, Rig, sleeps, terms};
use crate::scripts::{Step, pick};

/// When the sleeper's tasks have all become expendable, in a trial.
const OVERDUE_BY: Span = Span::secs(100);
/// How long other work may wait for one of their slots.
const EVICTS_WITHIN: Span = Span::millis(2500);

/// The first client sleeps with tasks running and waiting. Another then submits no more than the fleet
/// has slots for.
pub(crate) fn script(rng: &mut Rng, rig: &Rig) -> Vec<(Span, Step)> {
    let mut steps: Vec<_> = rig.hosts().map(|host| (Span::ZERO, Step::Start(host))).collect();
    let slots = rig.layout.workers * rig.layout.slots;
    let mut submit = |at, client, lengths: Vec<u64>| {
        let works = lengths.into_iter().map(|secs| Work::Sleep(Span::secs(secs))).collect();
        let terms = Terms { patience: Span::FOREVER, ..terms(0) };
        steps.push((at, Step::Submit { client, terms, works, poisonous: false }));
    };
    let sleeper = rig.clients().start;
    let lengths = (0..rng.random_range(1..=slots.min(40) * 2)).map(|_| pick(rng, &[3, 40, 200]));
    submit(Span::secs(10), sleeper, lengths.collect());
    let others = rng.random_range(0..=slots.min(8)) as usize;
    if others > 0 {
        submit(OVERDUE_BY + Span::millis(rng.random_range(0..9000)), sleeper + 1, vec![10; others]);
    }
    steps.push((Span::millis(rng.random_range(10_000..15_000)), Step::Pause(sleeper)));
    steps.push((Span::secs(rng.random_range(130..250)), Step::Resume(sleeper)));
    steps.sort_by_key(|&(at, _)| at);
    steps
}

pub(crate) fn check(rig: &Rig) -> Result<(), String> {
    let audit = rig.audit();
    let (sleepers, others): (Vec<&Record>, Vec<_>) =
        audit.tasks.iter().partition(|task| task.client == rig.clients().start);
    let has_succeeded = |task: &&Record| matches!(task.outcome, Some((_, Status::Succeeded, _)));
    let is_late =
        |task: &&Record| task.starts[0].0 > task.sent.unwrap_or(Time::ZERO) + EVICTS_WITHIN;
    let lost = sleepers.iter().filter(|task| !has_succeeded(task)).count();
    match others.iter().find(|task| !has_succeeded(task) || is_late(task)) {
        Some(task) => Err(format!("a task was held up by a client that is away: {task:?}")),
        None if lost > others.len() => Err(format!("{lost} tasks were lost for {}", others.len())),
        None => Ok(()),
    }
}

fn asleep_with(works: Vec<Work>) -> Rig {
    let mut rig = Rig::running(Layout { clients: 2, ..Layout::default() });
    rig.submit(terms(0), works);
    rig.run_for(Span::millis(100));
    rig.cluster.pause(rig.clients().start);
    rig
}

fn lost_on_waking(mut rig: Rig) -> usize {
    rig.cluster.resume(rig.clients().start);
    rig.finish(false).unwrap();
    rig.audit()
        .tasks
        .iter()
        .filter(|task| matches!(task.outcome, Some((_, Status::Lost, _))))
        .count()
}

#[test]
fn a_client_that_sleeps_for_hours_loses_nothing() {
    let mut rig = asleep_with(sleeps(20, 90_000));
    rig.run_for(Span::secs(3 * 3600));
    assert_eq!(lost_on_waking(rig), 0);
}

#[test]
fn other_work_takes_free_slots_before_it_evicts() {
    for (others, lost) in [(3, 0), (5, 2)] {
        let mut rig = asleep_with(sleeps(5, 600_000));
        rig.run_for(OVERDUE_BY);
        rig.submit_from(rig.clients().start + 1, terms(0), sleeps(others, 10_000));
        rig.run_for(Span::secs(20));
        assert_eq!(lost_on_waking(rig), lost);
    }
}

#[test]
fn a_client_that_is_cut_off_for_an_hour_loses_nothing() {
    let mut rig = Rig::running(Layout::default());
    rig.submit(terms(0), sleeps(20, 90_000));
    rig.run_for(Span::millis(100));
    let client = rig.clients().start;
    let links = || (0..2).flat_map(|scheduler| [(client, scheduler), (scheduler, client)]);
    links().for_each(|(from, to)| rig.cluster.cut(from, to));
    rig.run_for(Span::secs(3600));
    links().for_each(|(from, to)| rig.cluster.heal(from, to));
    rig.finish(true).unwrap();
}
