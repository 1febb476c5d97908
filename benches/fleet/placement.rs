//! Distance from the ideal scheduler, and whether the simulator can be believed.

use std::time::Instant;

use serde_json::Value;
use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Home, all_succeeded, figure};
use crate::{Samples, micros, run_with_peak_memory, scenarios};

/// Each scenario, and the figure that is compared with the ideal's.
const TARGETS: [(&str, &str); 8] = [
    ("--workers 500 --load 0.9 --same-duration --duration 15s", "mean"),
    ("--tasks-per-job 10 --load 0.9 --same-duration --duration 15s", "mean"),
    ("--tasks-per-job 10 --load 0.95 --same-duration --duration 15s", "mean"),
    ("--workers 10000 --tasks-per-job 100 --load 0.8 --same-duration --duration 5s", "mean"),
    (
        "--workers 300 --slots 8 --tasks-per-job 1..40 --load 0.92 --task sleep:lognormal:100ms --duration 15s",
        "mean",
    ),
    (
        "--workers 800 --tasks-per-job 4 --load 0.88 --task sleep:mix:2%=5s,98%=exp:50ms --same-duration --duration 30s",
        "p50",
    ),
    ("--tasks-per-job 10 --load 0.9 --task sleep:exp:10ms --same-duration --duration 1.5s", "mean"),
    ("--tasks-per-job 10 --load 0.9 --task sleep:exp:10ms --same-duration --duration 30s", "mean"),
];
const CLOSED: &str = "--workers 100 --in-flight 1600 --duration 1s";
const LIVE: &str =
    "--schedulers 2 --workers 16 --slots 1 --load 0.8 --task sleep:10ms --duration 20s";

fn runs(line: &str) -> Vec<Value> {
    let Value::Array(runs) = Home::new().run(&format!("{line} --json -")).json()["runs"].take()
    else {
        panic!("no runs")
    };
    runs.into_iter().inspect(|run| assert_eq!(all_succeeded(run), 0.0)).collect()
}

fn over_ideal(run: &Value, of: &str) -> f64 {
    figure(run, &format!("job_response_us/{of}")) / figure(run, &format!("ideal_response_us/{of}"))
}

pub(crate) fn sharing() {
    let mut table = Table::new(1);
    table.row(["", "target", "sim, 100 workers", "bench, 20 workers", "with jobs as wide"]);
    let columns = [("sim", 10), ("bench --workers 20", 2), ("bench --workers 20", 10)]
        .map(|(command, width)| scenarios::read(command, width));
    for (row, reading) in columns[0].iter().enumerate() {
        let values = columns.iter().map(|column| format!("{:.3}", column[row].value));
        table.row([reading.what.into(), format!("{:?}", reading.target)].into_iter().chain(values));
    }
    print!("{table}");
}

pub(crate) fn resources() {
    simulated_and_live(scenarios::read_resources);
}

pub(crate) fn fleet_wide() {
    simulated_and_live(scenarios::read_fleet_wide);
}

fn simulated_and_live(read: fn(&str, u32) -> Vec<scenarios::Reading>) {
    let mut table = Table::new(1);
    table.row(["", "target", "sim, 100 workers", "bench, 20 workers"]);
    let (simulated, live) = (read("sim", 100), read("bench --drain 60s", 20));
    for (simulated, live) in simulated.iter().zip(live) {
        let values = [simulated.value, live.value].map(|value| format!("{value:.3}"));
        table.row([live.what.into(), format!("{:?}", live.target)].into_iter().chain(values));
    }
    print!("{table}");
}

pub(crate) fn targets() {
    let mut table = Table::new(1);
    table.row(["sim --warmup 0 ...", "of", "sparrow", "adaptive", "messages a task"]);
    for (flags, of) in TARGETS {
        let runs = runs(&format!("sim --warmup 0 --policy sparrow,adaptive {flags}"));
        let [sparrow, adaptive] =
            [&runs[0], &runs[1]].map(|run| format!("{:.3}", over_ideal(run, of)));
        table.row([
            flags,
            of,
            &sparrow,
            &adaptive,
            &format!("{:.1}", figure(&runs[1], "messages_per_task")),
        ]);
    }
    for task in ["sleep:1ms", "sleep:exp:1ms"] {
        let runs = runs(&format!("sim --policy sparrow,adaptive {CLOSED} --task {task}"));
        let shares =
            runs.iter().map(|run| format!("{:.1}%", 100.0 * figure(run, "slot_utilization")));
        table.row([format!("{CLOSED} --task {task}"), "slots".into()].into_iter().chain(shares));
    }
    print!("{table}");
}

