//! Throughput and latency beside NATS, and memory.

use std::time::Duration;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Daemons, Home, all_succeeded, figure};
use crate::{Samples, micros, nats, run_with_peak_memory};

const ROUNDS: usize = 3;
const CLOSED: [&str; 4] = [
    "--in-flight 32768 --tasks-per-job 100",
    "--in-flight 32768",
    "--in-flight 32768 --workers 64 --slots 8",
    "--in-flight 32768 --tasks-per-job 100 --processes",
];
const OPEN: &str = "--rate 1M --tasks-per-job 100";
/// One task at a time: back to back, and with the machine asleep in between.
const IDLE: [(&str, Duration); 2] =
    [("--in-flight 1", Duration::ZERO), ("--rate 200 --arrivals even", Duration::from_millis(4))];

fn measure(flags: &str, path: &str) -> f64 {
    let run = Home::new().report(&format!("bench --duration 3s {flags}"));
    all_succeeded(&run);
    figure(&run, path)
}

/// Each round runs the peer and then Spadger, so that a noisy spell hits both.
pub(crate) fn beside_nats() {
    let (mut peer, mut closed, mut open) = <([Samples; 2], [Samples; 4], Samples)>::default();
    let mut idle = <[[Samples; 2]; 2]>::default();
    for _ in 0..ROUNDS {
        for (samples, in_flight) in peer.iter_mut().zip([1024, 32_768]) {
            samples.push(nats::run(in_flight, Duration::ZERO).per_sec);
        }
        closed
            .iter_mut()
            .zip(CLOSED)
            .for_each(|(samples, flags)| samples.push(measure(flags, "tasks_per_sec")));
        open.push(measure(OPEN, "job_response_us/p99"));
        for ([theirs, ours], (flags, pause)) in idle.iter_mut().zip(IDLE) {
            theirs.push(nats::run(1, pause).p50_micros);
            ours.push(measure(flags, "job_response_us/p50"));
        }
    }

    let (mut table, best) = (Table::new(1), peer[0].median().max(peer[1].median()));
    table.row(["", "median (least to most)", "over NATS"]);
    table.row(["NATS, 1,024 in flight: a second", &peer[0].show(rate)]);
    table.row(["NATS, 32,768 in flight: a second", &peer[1].show(rate)]);
    for (samples, flags) in closed.iter().zip(CLOSED) {
        table.row([
            format!("{flags}: a second"),
            samples.show(rate),
            format!("{:.1}×", samples.median() / best),
        ]);
    }
    table.row([format!("{OPEN}: job p99"), open.show(micros)]);
    for ([theirs, ours], (flags, _)) in idle.iter().zip(IDLE) {
        table.row([format!("NATS, as {flags}: p50"), theirs.show(micros)]);
        table.row([
            format!("{flags}: p50"),
            ours.show(micros),
            format!("{:.2}×", ours.median() / theirs.median()),
        ]);
    }
    print!("{table}");
}

pub(crate) fn memory() {
    let (home, mut table) = (Home::new(), Table::new(1));
    for seconds in [6, 60] {
        let (run, peak) =
            run_with_peak_memory(&home, &format!("bench {OPEN} --duration {seconds}s"));
        all_succeeded(&run);
        let p99 = micros(figure(&run, "job_response_us/p99"));
        table.row([
            format!("{OPEN} for {seconds} s (job p99 {p99})"),
            format!("{peak:.1} MB at its peak"),
        ]);
    }
    let fleet = Daemons::start(2, 8, 1024, "");
    for (name, process) in
        [("an idle scheduler", &fleet.schedulers[0].0), ("an idle worker", &fleet.workers[0])]
    {
        table
            .row([name.into(), format!("{:.1} MB", process.memory().expect("this needs Linux").0)]);
    }
    print!("{table}");
}
