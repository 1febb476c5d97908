//! What the generator records, against stand-in fleets whose every answer is known.

use std::collections::BTreeMap;

use spadger_client::{Source, Terms, Trail};
use spadger_core::{Span, TaskId, Time, earliest};
use spadger_loadgen::{Arrivals, Generator, Ideal, Measurement, Pacing, Plan, Shape, Shard, Width};
use spadger_wire::{Outcome, Status, Work};

fn plan(tasks_per_sec: f64, seconds: u64) -> Plan {
    Plan {
        stream: Default::default(),
        pacing: Pacing::Open { tasks_per_sec, arrivals: Arrivals::Even },
        shape: Shape::default(),
        terms: Terms::default(),
        warmup: Span::ZERO,
        duration: Span::secs(seconds),
        drain: Span::FOREVER,
        max_wait: None,
        seed: 1,
    }
}

/// Runs a generator that cannot send during `stall`. `fleet` says when and how each task ends.
fn run(
    plan: &Plan,
    stall: std::ops::Range<Time>,
    mut fleet: impl FnMut(Time, Work) -> Option<(Time, Status)>,
) -> Measurement {
    let (mut generator, mut endings, mut now, mut sent) =
        (Generator::default(), BTreeMap::new(), Time::ZERO, 0);
    generator.start(plan, Shard::WHOLE, 1, now);
    loop {
        while let Some(ending) =
            endings.first_entry().filter(|ending| matches!(ending.key(), &(at, _) if at <= now))
        {
            let (tag, status) = ending.remove();
            generator.complete(
                now,
                tag,
                Outcome::bare(TaskId { index: 0, generation: 0 }, status),
                Trail {
                    terms: &Terms::default(),
                    input_bytes: 0,
                    retries: 0,
                    worker: None,
                    earlier: &[],
                },
            );
        }
        generator.advance(now);
        let mut tasks = Vec::new();
        while !stall.contains(&now) && generator.next_job(now, &mut tasks).is_some() {}
        for task in tasks {
            sent += 1;
            endings
                .extend(fleet(now, task.work).map(|(at, status)| ((at, sent), (task.tag, status))));
        }
        let wake = earliest(
            generator.deadline(!stall.contains(&now)),
            stall.contains(&now).then_some(stall.end),
        );
        match earliest(wake, endings.keys().next().map(|&(at, _)| at)) {
            Some(next) if next < Time::ZERO + plan.warmup + plan.duration + plan.drain => {
                now = now.max(next)
            }
            _ => return generator.finish(),
        }
    }
}

const NO_STALL: std::ops::Range<Time> = Time::NEVER..Time::NEVER;

fn after(delay: Span) -> impl FnMut(Time, Work) -> Option<(Time, Status)> {
    move |now, _| Some((now + delay, Status::Succeeded))
}

fn millis(measurement: &Measurement, quantile: f64) -> f64 {
    measurement.job_response.total().value_at_quantile(quantile) as f64 / 1e6
}

#[test]
fn a_stall_shows_in_every_job_that_it_delays() {
    let measurement = run(&plan(1000.0, 10), Time(4e9 as u64)..Time(5e9 as u64), after(Span::ZERO));
    assert_eq!(measurement.job_response.total().len(), 10_000);
    assert!(
        (millis(&measurement, 0.95) - 500.0).abs() < 3.0
            && (millis(&measurement, 0.99) - 900.0).abs() < 3.0
    );
}

#[test]
fn tasks_that_never_finish_are_counted() {
    let mut sent = 0;
    let measurement = run(&plan(1000.0, 1), NO_STALL, |now, _| {
        sent += 1;
        (sent % 50 != 0).then_some((now, Status::Succeeded))
    });
    assert_eq!(
        (measurement.tasks.submitted, measurement.tasks.succeeded, measurement.tasks.unfinished),
        (1000, 980, 20)
    );
}

#[test]
fn quick_failures_flatter_neither_latency_nor_throughput() {
    let mut fails = false;
    let measurement = run(&plan(1000.0, 10), NO_STALL, |now, _| {
        fails = !fails;
        Some(if fails {
            (now, Status::Failed)
        } else {
            (now + Span::millis(10), Status::Succeeded)
        })
    });
    assert!((millis(&measurement, 0.5) - 10.0).abs() < 0.02);
    assert_eq!((measurement.tasks.failed, measurement.successes_in_window), (5_000, 4_995));
}

#[test]
fn neither_no_time_nor_two_hours_is_clamped() {
    let mut delays = [Span::secs(7200), Span::ZERO].into_iter();
    let response =
        run(&plan(2.0, 1), NO_STALL, |now, _| Some((now + delays.next()?, Status::Succeeded)))
            .job_response
            .total();
    assert_eq!((response.len(), response.min()), (2, 0));
    assert!(response.equivalent(response.max(), Span::secs(7200).0));
}

