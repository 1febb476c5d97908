//! Whether small jobs pass large ones.

use std::thread::sleep;
use std::time::{Duration, Instant};

use spadger_report::Table;

use crate::support::{Home, figure};
use crate::up::Up;
use crate::{Samples, micros};

const ROUNDS: usize = 5;

pub(crate) fn small_behind_large() {
    let mut table = Table::new(1);
    table.row(["", "least-served", "oldest"]);
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/heavy-tail.toml");
    let runs = ["least-served", "oldest"]
        .map(|order| Home::new().report(&format!("sim --scenario {scenario} --order {order}")));
    for (name, path) in [
        ("heavy-tail.toml: short jobs' p99", "streams/0/job_response_us/p99"),
        ("  long jobs' median", "streams/1/job_response_us/p50"),
    ] {
        table.row([name.into(), micros(figure(&runs[0], path)), micros(figure(&runs[1], path))]);
    }
    let [least_served, oldest] =
        [("least-served", ROUNDS), ("oldest", 1)].map(|(order, rounds)| {
            (0..rounds).map(|_| echoes(order)).collect::<Samples>().show(micros)
        });
    table.row(["Three echoes behind 1,500 commands of 50 ms".into(), least_served, oldest]);
    print!("{table}");
}

/// The microseconds that a run of three commands takes, a second after another's backlog arrived.
fn echoes(order: &str) -> f64 {
    let up = Up::start("--workers 2 --slots 2 --allow-commands");
    let run = format!("spadger run --order {order} {}", up.connect);
    let _backlog =
        up.home.start_script(&format!("exec {run} 'sleep 0.05; : {{}}' ::: $(seq 1500)"));
    sleep(Duration::from_secs(1));
    let began = Instant::now();
    up.home.script(&format!("{run} -k echo ::: a b c")).assert(0, "a\nb\nc\n");
    began.elapsed().as_secs_f64() * 1e6
}
