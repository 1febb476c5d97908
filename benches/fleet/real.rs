//! Real work: commands beside xargs and GNU parallel, and handlers beside Dask and `noop` tasks.

use std::time::{Duration, Instant};

use spadger::{Bytes, Fleet, Job, Worker};
use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Home, figure};
use crate::{Samples, micros, peak_memory};

const ROUNDS: usize = 5;
const ECHO: &str = "import sys\nfor line in sys.stdin:\n    print('ok', line, end='', flush=True)";

/// How long a script takes, in seconds. It must succeed.
fn time(home: &Home, script: &str) -> f64 {
    let began = Instant::now();
    let ended = home.script(script);
    assert_eq!(ended.status, Some(0), "{script}: {}", ended.stderr);
    began.elapsed().as_secs_f64()
}

/// Each measurement in turn, round after round, so that a noisy spell hits them all.
fn alternate<const N: usize>(measures: [&dyn Fn() -> f64; N]) -> [Samples; N] {
    let mut all = std::array::from_fn(|_| Samples::default());
    for _ in 0..ROUNDS {
        all.iter_mut()
            .zip(measures)
            .for_each(|(samples, measure): (&mut Samples, _)| samples.push(measure()));
    }
    all
}

fn compare(table: &mut Table, rows: &[(&str, &Samples)], show: fn(f64) -> String) {
    for (index, (name, samples)) in rows.iter().enumerate() {
        let ratio = format!("{:.2}×", rows[0].1.median() / samples.median());
        table.row([
            (*name).into(),
            samples.show(show),
            if index == 0 { String::new() } else { ratio },
        ]);
    }
}

pub(crate) fn commands() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
    let many =
        |runner: &str| 5000.0 / time(&home, &format!("seq 5000 | HOME=. {runner} /bin/true"));
    let [ours, xargs, parallel] =
        alternate([&|| many("spadger run -j2 --joblog log"), &|| many("xargs -P2 -n1"), &|| {
            many("parallel -j2 --joblog log")
        }]);
    compare(
        &mut table,
        &[
            ("5,000 × /bin/true: a second", &ours),
            ("  xargs", &xargs),
            ("  GNU parallel", &parallel),
        ],
        rate,
    );

    let one = |runner: &str| {
        1e4 * time(
            &home,
            &format!("echo a > a; for _ in {{1..100}}; do {runner} /bin/true < a; done"),
        )
    };
    let [ours, xargs] = alternate([&|| one("spadger run"), &|| one("xargs")]);
    compare(&mut table, &[("One command from a cold start", &ours), ("  xargs", &xargs)], micros);
    print!("{table}");
}

pub(crate) fn handlers() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
    std::fs::write(home.path("echo.py"), ECHO).unwrap();
    std::fs::write(home.path("peer.py"), include_str!("dask_peer.py")).unwrap();
    let dask = || {
        let ended = home.script("HOME=. python3 peer.py");
        ended
            .stdout
            .trim()
            .parse()
            .unwrap_or_else(|_| panic!("this needs dask[distributed]: {}", ended.stderr))
    };
    let python = || {
        3e5 / time(
            &home,
            "seq 300000 | spadger run -j2 --handler echo='python3 echo.py' > /dev/null",
        )
    };
    let [ours, dask] = alternate([&python, &dask]);
    compare(
        &mut table,
        &[("A Python handler: a second", &ours), ("  Dask's empty tasks", &dask)],
        rate,
    );

    let noop = || figure(&home.report("bench --duration 3s --in-flight 32768"), "tasks_per_sec");
    let [ours, noop] = alternate([&rust_handler, &noop]);
    compare(
        &mut table,
        &[("A Rust handler, 8 × 1,024 slots: a second", &ours), ("  noop tasks", &noop)],
        rate,
    );
    print!("{table}");
}

/// Calls a second, after a second's warm-up. Each has eight bytes, and its answer is checked.
#[tokio::main(flavor = "current_thread")]
async fn rust_handler() -> f64 {
    const INPUT: &[u8] = b"8 bytes.";
    let worker = || {
        Worker::builder().slots(1024).handler("echo", async |input: Bytes| Ok::<_, String>(input))
    };
    let client = Fleet::local((0..8).map(|_| worker())).await.unwrap().connect().await.unwrap();
    let mut outcomes =
        client.submit(Job::handler("echo"), std::iter::repeat(Bytes::from_static(INPUT)));
    let mut per_sec = 0.0;
    for seconds in [1, 3] {
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(seconds) {
            for _ in 0..10_000 {
                assert_eq!(outcomes.next().await.unwrap().into_result().unwrap(), INPUT);
            }
            calls += 10_000;
        }
        per_sec = f64::from(calls) / began.elapsed().as_secs_f64();
    }
    per_sec
}

pub(crate) fn long_input() {
    let (home, mut table) = (Home::new(), Table::new(1));
    for flags in ["", "-k"] {
        let handler = r#"--handler echo='exec perl -ne "BEGIN { \$| = 1 } print qq(ok \$_)"'"#;
        let script =
            format!("exec spadger run -j2 {flags} --joblog log {handler} < <(seq 10000000) > out");
        let peak = peak_memory(home.start_script(&script));
        home.script("wc -l < out").assert(0, "10000000\n");
        table.row([
            format!("Ten million lines through a handler {flags}"),
            format!("{peak:.1} MB at its peak"),
        ]);
    }
    print!("{table}");
}
