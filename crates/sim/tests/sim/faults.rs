//! Random fleets under random faults, then healing, and a demand that everything finishes.
//!
//! `SEEDS=17` replays one trial, and prints each host's state if it is stuck,
//! and `SEEDS=0..100000` runs many.

use std::ops::Range;
use std::panic::catch_unwind;

use rand::RngExt;
use spadger_core::{Span, Time, seeded};
use spadger_wire::limits;

use crate::audit::Sickness;
use crate::away;
use crate::gangs::add_gangs;
use crate::progress::{LOOK_EVERY, check_oldest_first};
use crate::quotas::random_quota;
use crate::rig::{Flaw, Joining, Layout, Rig};
use crate::scripts::{
    LONGEST_OUTAGE, Step, Weather, churn_script, dead_host_script, layout, pick, queue_script,
    script, sickness_script,
};

const DEFAULT_SEEDS: Range<u64> = 0..200;

/// Whether a worker has met no scheduler but `dying`, and has no other's address. The rest of the
/// fleet then sees an outage of that worker, which may spend retries and must lose nothing.
fn would_strand_a_worker(rig: &mut Rig, dying: u32) -> bool {
    let is_sole_seed = matches!(rig.layout.joining, Joining::FirstAddress) && dying == 0;
    let (mut workers, has_others) = (rig.workers(), rig.layout.schedulers > 1);
    let has_met_one =
        |host| rig.cluster.peek(host).is_some_and(|node| node.schedulers().len() == 1);
    is_sole_seed && has_others && workers.any(has_met_one)
}

/// Whether a partition could leave a quota with two lenders. That takes several cells, and either two
/// schedulers of one that take each other for dead, or cells that have yet to meet.
fn splits_lenders(rig: &Rig, steps: &[(Span, Step)]) -> bool {
    let is_scheduler = |host: u32| rig.schedulers().contains(&host);
    let mut have_met_by = Span::ZERO;
    let mut is_split = false;
    for (at, step) in steps {
        match *step {
            Step::Start(host) if is_scheduler(host) => have_met_by = *at + Span::millis(500),
            Step::Cut(a, b) if a != b && is_scheduler(a) && is_scheduler(b) => {
                is_split |= rig.cell_of(a) == rig.cell_of(b) || *at < have_met_by;
            }
            _ => {}
        }
    }
    is_split && rig.layout.cells > 1
}

/// Each pause of a host, until it is next resumed.
fn pauses_in(steps: &[(Span, Step)]) -> Vec<(u32, Range<Time>)> {
    let pause = |(index, (at, step)): (usize, &(Span, Step))| {
        let &Step::Pause(host) = step else { return None };
        let resumes = |(_, step): &&(Span, Step)| matches!(step, Step::Resume(it) if *it == host);
        let (until, _) = steps[index..].iter().find(resumes)?;
        Some((host, Time::ZERO + *at..Time::ZERO + *until))
    };
    steps.iter().enumerate().filter_map(pause).collect()
}

