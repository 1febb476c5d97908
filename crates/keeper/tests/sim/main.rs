//! A keeper under random faults, in virtual time. Its store is a real database, in memory.
//!
//! `SEEDS=17` replays one trial, and `SEEDS=0..100000` runs many.

mod audit;
mod fleet;
mod user;
mod witness;

use std::ops::Range;
use std::panic::catch_unwind;

use rand::RngExt;
use rand::seq::IndexedRandom;
use spadger_core::{Rng, Span, Time, seeded};

use self::fleet::{Fleet, Layout};

const DEFAULT_SEEDS: Range<u64> = 0..150;

/// What may go wrong in a trial. Under all but the last, no task may be lost.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Weather {
    /// The keeper crashes, between its turns and within them.
    Crashes,
    /// Its disk fills up as well, gradually or without warning.
    FullDisk,
    /// Schedulers crash as well.
    Schedulers,
    /// So do workers.
    Anything,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Keeper,
    NoRoom,
    FailingWrites,
    Node(u32),
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// Anywhere from a microsecond to `most`, evenly on a logarithmic scale.
fn some_time(rng: &mut Rng, most: Span) -> Span {
    Span(rng.random_range(1e3f64.ln()..(most.0 as f64).ln()).exp() as u64)
}

/// Each fault with when it begins, and again with when it ends.
fn faults(
    rng: &mut Rng,
    fleet: &Fleet,
    weather: Weather,
    length: Span,
) -> Vec<(Time, Fault, bool)> {
    let mut steps = Vec::new();
    let mut at = Time::ZERO + Span::millis(500);
    for _ in 0..rng.random_range(1..12) {
        at = at + pick(rng, &[length / 100, length / 10, length / 3]).scale(rng.random());
        let fault = match weather {
            _ if rng.random() => Fault::Keeper,
            Weather::Crashes => Fault::Keeper,
            Weather::FullDisk => pick(rng, &[Fault::NoRoom, Fault::FailingWrites]),
            Weather::Schedulers => Fault::Node(rng.random_range(fleet.schedulers())),
            Weather::Anything => Fault::Node(rng.random_range(0..fleet.workers().end)),
        };
        steps.extend([(at, fault, true), (at + some_time(rng, Span::secs(3)), fault, false)]);
    }
    steps.sort_by_key(|&(at, ..)| at);
    steps
}

fn trial(seed: u64, has_forgetful_fence: bool) -> Result<(), String> {
    let mut rng = seeded(seed, 0);
    let weather = pick(
        &mut rng,
        &[Weather::Crashes, Weather::FullDisk, Weather::Schedulers, Weather::Anything],
    );
    let layout = Layout {
        schedulers: rng.random_range(1..=3),
        workers: rng.random_range(1..=3),
        slots: pick(&mut rng, &[1, 2, 8]),
        round_trip: Span::micros(pick(&mut rng, &[50, 1_000, 20_000])),
        sync: Span::micros(pick(&mut rng, &[200, 5_000, 40_000])),
        has_forgetful_fence,
        seed,
    };
    let length = Span::millis(pick(&mut rng, &[300, 3_000]));
    let mut fleet = Fleet::new(layout, length);
    let steps = faults(&mut rng, &fleet, weather, length);
    if seeds().count() == 1 {
        println!("{weather:?} {layout:?}\n{steps:#?}");
    }
    for (at, fault, begins) in steps {
        fleet.run_to(at);
        match fault {
            Fault::Keeper if begins => fleet.crash_keeper(),
            Fault::Keeper => fleet.start_keeper(),
            Fault::NoRoom => fleet.has_no_room = begins,
            Fault::FailingWrites => fleet.set_failing_writes(begins),
            Fault::Node(host) if begins => fleet.crash_node(host),
            Fault::Node(host) => fleet.start_node(host),
        }
    }
    fleet.finish()?;
    fleet.audit.borrow().check(weather != Weather::Anything)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return DEFAULT_SEEDS };
    match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed| seed..seed + 1).unwrap(),
    }
}

#[test]
fn stored_jobs_keep_every_promise_under_random_faults() {
    let failure = |seed| {
        let finding = catch_unwind(|| trial(seed, false)).unwrap_or(Err("a panic".into())).err()?;
        Some(format!(
            "{finding}\nreplay it with: SEEDS={seed} cargo test -p spadger-keeper every_promise\n"
        ))
    };
    let failures: String = seeds().filter_map(failure).take(10).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn the_checkers_catch_a_task_that_runs_twice() {
    let mut findings = (0..300).filter_map(|seed| trial(seed, true).err());
    assert!(findings.any(|finding| finding.contains(" started ")));
}
