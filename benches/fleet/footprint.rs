//! What a fleet uses: over a long run, at a thousand workers, and for each task.

use std::thread::sleep;
use std::time::{Duration, Instant};

use spadger_report::Table;
use spadger_report::figures::{rate, time};

use crate::support::{Home, all_succeeded, figure, memory_of};
use crate::up::{Up, cores_used};
use crate::{Samples, micros};

const ROUNDS: usize = 3;

fn resident(pid: u32) -> f64 {
    memory_of(pid).expect("the process lives, on Linux").0
}

fn megabytes(megabytes: f64) -> String {
    format!("{megabytes:.1} MB")
}

/// A million tasks a second for a minute.
pub(crate) fn soak() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["for 60 s", "job p99", "memory at 10 s", "at 60 s"]);
    for flags in ["--rate 1M", "--rate 1M --tasks-per-job 100"] {
        let [mut p99, mut early, mut late] = <[Samples; 3]>::default();
        for _ in 0..ROUNDS {
            let bench = home.start(&format!("bench {flags} --duration 60s --json -"));
            for (samples, seconds) in [(&mut early, 10), (&mut late, 50)] {
                sleep(Duration::from_secs(seconds));
                samples.push(resident(bench.id()));
            }
            let run = bench.end().run();
            all_succeeded(&run);
            p99.push(figure(&run, "job_response_us/p99"));
        }
        table.row([flags.into(), p99.show(micros), early.show(megabytes), late.show(megabytes)]);
    }
    print!("{table}");
}

/// A thousand workers, each a process, in one cell and in eight.
pub(crate) fn scale() {
    ["--schedulers 4", "--schedulers 32 --cells 8"].into_iter().for_each(thousand_workers);
}

fn thousand_workers(flags: &str) {
    let flags = format!("{flags} --workers 1000");
    let [mut ready, mut schedulers, mut all, mut scheduler, mut worker] = <[Samples; 5]>::default();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let up = Up::start(&flags);
        ready.push(began.elapsed().as_secs_f64() * 1e9);
        sleep(Duration::from_secs(2));
        let cores = cores_used([&up.schedulers, &up.workers], Duration::from_secs(60));
        schedulers.push(cores[0]);
        all.push(cores[0] + cores[1]);
        scheduler.push(up.schedulers.iter().copied().map(resident).fold(0.0, f64::max));
        worker.push(up.workers.iter().copied().map(resident).fold(0.0, f64::max));
        // The first load wakes every worker at once.
        for load in ["--rate 1k --tasks-per-job 1000 --arrivals even --warmup 0", "--rate 1k"] {
            let flags = format!("{} {load} --task sleep:10ms --duration 2s", up.connect);
            let run = up.home.report(&format!("bench {flags}"));
            assert_eq!((all_succeeded(&run), figure(&run, "settings/workers")), (0.0, 1000.0));
        }
    }
    let (mut table, share) = (Table::new(1), |cores: f64| format!("{:.1}%", 100.0 * cores));
    table.row([&format!("up {flags}"), "median (least to most)"]);
    table.row(["ready after", &ready.show(time)]);
    table.row(["idle, of one core: all processes", &all.show(share)]);
    table.row(["  the schedulers", &schedulers.show(share)]);
    table.row(["the largest scheduler", &scheduler.show(megabytes)]);
    table.row(["the largest worker", &worker.show(megabytes)]);
    print!("{table}");
}

/// The CPU time that a task costs each role, from the fullest packets to the emptiest.
pub(crate) fn roles() {
    const SHORT_BACKLOG: &str = "--in-flight 32768 --tasks-per-job 100 --task sleep:1ms";
    let mut table = Table::new(1);
    table.row(["up; bench", "tasks a second", "packets a task", "client", "scheduler", "worker"]);
    for (fleet, load) in [
        ("--workers 8", "--in-flight 32768 --tasks-per-job 100"),
        ("--workers 8", "--in-flight 32768"),
        ("--workers 64 --slots 8", "--in-flight 32768"),
        ("--workers 8", "--rate 1M"),
        ("--workers 256 --slots 1", "--rate 2k --task sleep:100ms"),
        ("--workers 4 --slots 64", SHORT_BACKLOG),
        ("--schedulers 32 --cells 8 --workers 32 --slots 64", SHORT_BACKLOG),
        (
            "--schedulers 32 --cells 8 --workers 64 --slots 64",
            "--load 0.8 --tasks-per-job 100 --task sleep:100ms",
        ),
    ] {
        let (up, [mut speed, mut packets]) = (Up::start(fleet), <[Samples; 2]>::default());
        let mut costs = <[Samples; 3]>::default();
        for _ in 0..ROUNDS {
            let bench = up.home.start(&format!("bench {} {load} --json -", up.connect));
            sleep(Duration::from_millis(1500));
            let cores =
                cores_used([&[bench.id()], &up.schedulers, &up.workers], Duration::from_secs(4));
            let run = bench.end().run();
            all_succeeded(&run);
            let per_sec = figure(&run, "tasks_per_sec");
            costs.iter_mut().zip(cores).for_each(|(cost, cores)| cost.push(1e9 * cores / per_sec));
            speed.push(per_sec);
            packets.push(figure(&run, "packets_per_task"));
        }
        let row =
            [format!("{fleet}; {load}"), speed.show(rate), format!("{:.3}", packets.median())];
        table.row(row.into_iter().chain(costs.map(|cost| time(cost.median()))));
    }
    print!("{table}");
}