#[test]
fn a_long_run_keeps_every_sample_in_a_bounded_series() {
    let series = run(&plan(1.0, 100_000), NO_STALL, after(Span::millis(1))).job_response;
    assert!(series.intervals().count() <= 512);
    assert_eq!(series.total().len(), 100_000);
}

#[test]
fn at_three_times_capacity_the_wait_is_bounded_and_the_fleet_stays_busy() {
    let mut free_at = Time::ZERO;
    let overload =
        Plan { max_wait: Some(Span::secs(1)), warmup: Span::secs(5), ..plan(3000.0, 25) };
    let measurement = run(&overload, NO_STALL, |now, _| {
        free_at = free_at.max(now) + Span::millis(1);
        Some((free_at, Status::Succeeded))
    });
    let tasks = measurement.tasks;
    assert_eq!((tasks.submitted, tasks.succeeded + tasks.rejected), (75_000, 75_000));
    assert!(
        measurement.successes_in_window >= 24_990 && millis(&measurement, 1.0) < 1_200.0,
        "{tasks:?}"
    );
}

#[test]
fn an_absurd_rate_is_counted_without_being_drawn() {
    let absurd = Plan { max_wait: Some(Span::millis(100)), drain: Span::secs(1), ..plan(1e12, 1) };
    let tasks = run(&absurd, Time::ZERO..Time::NEVER, after(Span::ZERO)).tasks;
    assert!(
        tasks.submitted.abs_diff(1e12 as u64) < 1e6 as u64
            && tasks.rejected + tasks.unfinished == tasks.submitted,
        "{tasks:?}"
    );
}

#[test]
fn a_closed_loop_keeps_its_tasks_in_flight() {
    let closed = Plan {
        pacing: Pacing::Closed { in_flight: 25 },
        shape: Shape { width: Width::exactly(10), ..Shape::default() },
        ..plan(1.0, 1)
    };
    assert_eq!(run(&closed, NO_STALL, after(Span::millis(10))).tasks.submitted, 2_000);
}

#[test]
fn every_pattern_of_arrivals_keeps_the_rate() {
    for arrivals in [Arrivals::Poisson, Arrivals::Even, Arrivals::Bursts] {
        let open = Plan { pacing: Pacing::Open { tasks_per_sec: 1e4, arrivals }, ..plan(1.0, 20) };
        let submitted = run(&open, NO_STALL, after(Span::ZERO)).tasks.submitted;
        assert!(submitted.abs_diff(200_000) < 8_000, "{arrivals:?}: {submitted}");
    }
}

#[test]
fn the_ideal_is_one_fifo_queue_over_the_same_jobs() {
    let shape = Shape {
        task: "sleep:exp:1ms".parse().unwrap(),
        width: "1..5".parse().unwrap(),
        ..Shape::default()
    };
    let open = Plan {
        pacing: Pacing::Open { tasks_per_sec: 800.0, arrivals: Arrivals::Poisson },
        shape,
        warmup: Span::secs(1),
        ..plan(1.0, 5)
    };
    let mut free_at = Time::ZERO;
    let measurement = run(&open, NO_STALL, |now, work| {
        let Work::Sleep(length) = work else { unreachable!() };
        free_at = free_at.max(now) + length;
        Some((free_at, Status::Succeeded))
    });
    assert_eq!(
        Ideal::replay(&[(&open, &measurement)], 1).remove(0).response,
        measurement.job_response.total()
    );
}

#[test]
fn jobs_fall_into_sizes_by_their_work_as_they_do_in_the_ideal() {
    let shape = Shape {
        task: "sleep:mix:50%=0s,25%=6ms,25%=1s".parse().unwrap(),
        width: Width::exactly(2),
        ..Shape::default()
    };
    let open = Plan { shape, warmup: Span::secs(1), ..plan(200.0, 5) };
    let measurement =
        run(&open, NO_STALL, |now, work| Some((now + work.length(), Status::Succeeded)));
    let sizes = measurement.by_size.split(&measurement.job_response.total());
    let slowest: Vec<_> = sizes
        .iter()
        .map(|(size, response)| (size.work_secs(), response.max() / 1_000_000))
        .collect();
    assert_eq!(slowest, [(0.0..1e-6, 0), (0.001..0.01, 6), (0.01..0.1, 6), (1.0..10.0, 1000)]);
    assert_eq!(sizes.iter().map(|(_, response)| response.len()).sum::<u64>(), 500);

    let ideal = Ideal::replay(&[(&open, &measurement)], 1000).remove(0);
    assert_eq!(ideal.by_size.split(&ideal.response), sizes);
}
