//! Tasks that take time, beside release 0.2. `benches/peers.sh` builds that as `spadger-0.2`.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use spadger::{Bytes, Fleet, Job, Worker};
use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Daemons, Home, Process, all_succeeded, figure};
use crate::{Samples, micros};

const ROUNDS: usize = 3;
const BUILDS: [&str; 2] = ["spadger", "spadger-0.2"];
const HANDLER_CALL: Duration = Duration::from_micros(10);

/// One figure of a run, and how to print it.
struct Figure {
    name: &'static str,
    read: fn(&Value) -> f64,
    show: fn(f64) -> String,
}

const RATE: Figure =
    Figure { name: "a second", read: |run| figure(run, "tasks_per_sec"), show: rate };
const P50: Figure =
    Figure { name: "p50", read: |run| figure(run, "job_response_us/p50"), show: micros };
const P99: Figure =
    Figure { name: "p99", read: |run| figure(run, "job_response_us/p99"), show: micros };
const OVER_IDEAL: Figure = Figure {
    name: "mean over the ideal's",
    read: |run| figure(run, "job_response_us/mean") / figure(run, "ideal_response_us/mean"),
    show: |ratio| format!("{ratio:.3}"),
};
const PACKETS: Figure = Figure {
    name: "packets a task",
    read: |run| figure(run, "packets_per_task"),
    show: |packets| format!("{packets:.1}"),
};

/// Runs each build in turn, round after round, so that a noisy spell hits both.
fn alternate(home: &Home, flags: &str) -> [Vec<Value>; 2] {
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (runs, build) in runs.iter_mut().zip(BUILDS) {
            let run = home.script(&format!("{build} bench --duration 3s {flags} --json -")).run();
            all_succeeded(&run);
            runs.push(run);
        }
    }
    runs
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The share of the machine that goes to the tasks' own work.
pub(crate) fn efficiency() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["median (least to most)", "this build", "0.2"]);
    for length_us in [3, 10, 100, 1000] {
        let flags =
            format!("--in-flight 4096 --workers 1 --slots {} --task spin:{length_us}us", cores());
        let share = |run: &Value| (RATE.read)(run) * f64::from(length_us) / 1e6 / cores() as f64;
        let [ours, released] =
            alternate(&home, &flags).map(|runs| runs.iter().map(share).collect::<Samples>());
        table.row([flags, ours.show(percent), released.show(percent)]);
    }
    let share = |_| blocking_handler() * HANDLER_CALL.as_secs_f64() / cores() as f64;
    let handler: Samples = (0..ROUNDS).map(share).collect();
    table.row([
        "A blocking Rust handler of 10 µs, in its own process".into(),
        handler.show(percent),
    ]);
    print!("{table}");
}

/// Loads that leave the path of empty tasks with a retry to spare, and that path itself.
pub(crate) fn cliffs() {
    let cases: [(&str, &[Figure]); 9] = [
        ("--in-flight 32768 --tasks-per-job 100", &[RATE]),
        ("--in-flight 32768", &[RATE]),
        ("--in-flight 32768 --policy sparrow", &[RATE]),
        ("--in-flight 32768 --workers 8 --slots 8 --processes", &[RATE]),
        ("--in-flight 32768 --workers 8 --slots 8 --processes --retries 0", &[RATE]),
        ("--in-flight 131072 --workers 8 --slots 16384 --task sleep:exp:10ms", &[RATE]),
        ("--in-flight 1", &[P50]),
        ("--rate 1M --workers 8 --slots 256 --task sleep:1ms", &[P99]),
        (
            "--schedulers 10 --workers 100 --slots 8 --tasks-per-job 10 --task sleep:100ms --load 0.8",
            &[OVER_IDEAL, PACKETS],
        ),
    ];
    let home = Home::new();
    for (flags, figures) in cases {
        let runs = alternate(&home, flags);
        println!("{flags}");
        for Figure { name, read, show } in figures {
            let [ours, released] =
                runs.each_ref().map(|runs| runs.iter().map(read).collect::<Samples>());
            let ratio = ours.median() / released.median();
            println!("  {name}: {}, {ratio:.2}× 0.2's {}", ours.show(show), released.show(show));
        }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// Calls a second, after a second's warm-up, through two schedulers' processes to a worker's.
#[tokio::main(flavor = "current_thread")]
async fn blocking_handler() -> f64 {
    let daemons = Daemons::start(2, 0, 1, "");
    let key = daemons.home.path("spadger/fleet.key");
    let mut worker = Command::new(std::env::current_exe().unwrap());
    let _worker = Process::spawn(worker.args(["--worker", &daemons.addresses()]).arg(&key));
    let client = Fleet::at(&daemons.addresses()).key_file(key).connect().await.unwrap();
    let mut outcomes = client.submit(Job::handler("work"), std::iter::repeat(Bytes::new()));
    let mut per_sec = 0.0;
    for seconds in [1, 3] {
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(seconds) {
            for _ in 0..1000 {
                outcomes.next().await.unwrap().into_result().unwrap();
            }
            calls += 1000;
        }
        per_sec = f64::from(calls) / began.elapsed().as_secs_f64();
    }
    per_sec
}

/// The worker's process, with default settings. It serves until it is killed, or for a minute.
#[tokio::main]
pub(crate) async fn serve(addresses: &str, key: &str) {
    let work = |input: Bytes| {
        let began = Instant::now();
        while began.elapsed() < HANDLER_CALL {}
        Ok::<_, String>(input)
    };
    let fleet = Fleet::at(addresses).key_file(key);
    let _worker = Worker::builder().blocking_handler("work", work).join(&fleet).await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
}
