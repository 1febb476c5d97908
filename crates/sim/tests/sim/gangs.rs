//! Gangs: their checker, and that they neither deadlock nor starve.

use rand::RngExt;
use rand::seq::IndexedRandom;
use spadger_client::Terms;
use spadger_core::{Rng, Span, Time, seeded};
use spadger_wire::{Gang, Status};

use crate::audit::{Audit, Record};
use crate::rig::{Layout, Rig, sleeps, terms};
use crate::scripts::{Step, pick};

/// One start of a gang's member.
#[derive(Clone, Debug)]
pub(crate) struct MemberStart {
    pub(crate) at: Time,
    pub(crate) rank: u32,
    pub(crate) host: u32,
    pub(crate) hosts: Vec<String>,
    pub(crate) has_finished: bool,
}

/// Makes gangs of some of a script's jobs. A few are too large for the fleet.
pub(crate) fn add_gangs(rng: &mut Rng, rig: &Rig, steps: &mut [(Span, Step)]) {
    for (_, step) in steps {
        if let Step::Submit { terms, works, .. } = step
            && rng.random_bool(0.4)
        {
            let gang = Gang::new(pick(rng, &[1, 2, 2, 3, 8]), rng.random_bool(0.3));
            terms.class = terms.class.with_needs(|needs| needs.gang = Some(gang));
            terms.class.attempt.preemptible = false;
            terms.patience =
                if rig.could_run(&terms.class) { Span::FOREVER } else { Span::secs(1) };
            works.truncate(4);
        }
    }
}

/// If `lossless`, no worker has failed, so a gang that nobody has stopped has started whole or not at all.
pub(crate) fn check(audit: &Audit, lossless: bool) -> Result<(), String> {
    for (tag, task) in audit.tasks.iter().enumerate() {
        let Some(gang) = task.terms.class.gang() else { continue };
        let of_rank = |rank| task.members.iter().filter(move |start| start.rank == rank);
        let counts: Vec<_> = (0..gang.size).map(|rank| of_rank(rank).count()).collect();
        let attempts =
            1 + usize::from(task.outcome.map_or(task.terms.retries, |(.., spent)| spent));
        let is_misinformed = |start: &MemberStart| {
            let own = start.host.to_string();
            let sharers = start.hosts.iter().filter(|&host| *host == own).count();
            start.hosts.len() != gang.size as usize
                || start.hosts[start.rank as usize] != own
                || (gang.is_spread && sharers > 1)
        };
        let is_undisturbed = lossless
            && !task.cancelled
            && !task.abandoned
            && task.terms.class.attempt.timeout.is_none();
        let has_succeeded = matches!(task.outcome, Some((_, Status::Succeeded, _)));
        let broken = if task.members.iter().any(is_misinformed) {
            "has a member that is not where it was told"
        } else if counts.iter().any(|&count| count > attempts) {
            "has a member that ran again without a retry"
        } else if has_succeeded
            && !(0..gang.size).all(|rank| of_rank(rank).any(|it| it.has_finished))
        {
            "succeeded without all its members"
        } else if is_undisturbed && counts.iter().any(|&count| count != counts[0]) {
            "started in part"
        } else {
            continue;
        };
        return Err(format!("gang {tag} {broken}: {task:?}"));
    }
    Ok(())
}

fn gang(size: u32) -> Terms {
    Terms {
        class: terms(0).class.with_needs(|needs| needs.gang = Some(Gang::new(size, false))),
        ..terms(0)
    }
}

fn skew(task: &Record) -> Span {
    let times = task.members.iter().map(|start| start.at);
    times.clone().max().unwrap() - times.min().unwrap()
}

#[test]
fn gangs_of_eight_from_several_tenants_share_twelve_slots() {
    for (cells, seed) in (1..=3).flat_map(|cells| (0..10).map(move |seed| (cells, seed))) {
        let layout =
            Layout { cells, schedulers: 3, workers: 6, clients: 3, seed, ..Layout::default() };
        let mut rig = Rig::running(layout);
        for client in rig.clients() {
            rig.submit_from(client, Terms { patience: Span::FOREVER, ..gang(8) }, sleeps(3, 100));
        }
        let took = rig.run_until(Span::secs(9), Span::millis(10), |rig| rig.audit().is_settled());
        assert!(took.is_some(), "{layout:?}");
        rig.finish(true).unwrap();
        assert!(rig.audit().tasks.iter().all(|task| skew(task) <= layout.latency.round_trip));
    }
}

#[test]
fn a_gang_that_needs_the_whole_fleet_is_not_starved_by_a_backlog_of_long_tasks() {
    for one_key in [false, true] {
        let mut rig = Rig::running(Layout { clients: 2, one_key, ..Layout::default() });
        let works = (0..400).flat_map(|index| sleeps(1, 20_000 + 3_700 * (index % 11))).collect();
        rig.submit_from(rig.clients().start + 1, terms(0), works);
        rig.run_for(Span::secs(100));
        let tag = rig.submit(gang(8), sleeps(1, 100)).start;
        let has_ended = |rig: &mut Rig| rig.audit().tasks[tag].outcome.is_some();
        assert!(rig.run_until(Span::secs(400), Span::secs(1), has_ended).is_some());
        assert!(!rig.audit().is_settled());
    }
}

#[test]
fn gangs_and_wide_tasks_of_any_priority_share_a_fleet_without_stalling() {
    for (priority, seed) in (-1..=1).flat_map(|it| (0..30).map(move |seed| (it, seed))) {
        let layout = Layout { clients: 2, one_key: seed % 2 == 0, seed, ..Layout::default() };
        let (mut rig, rng) = (Rig::running(layout), &mut seeded(seed, 0));
        let mut wide = Terms { class: terms(0).class.with_needs(|it| it.slots = 2), ..terms(0) };
        wide.class.placement.priority = priority;
        for _ in 0..12 {
            let terms = [gang(8), wide.clone(), terms(0)].choose(rng).unwrap().clone();
            let works = sleeps(rng.random_range(1..4), rng.random_range(1..50));
            rig.submit_from(rng.random_range(rig.clients()), terms, works);
            rig.run_for(Span::millis(rng.random_range(0..20)));
        }
        // A gang that has stalled lets go only after 10 s.
        let took = rig.run_until(Span::secs(9), Span::millis(10), |rig| rig.audit().is_settled());
        assert!(took.is_some(), "priority {priority}, {layout:?}");
        rig.finish(true).unwrap();
    }
}
