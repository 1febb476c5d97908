//! What it costs to watch: the generator's recording, the daemons' metrics, and `spadger jobs`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spadger_client::{Terms, Trail};
use spadger_core::{Span, TaskId, Time};
use spadger_loadgen::{JobTimes, Recorder, Size};
use spadger_report::Table;
use spadger_report::figures::{rate, time};
use spadger_wire::{Outcome, Profile, Status};

use crate::Samples;
use crate::support::{Daemons, Home, figure, http_get, wait_until};

const ROUNDS: usize = 7;
const PEAK: &str = "--in-flight 32768 --tasks-per-job 100 --duration 2s";

pub(crate) fn cost() {
    let (mut off, mut on, mut cpu, mut recording) =
        <(Samples, Samples, Samples, Samples)>::default();
    for _ in 0..ROUNDS {
        off.push(peak(""));
        on.push(peak("--metrics 127.0.0.1:0"));
        let run = Home::new().report(&format!("bench {PEAK}"));
        cpu.push(
            1e9 * figure(&run, "cpu_utilization") * figure(&run, "settings/threads")
                / figure(&run, "tasks_per_sec"),
        );
        recording.push(record());
    }
    let mut table = Table::new(1);
    table.row(["", "median (least to most)", "cost"]);
    table.row(["A fleet of processes: tasks a second", &off.show(rate)]);
    table.row([
        "  with metrics, each scraped every 250 ms",
        &on.show(rate),
        &format!("{:.1}%", 100.0 * (1.0 - on.median() / off.median())),
    ]);
    table.row(["CPU time for a task, at the peak of one process", &cpu.show(time)]);
    table.row([
        "  recording it, timed alone",
        &recording.show(time),
        &format!("{:.1}%", 100.0 * recording.median() / cpu.median()),
    ]);
    print!("{table}");
}

/// How long `spadger jobs` takes, from its start to its exit, on a fleet with a long queue.
pub(crate) fn jobs() {
    const CLIENTS: u64 = 1000;
    const WAITING: u64 = 1_000_000;
    let fleet = Daemons::start(2, 8, 4, "--log-level warn");
    let in_flight = WAITING + CLIENTS;
    let _load = fleet.bench(&format!(
        "--clients {CLIENTS} --in-flight {in_flight} --task sleep:1h --duration 10m"
    ));
    let line = format!("jobs --json --connect {}", fleet.addresses());
    let list = || {
        let began = Instant::now();
        let ended = fleet.home.run(&line);
        let took = began.elapsed();
        let listed = ended.json();
        let jobs = listed["jobs"].as_array().expect("there is a list");
        let waiting: u64 = jobs.iter().filter_map(|job| job["waiting"].as_u64()).sum();
        let is_whole =
            ended.status == Some(0) && jobs.len() as u64 == CLIENTS && waiting >= WAITING;
        is_whole.then_some(took.as_nanos() as f64)
    };
    wait_until("every task is waiting at a scheduler", || {
        let status = fleet.status().json();
        let waiting =
            status["schedulers"].as_array()?.iter().filter_map(|it| it["waiting"].as_u64());
        (waiting.sum::<u64>() >= WAITING).then(list)?
    });
    let times: Samples = (0..3 * ROUNDS).map(|_| list().expect("every job is listed")).collect();
    println!(
        "`spadger jobs`, with 1,000 clients and a million waiting tasks: {}",
        times.show(time)
    );
}

fn peak(metrics: &'static str) -> f64 {
    let mut fleet = Daemons::with_flags(2, 8, metrics, &format!("--slots 1024 {metrics}"));
    let daemons = fleet.schedulers.iter_mut().map(|(process, _)| process).chain(&mut fleet.workers);
    let addresses: Vec<_> =
        daemons.filter(|_| !metrics.is_empty()).map(|daemon| daemon.metrics_address()).collect();
    let mut bench =
        fleet.home.start(&format!("bench --connect {} --json r.json {PEAK}", fleet.addresses()));
    while bench.is_running() {
        addresses.iter().for_each(|address| assert_eq!(http_get(address, "/metrics").0, 200));
        std::thread::sleep(Duration::from_millis(250));
    }
    figure(&serde_json::from_str(&fleet.home.read("r.json")).unwrap(), "runs/0/tasks_per_sec")
}

/// Nanoseconds a task, for 100-task jobs that each have times of their own.
fn record() -> f64 {
    const JOBS: u64 = 500_000;
    let (mut recorder, terms, began) =
        (Recorder::new(Time::ZERO..Time::NEVER), Terms::default(), Instant::now());
    let workers: Vec<_> =
        (0..8).map(|number| Arc::new(Profile::plain(number.to_string(), 1024))).collect();
    let outcome = Outcome::bare(TaskId { index: 0, generation: 0 }, Status::Succeeded);
    for job in 0..JOBS {
        let (due, lag) = (Time(7_000 * job), Span(job * 7919 % 50_000));
        let (at, worker) =
            (Time(7_000 * job + 2_000_000 + job * 4093 % 7_000), Some(&workers[job as usize % 8]));
        recorder.sent(lag);
        for left in (0..100).rev() {
            let longest = (left == 0).then_some(Span::ZERO);
            let times = JobTimes { due, lag, longest, size: Size::default() };
            recorder.ended(
                at,
                times,
                Span::ZERO,
                black_box(&outcome),
                Trail { terms: &terms, input_bytes: 0, retries: 0, worker, earlier: &[] },
            );
        }
    }
    assert_eq!(recorder.finish().tasks.succeeded, 100 * JOBS);
    began.elapsed().as_nanos() as f64 / (100 * JOBS) as f64
}
