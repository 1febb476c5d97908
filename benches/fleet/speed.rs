//! Throughput and latency beside NATS.

use std::time::Duration;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::nats::Responders;
use crate::support::{Home, all_succeeded, figure};
use crate::up::Up;
use crate::{Samples, micros, nats};

const ROUNDS: u64 = 5;
const MEASURED: Duration = Duration::from_secs(3);
const CLOSED: [&str; 3] = [
    "--in-flight 32768 --tasks-per-job 100",
    "--in-flight 32768",
    "--in-flight 32768 --workers 64 --slots 8",
];
/// NATS's set-ups, and how many requests each keeps in flight. The fastest is the one compared with.
const PEERS: [(Responders, usize); 2] =
    [(Responders::Tasks(8), 32_768), (Responders::Processes(2), 32_768)];
/// One task at a time: back to back, and with the machine asleep in between.
const IDLE: [(&str, Duration); 2] =
    [("--in-flight 1", Duration::ZERO), ("--rate 200 --arrivals even", Duration::from_millis(4))];

fn measure(home: &Home, flags: &str, path: &str) -> f64 {
    let run = home.report(&format!("bench --duration {MEASURED:?} {flags}"));
    all_succeeded(&run);
    figure(&run, path)
}

/// Each round runs the peer and then Spadger, so that a noisy spell hits both.
pub(crate) fn beside_nats() {
    let (mut peer, mut closed, mut apart) = <([Samples; 2], [Samples; 3], Samples)>::default();
    let (home, mut idle) = (Home::new(), <[[Samples; 2]; 2]>::default());
    for _ in 0..ROUNDS {
        for (samples, (responders, in_flight)) in peer.iter_mut().zip(PEERS) {
            let replies = nats::closed_loop(responders, in_flight, Duration::ZERO, MEASURED).len();
            samples.push(replies as f64 / MEASURED.as_secs_f64());
        }
        for (samples, flags) in closed.iter_mut().zip(CLOSED) {
            samples.push(measure(&home, flags, "tasks_per_sec"));
        }
        let up = Up::start("");
        apart.push(measure(&up.home, &format!("{} {}", CLOSED[0], up.connect), "tasks_per_sec"));
        drop(up);
        for ([theirs, ours], (flags, pause)) in idle.iter_mut().zip(IDLE) {
            theirs.push(nats::closed_loop(Responders::Tasks(8), 1, pause, MEASURED).median());
            ours.push(measure(&home, flags, "job_response_us/p50"));
        }
    }

    let (mut table, best) = (Table::new(1), peer[0].median().max(peer[1].median()));
    table.row(["", "median (least to most)", "over NATS"]);
    table.row(["NATS, 8 responders in one process: a second", &peer[0].show(rate)]);
    table.row(["NATS, 2 responder processes: a second", &peer[1].show(rate)]);
    for (samples, flags) in
        closed.iter().zip(CLOSED).chain([(&apart, "The first, with up and --connect")])
    {
        table.row([
            format!("{flags}: a second"),
            samples.show(rate),
            format!("{:.1}×", samples.median() / best),
        ]);
    }
    for (samples, (flags, _)) in idle.iter().zip(IDLE) {
        compare(&mut table, flags, "p50", samples);
    }
    print!("{table}");
}

/// Sixteen one-slot workers at 80% load, where it matters which of them gets a task.
pub(crate) fn tails() {
    const FLAGS: &str = "--workers 16 --slots 1 --task sleep:10ms --load 80%";
    let (home, [mut p50, mut p99]) = (Home::new(), <[[Samples; 2]; 2]>::default());
    for seed in 1..=ROUNDS {
        let theirs =
            nats::open_loop(16, Duration::from_millis(10), 0.8, Duration::from_secs(15), seed);
        let ours = home.report(&format!("bench {FLAGS} --duration 15s --seed {seed}"));
        all_succeeded(&ours);
        for (samples, share, name) in [(&mut p50, 0.5, "p50"), (&mut p99, 0.99, "p99")] {
            samples[0].push(theirs.quantile(share));
            samples[1].push(figure(&ours, &format!("job_response_us/{name}")));
        }
    }
    let mut table = Table::new(1);
    table.row(["", "median (least to most)", "over NATS"]);
    compare(&mut table, FLAGS, "p50", &p50);
    compare(&mut table, FLAGS, "p99", &p99);
    print!("{table}");
}

fn compare(table: &mut Table, flags: &str, percentile: &str, [theirs, ours]: &[Samples; 2]) {
    let ratio = format!("{:.2}×", ours.median() / theirs.median());
    table.row([format!("{flags}: {percentile}"), ours.show(micros), ratio]);
    table.row(["  NATS".into(), theirs.show(micros)]);
}
