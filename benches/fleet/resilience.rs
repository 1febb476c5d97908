//! How long failures hold work up, and what overload does.

use std::thread::sleep;
use std::time::Duration;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Daemons, Signal, all_succeeded, figure, memory_of};
use crate::{Samples, micros};

const TRIALS: usize = 9;

/// Signals one node in the middle of a light load. The job that was held up longest says for how long.
pub(crate) fn failover() {
    let mut table = Table::new(1);
    table.row(["", "longest job delay: median (least to most)"]);
    for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP)] {
        for role in ["scheduler", "worker"] {
            let trial = |_| {
                let fleet = Daemons::start(2, 4, 32, "");
                let bench =
                    fleet.bench("--rate 4k --task sleep:20ms --warmup 200ms --duration 1.5s");
                sleep(Duration::from_millis(600));
                if role == "scheduler" { &fleet.schedulers[0].0 } else { &fleet.workers[0] }
                    .signal(signal);
                let run = bench.end().run();
                assert_eq!(
                    all_succeeded(&run) > 0.0,
                    role == "worker",
                    "only a worker's death spends retries"
                );
                figure(&run, "job_delay_us/max")
            };
            table.row([
                format!("{name} to a {role}"),
                (0..TRIALS).map(trial).collect::<Samples>().show(micros),
            ]);
        }
    }
    print!("{table}");
}

/// Three times a fleet's peak for 30 s: once where slots set the peak, and once where the CPU does.
pub(crate) fn overload() {
    let mut table = Table::new(1);
    table.row([
        "",
        "peak",
        "goodput",
        "MB at 10 s",
        "at 29 s",
        "retries",
        "failovers",
        "p99 before",
        "2 s after",
    ]);
    for (slots, jobs, in_flight) in
        [(16, "--task sleep:10ms", 512), (1024, "--tasks-per-job 100", 32_768)]
    {
        let fleet = Daemons::start(2, 4, slots, "");
        let peak = figure(
            &fleet.bench(&format!("{jobs} --in-flight {in_flight} --duration 10s")).end().run(),
            "tasks_per_sec",
        );
        let probe = |warmup: &str| {
            let run = fleet
                .bench(&format!("{jobs} --rate {} --warmup {warmup} --duration 1s", peak / 20.0))
                .end()
                .run();
            micros(figure(&run, "job_response_us/p99"))
        };
        let before = probe("1s");

        let flood = fleet.bench(&format!("{jobs} --rate {} --warmup 0 --duration 30s", 3.0 * peak));
        let memory_after = |seconds| {
            sleep(Duration::from_secs(seconds));
            let processes = fleet
                .schedulers
                .iter()
                .map(|(process, _)| process)
                .chain(&fleet.workers)
                .chain([&flood]);
            format!(
                "{:.0}",
                processes
                    .map(|process| memory_of(process.id()).expect("this needs Linux").0)
                    .sum::<f64>()
            )
        };
        let (early, late) = (memory_after(10), memory_after(19));
        sleep(Duration::from_secs(1));
        let after = probe("2s");

        let run = flood.end().run();
        let goodput = format!("{:.0}%", 100.0 * figure(&run, "tasks_per_sec") / peak);
        let [retries, failovers] =
            ["tasks/retries", "failovers"].map(|path| figure(&run, path).to_string());
        table.row([
            jobs.into(),
            rate(peak),
            goodput,
            early,
            late,
            retries,
            failovers,
            before,
            after,
        ]);
    }
    print!("{table}");
}
