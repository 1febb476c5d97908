//! Every way of sending work: locally and on a fleet of processes, singly and in bulk, with payloads
//! of every size, and each beside its best peer.
//!
//! A task reads its payload, and answers with the length.

use std::time::{Duration, Instant};

use spadger::{Blob, Bytes, Command, Fleet, Job, Task, Worker, WorkerBuilder};
use spadger_report::Table;
use spadger_report::figures::rate;
use spadger_wire::limits;

use crate::support::{Daemons, Home, Process};
use crate::zeromq::{self, Load};
use crate::{Samples, printed_figure};

const ROUNDS: usize = 3;
const MEASURED: Duration = Duration::from_millis(600);
const PAYLOADS: [usize; 5] = [0, 700, 40_000, 900_000, 16_000_000];
/// In bulk, as many tasks are in flight as have this many bytes, up to the way's own limit.
const BYTES_IN_FLIGHT: usize = 64_000_000;
const FRAMED: &str = r#"
with open(3, "rb") as calls, open(4, "wb", buffering=0) as answers:
    answers.write(b"ready\n")
    for header in calls:
        number, length = header.split()
        answer = b"%d" % len(calls.read(int(length)))
        answers.write(b"%s ok %d\n%s" % (number, len(answer), answer))
"#;
const LINES: &str =
    "import sys\nfor line in sys.stdin.buffer:\n    print('ok', len(line) - 1, flush=True)";

/// Gives the tasks a second under a load.
type Measure<'a> = &'a dyn Fn(Load) -> f64;

struct Way<'a> {
    most_in_flight: usize,
    largest_payload: usize,
    local: Measure<'a>,
    on_fleet: Measure<'a>,
    peer: (&'a str, Measure<'a>),
}

impl Way<'_> {
    fn show(&self) {
        let (mut table, (peer_name, peer)) = (Table::new(0), self.peer);
        table.row(["payload", "in flight", peer_name, "local", "ratio", "on a fleet", "ratio"]);
        for payload in PAYLOADS.into_iter().filter(|&bytes| bytes <= self.largest_payload) {
            for in_flight in [1, self.most_in_flight.min(BYTES_IN_FLIGHT / payload.max(1))] {
                let mut rates = <[Samples; 3]>::default();
                for _ in 0..ROUNDS {
                    for (rates, measure) in rates.iter_mut().zip([peer, self.local, self.on_fleet])
                    {
                        rates.push(measure(Load { per_job: 1, in_flight, payload }));
                    }
                }
                let [theirs, local, on_fleet] = rates.map(|rates| rates.median());
                let ratio = |ours: f64| format!("{:.2}×", ours / theirs);
                table.row([
                    payload.to_string(),
                    in_flight.to_string(),
                    rate(theirs),
                    rate(local),
                    ratio(local),
                    rate(on_fleet),
                    ratio(on_fleet),
                ]);
            }
        }
        print!("{table}");
    }
}

pub(crate) fn bench() {
    let home = Home::new();
    let with = |flags: &str, load: Load| {
        load.on_bench(&home, MEASURED, &format!("--warmup 200ms {flags}"))
    };
    Way {
        most_in_flight: 32_768,
        largest_payload: limits::PAYLOAD,
        local: &|load| with("--schedulers 1 --workers 2", load),
        on_fleet: &|load| with(zeromq::PROCESSES, load),
        peer: ("ZeroMQ", &|load| load.on_zeromq(&home, MEASURED)),
    }
    .show();
}

pub(crate) fn rust() {
    let (home, job) = (Home::new(), Job::handler("length"));
    let on_fleet = |load| {
        let mut fleet = Daemons::start(1, 0, 1, "");
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--length-worker", &fleet.addresses()]).arg(key_of(&fleet));
        fleet.workers = vec![Process::spawn(&mut command), Process::spawn(&mut command)];
        fleet.await_whole();
        run_job(Some(&fleet), &job, load, call)
    };
    Way {
        most_in_flight: 32_768,
        largest_payload: usize::MAX,
        local: &|load| run_job(None, &job, load, call),
        on_fleet: &on_fleet,
        peer: ("ZeroMQ", &|load| load.on_zeromq(&home, MEASURED)),
    }
    .show();
}

pub(crate) fn framed_handler() {
    python_handler(FRAMED, usize::MAX, |command| Job::framed_handler("length", command));
}

pub(crate) fn line_handler() {
    python_handler(LINES, limits::PAYLOAD, |command| Job::process_handler("length", command));
}

