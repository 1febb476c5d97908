//! What more schedulers, more workers and more cells cost.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Home, Signal, all_succeeded, figure};
use crate::up::Up;
use crate::{Samples, micros, run_with_peak_memory};

const ROUNDS: usize = 5;

/// The same workers and load, through more schedulers and clients.
pub(crate) fn affinity() {
    const LOAD: &str =
        "--in-flight 32768 --tasks-per-job 100 --workers 32 --slots 128 --task sleep:1ms";
    let (home, mut table) = (Home::new(), Table::new(1));
    let mut rows = [(2, 2), (32, 2), (32, 32)].map(|size| (size, Samples::default()));
    for _ in 0..ROUNDS {
        for ((schedulers, clients), speed) in &mut rows {
            let run = home.report(&format!(
                "bench {LOAD} --schedulers {schedulers} --clients {clients} --duration 3s"
            ));
            all_succeeded(&run);
            speed.push(figure(&run, "tasks_per_sec"));
        }
    }
    table.row(["schedulers; clients", "tasks a second", "over the first"]);
    for ((schedulers, clients), speed) in &rows {
        let ratio = speed.median() / rows[0].1.median();
        table.row([format!("{schedulers}; {clients}"), speed.show(rate), format!("{ratio:.2}")]);
    }
    print!("{table}");
}

/// Simulated fleets of several cells. The last needs 12 GB.
pub(crate) fn cells() {
    const UNEVEN: &str =
        concat!("--scenario ", env!("CARGO_MANIFEST_DIR"), "/scenarios/uneven-cells.toml");
    let mut table = Table::new(1);
    table.row(["sim", "mean over the ideal's", "messages a task", "memory"]);
    for flags in [
        "--cells 10 --load 0.9 --tasks-per-job 10 --clients 1",
        "--cells 10 --load 0.9 --tasks-per-job 10 --clients 10",
        UNEVEN,
        "--cells 10 --workers 10000 --warmup 500ms --duration 500ms",
        "--cells 1000 --workers 1000000 --warmup 500ms --duration 500ms",
    ] {
        let (run, megabytes) = run_with_peak_memory(&Home::new(), &format!("sim {flags}"));
        all_succeeded(&run);
        let ratio = figure(&run, "job_response_us/mean") / figure(&run, "ideal_response_us/mean");
        let messages = figure(&run, "messages_per_task");
        table.row([
            flags.into(),
            format!("{ratio:.3}"),
            format!("{messages:.2}"),
            format!("{megabytes:.0} MB"),
        ]);
    }
    print!("{table}");
}

/// The longest delay of any job when a scheduler that is in use dies.
pub(crate) fn failover() {
    let mut table = Table::new(1);
    table.row(["up", "longest job delay: median (least to most)"]);
    for (cells, workers) in [(1, 8), (8, 64), (8, 256)] {
        let fleet = format!("--cells {cells} --workers {workers} --slots 32");
        let mut delays = Samples::default();
        while delays.len() < ROUNDS {
            let up = Up::start(&fleet);
            let load = "--rate 4k --task sleep:20ms --warmup 2s --duration 2s --json -";
            let bench = up.home.start(&format!("bench {} {load}", up.connect));
            sleep(Duration::from_millis(3500));
            kill_process(Pid::from_raw(up.schedulers[0] as i32).unwrap(), Signal::KILL).unwrap();
            let run = bench.end().run();
            assert_eq!(all_succeeded(&run), 0.0, "a scheduler's death spends no retry");
            // In a fleet of cells, a scheduler may have been standing by.
            if figure(&run, "failovers") > 0.0 {
                delays.push(figure(&run, "job_delay_us/max"));
            }
        }
        table.row([fleet, delays.show(micros)]);
    }
    print!("{table}");
}