pub(crate) fn reference() {
    let mut table = Table::new(1);
    table.row(["mean job delay in ms", "sparrow", "batch", "per-task"]);
    for (workers, width, seconds, seeds, loads) in
        [(1_000, 10, 15, 3, &[0.5, 0.8, 0.9, 0.95][..]), (10_000, 100, 5, 1, &[0.8, 0.9])]
    {
        for load in loads {
            let flags = format!(
                "--workers {workers} --tasks-per-job {width} --load {load} --duration {seconds}s"
            );
            let runs = runs(&format!(
                "sim --policy sparrow,batch,per-task --same-duration --warmup 0 --repeat {seeds} {flags}"
            ));
            let delay = |seeds: &[Value]| {
                seeds.iter().map(|run| figure(run, "job_delay_us/mean") / 1e3).collect::<Samples>()
            };
            table.row(
                [flags]
                    .into_iter()
                    .chain(runs.chunks(seeds).map(|seeds| format!("{:.1}", delay(seeds).median()))),
            );
        }
    }
    let runs = runs(
        "sim --policy random --workers 100 --rtt 0 --load 0.5,0.8,0.9 --warmup 60s --duration 600s",
    );
    let means = runs.iter().map(|run| format!("{:.1}", figure(run, "job_response_us/mean") / 1e3));
    table.row(["random at 0.5, 0.8 and 0.9: mean response in ms".into()].into_iter().chain(means));
    print!("{table}");
}

pub(crate) fn live() {
    let mut table = Table::new(1);
    table.row([LIVE, "p50", "p99", "p99 over ideal"]);
    for command in ["bench", "sim --rtt 200us"] {
        for policy in ["sparrow", "adaptive"] {
            let runs = runs(&format!("{command} {LIVE} --policy {policy} --repeat 3"));
            let [p50, p99] = ["p50", "p99"].map(|of| {
                runs.iter()
                    .map(|run| figure(run, &format!("job_response_us/{of}")))
                    .collect::<Samples>()
            });
            let ratio: Samples = runs.iter().map(|run| over_ideal(run, "p99")).collect();
            table.row([
                format!("{command}, {policy}"),
                micros(p50.median()),
                micros(p99.median()),
                ratio.show(|ratio| format!("{ratio:.2}")),
            ]);
        }
    }
    print!("{table}");
}

pub(crate) fn simulator() {
    let backlogs = [1_000, 1_000_000].map(|tasks| {
        format!(
            "--workers 8 --task sleep:1ms --tasks-per-job 100 --in-flight {tasks} --duration 30s"
        )
    });
    let large = "--schedulers 100 --workers 10000 --tasks-per-job 100 --load 0.8 --same-duration --duration 5s";
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["sim --warmup 0 ...", "tasks a wall second, on one core", "peak memory"]);
    for flags in [TARGETS[0].0, TARGETS[1].0, TARGETS[3].0, large, &backlogs[0], &backlogs[1]] {
        let mut peak: f64 = 0.0;
        let speed = |_| {
            let began = Instant::now();
            let (run, most) = run_with_peak_memory(&home, &format!("sim --warmup 0 {flags}"));
            peak = peak.max(most);
            figure(&run, "tasks/submitted") / began.elapsed().as_secs_f64()
        };
        let speeds: Samples = (0..3).map(speed).collect();
        table.row([flags.into(), speeds.show(rate), format!("{peak:.0} MB")]);
    }
    print!("{table}");
}

/// How fast each model of another scheduler simulates, at 1,000 workers.
pub(crate) fn models() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["sim --warmup 0 --policy ...", "tasks a wall second, on one core"]);
    for model in spadger_sim::Model::ALL.map(spadger_sim::Model::name) {
        let speed = |_| {
            let began = Instant::now();
            let run = home.report(&format!("sim --warmup 0 --duration 10s --policy {model}"));
            figure(&run, "tasks/submitted") / began.elapsed().as_secs_f64()
        };
        table.row([model.into(), (0..3).map(speed).collect::<Samples>().show(rate)]);
    }
    print!("{table}");
}