fn python_handler(script: &str, largest_payload: usize, job: fn(String) -> Job) {
    let fleet = Daemons::with_flags(1, 2, "", "--slots 1 --allow-commands");
    std::fs::write(fleet.home.path("length.py"), script).unwrap();
    let job = job(format!("exec python3 '{}'", fleet.home.path("length.py").display()));
    Way {
        most_in_flight: 4096,
        largest_payload,
        local: &|load| run_job(None, &job, load, call),
        on_fleet: &|load| run_job(Some(&fleet), &job, load, call),
        peer: ("the standard pool", &|load| run_python(&fleet.home, "standard", load)),
    }
    .show();
}

pub(crate) fn commands() {
    let fleet = Daemons::with_flags(1, 2, "", "--slots 1 --allow-commands");
    let count = |payload| Command::new("wc").arg("-c").stdin(vec![payload]).into();
    // Its commands read the payload from a file. `wc -c` would only look up the length.
    let xargs = |Load { in_flight, payload, .. }| {
        const COMMANDS: f64 = 500.0;
        std::fs::write(fleet.home.path("in"), vec![b'x'; payload]).unwrap();
        let began = Instant::now();
        let run = format!("xargs -P{} -n1 wc -l", in_flight.min(2));
        fleet.home.script(&format!("yes in | head -n {COMMANDS} | {run} > out")).assert(0, "");
        COMMANDS / began.elapsed().as_secs_f64()
    };
    Way {
        most_in_flight: 64,
        largest_payload: limits::STDIN,
        local: &|load| run_job(None, &Job::commands(), load, count),
        on_fleet: &|load| run_job(Some(&fleet), &Job::commands(), load, count),
        peer: ("xargs", &xargs),
    }
    .show();
}

pub(crate) fn python() {
    let fleet = Daemons::with_flags(1, 2, "", "--slots 1 --python");
    Way {
        most_in_flight: 4096,
        largest_payload: usize::MAX,
        local: &|load| run_python(&fleet.home, "local", load),
        on_fleet: &|load| run_python(&fleet.home, &fleet.addresses(), load),
        peer: ("the standard pool", &|load| run_python(&fleet.home, "standard", load)),
    }
    .show();
}

fn run_python(home: &Home, place: &str, Load { in_flight, payload, .. }: Load) -> f64 {
    std::fs::write(home.path("ways.py"), include_str!("ways.py")).unwrap();
    let seconds = MEASURED.as_secs_f64();
    printed_figure(home, &format!("python3 ways.py {place} {in_flight} {payload} {seconds}"))
}

/// A handler's call. One that is too large for a task is a new blob each time.
fn call(payload: Bytes) -> Task {
    if payload.len() <= limits::PAYLOAD {
        return payload.into();
    }
    let mut bytes = payload.to_vec();
    bytes[..8].copy_from_slice(&spadger_os::entropy::seed().to_le_bytes());
    Blob::new(bytes).temporary().into()
}

/// Tasks a second through the library, on a fleet of processes or else locally.
#[tokio::main(flavor = "current_thread")]
async fn run_job(daemons: Option<&Daemons>, job: &Job, load: Load, task: fn(Bytes) -> Task) -> f64 {
    let fleet = match daemons {
        Some(daemons) => Fleet::at(&daemons.addresses()).key_file(key_of(daemons)),
        None => Fleet::local([length_worker().slots(2).allow_commands()]).await.unwrap(),
    };
    let client = fleet.connect().await.unwrap();
    let (payload, length) = (Bytes::from(vec![b'x'; load.payload]), load.payload.to_string());
    let job = job.clone().in_flight(load.in_flight);
    let mut outcomes = client.submit(job, std::iter::repeat(payload).map(task));
    let mut per_sec = 0.0;
    for span in [MEASURED / 2, MEASURED] {
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < span {
            // The clock is read seldom, once calls are many.
            for _ in 0..=calls / 100 {
                let answer = outcomes.next().await.unwrap().into_result().unwrap();
                assert_eq!(answer.trim_ascii_end(), length.as_bytes());
                calls += 1;
            }
        }
        per_sec = f64::from(calls) / began.elapsed().as_secs_f64();
    }
    client.close().await;
    per_sec
}

fn key_of(daemons: &Daemons) -> std::path::PathBuf {
    daemons.home.path("spadger/fleet.key")
}

fn length_worker() -> WorkerBuilder {
    Worker::builder()
        .handler("length", async |input: Bytes| Ok::<_, String>(input.len().to_string()))
}

/// A worker's process. It serves until it is killed, or for a minute.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(addresses: &str, key: &str) {
    let _worker = length_worker().join(&Fleet::at(addresses).key_file(key)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
}