fn trial(seed: u64, flaw: Flaw) -> Result<(), String> {
    let mut rng = seeded(seed, 0);
    let weather = pick(
        &mut rng,
        &[
            Weather::Schedulers,
            Weather::Schedulers,
            Weather::Drains,
            Weather::Outages,
            Weather::Outages,
            Weather::DeadHost,
            Weather::Away,
            Weather::Churn,
            Weather::Churn,
            Weather::Queue,
            Weather::Sickness,
            Weather::Anything,
            Weather::Anything,
        ],
    );
    let mut rig = Rig::stopped(layout(&mut rng, weather, flaw, seed));
    if rng.random() {
        rig.make_chatty();
    } else if rng.random() {
        rig.send_ahead();
    }
    let (mut clock, mut leaving) = (Span::ZERO, Vec::new());
    let replaying = seeds().count() == 1;
    if replaying {
        println!("{weather:?} {:?}", rig.layout);
    }

    let mut steps = match weather {
        Weather::DeadHost => dead_host_script(&mut rng, &rig),
        Weather::Away => away::script(&mut rng, &rig),
        Weather::Churn => churn_script(&mut rng, &rig),
        Weather::Queue => queue_script(&mut rng, &rig),
        Weather::Sickness => sickness_script(&mut rng, &rig),
        _ => script(&mut rng, &rig, weather),
    };
    let is_calm = matches!(weather, Weather::Schedulers | Weather::Drains | Weather::Outages);
    if flaw == Flaw::None && (is_calm || weather == Weather::Anything) {
        let rng = &mut seeded(seed, 1);
        if rng.random_bool(0.3) {
            add_gangs(rng, &rig, &mut steps);
        }
        if rng.random_bool(0.3) {
            rig.set_quota(random_quota(rng), is_calm && !splits_lenders(&rig, &steps));
        }
    }
    if weather == Weather::Sickness || (weather == Weather::Anything && rng.random_bool(0.3)) {
        let sickness = pick(&mut rng, &[Sickness::FailsAtOnce, Sickness::CannotStart]);
        rig.set_sickness(rng.random_range(rig.workers()), Some(sickness));
    }
    if weather == Weather::Churn {
        rig.watch_for_idle_room();
    }
    let pauses = pauses_in(&steps);
    let (mut has_stranded_worker, mut was_fleet_gone) = (false, false);
    for (at, step) in steps {
        let gap = at - std::mem::replace(&mut clock, at);
        rig.run_for(gap);
        // A scheduler that was to start while it still drained stays down, and may have been the last.
        was_fleet_gone |=
            gap > LONGEST_OUTAGE && rig.schedulers().all(|it| rig.cluster.peek(it).is_none());
        if replaying {
            println!("{at} {step:?}");
        }
        if let Step::Crash(host) | Step::Move(host) = step {
            has_stranded_worker |= would_strand_a_worker(&mut rig, host);
        }
        match step {
            Step::Start(host) => rig.start(host),
            Step::Crash(host) => rig.crash(host),
            Step::Move(host) => {
                rig.crash(host);
                rig.cluster.readdress(host);
            }
            Step::Drain(host) => {
                rig.drain(host);
                leaving.push(host);
            }
            Step::Pause(host) => rig.cluster.pause(host),
            Step::Resume(host) => rig.cluster.resume(host),
            Step::Cut(from, to) => rig.cluster.cut(from, to),
            Step::Heal(from, to) => rig.cluster.heal(from, to),
            Step::Backlog(from, to, delay) => rig.cluster.set_backlog(from, to, delay),
            Step::Submit { client, .. } | Step::SubmitGraph { client, .. }
                if leaving.contains(&client) => {}
            Step::SubmitGraph { client, terms, graph } => {
                rig.submit_graph(client, terms, graph);
            }
            Step::Submit { client, terms, works, poisonous } => {
                let tags = rig.submit_from(client, terms, works);
                if poisonous {
                    rig.poison(tags.start);
                }
            }
            Step::Cancel => {
                let tasks = rig.audit().tasks.len();
                (tasks.saturating_sub(rng.random_range(0..20))..tasks)
                    .for_each(|tag| rig.cancel(tag));
            }
        }
    }

    // A host that is still draining comes back once it has gone, as it would under a supervisor.
    let heal = |rig: &mut Rig| {
        rig.hosts().for_each(|host| rig.start(host));
        rig.audit().is_settled()
    };
    let took = rig.run_until(Span::secs(900), LOOK_EVERY, heal);
    if took.is_none() && replaying {
        for host in rig.hosts() {
            let actor = rig.cluster.peek(host).map(|node| &node.machine().actor);
            println!("host {host} is stuck as {actor:?}");
        }
    }
    rig.finish(
        matches!(weather, Weather::Schedulers | Weather::Drains)
            && !has_stranded_worker
            && !was_fleet_gone,
    )?;

    let Layout { schedulers, workers, slots, grace, .. } = rig.layout;
    match weather {
        // At each failover, a grant on its way to each slot, and an allowance of twice as many.
        Weather::DeadHost => {
            let each = (3 * workers * slots) as usize + limits::LEAST_ALLOWANCE;
            rig.audit().check_losses_are_few(schedulers as usize * each)
        }
        Weather::Away => away::check(&rig),
        Weather::Sickness => rig.audit().check_sickness_is_contained(),
        Weather::Queue => check_oldest_first(&rig.audit(), &pauses),
        _ if grace < LONGEST_OUTAGE || was_fleet_gone => Ok(()),
        _ => rig.audit().check_losses_have_a_cause(),
    }
}

pub(crate) fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return DEFAULT_SEEDS };
    match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed| seed..seed + 1).unwrap(),
    }
}

#[test]
fn every_promise_holds_under_random_faults() {
    let failure = |seed| {
        let finding = catch_unwind(|| trial(seed, Flaw::None))
            .unwrap_or(Err("a machine panicked".into()))
            .err()?;
        Some(format!(
            "{finding}\nreplay it with: SEEDS={seed} cargo test -p spadger-sim every_promise\n"
        ))
    };
    let failures: String = seeds().filter_map(failure).take(10).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn gangs_end_beside_a_quota_an_empty_cell_or_a_shunned_worker() {
    for seed in [
        1181, 1190, 1398, 1904, 2246, 3353, 5470, 14685, 15002, 25461, 40736, 49923, 59398, 67365,
        75566,
    ] {
        assert_eq!(trial(seed, Flaw::None), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_capped_tenant_s_asks_and_grants_do_not_thwart_each_other() {
    for seed in [9530, 9708, 10939] {
        assert_eq!(trial(seed, Flaw::None), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_quota_holds_when_a_new_scheduler_follows_a_draining_one() {
    for seed in [102_557, 108_378] {
        assert_eq!(trial(seed, Flaw::None), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_refused_task_waits_for_a_cell_that_its_client_is_rejoining() {
    assert_eq!(trial(166_699, Flaw::None), Ok(()));
}

#[test]
fn a_fetch_does_not_keep_its_own_value_waiting_for_room() {
    for seed in [18068, 22691] {
        assert_eq!(trial(seed, Flaw::None), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_checkers_catch_each_flaw() {
    for (flaw, symptom) in [
        (Flaw::ForgetfulFence, " ran "),
        (Flaw::LeakyFence, " ran "),
        (Flaw::Haste, "no worker for it is gone"),
        (Flaw::NoAllowance, "were lost that never started"),
    ] {
        let mut findings = (0..3_000).filter_map(|seed| trial(seed, flaw).err());
        assert!(findings.any(|finding| finding.contains(symptom)), "no trial caught {flaw:?}");
    }
}
