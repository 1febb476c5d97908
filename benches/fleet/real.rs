//! Real work: commands beside xargs and GNU parallel, and handlers beside Dask and `noop` tasks.

use std::time::{Duration, Instant};

use spadger::{Bytes, Fleet, Job, Worker};
use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{Home, figure};
use crate::{Samples, micros, peak_memory, printed_figure};

const ROUNDS: usize = 5;
pub(crate) const ECHO: &str =
    "import sys\nfor line in sys.stdin:\n    print('ok', line, end='', flush=True)";

/// How long a script takes, in seconds. It must succeed.
pub(crate) fn time(home: &Home, script: &str) -> f64 {
    let began = Instant::now();
    let ended = home.script(script);
    assert_eq!(ended.status, Some(0), "{script}: {}", ended.stderr);
    began.elapsed().as_secs_f64()
}

/// Each measurement in turn, round after round, so that a noisy spell hits them all.
pub(crate) fn alternate<const N: usize>(measures: [&dyn Fn() -> f64; N]) -> [Samples; N] {
    let mut all = std::array::from_fn(|_| Samples::default());
    for _ in 0..ROUNDS {
        all.iter_mut()
            .zip(measures)
            .for_each(|(samples, measure): (&mut Samples, _)| samples.push(measure()));
    }
    all
}

pub(crate) fn compare(table: &mut Table, rows: &[(&str, &Samples)], show: fn(f64) -> String) {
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

pub(crate) fn seconds(seconds: f64) -> String {
    micros(seconds * 1e6)
}

/// A gibibyte of short lines, through `wc -l` in blocks of the default size.
pub(crate) fn pipe() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
    home.script("seq 200000000 | head -c 1G > in").assert(0, "");
    let count = |runner: &str| {
        let took = time(&home, &format!("cat in | HOME=. {runner} -j2 --pipe wc -l > out"));
        home.script("awk '{ lines += $1 } END { print lines }' out").assert(0, "118485292\n");
        took
    };
    let [ours, parallel] = alternate([&|| count("spadger run"), &|| count("parallel")]);
    compare(
        &mut table,
        &[("1 GiB through --pipe wc -l", &ours), ("  GNU parallel", &parallel)],
        seconds,
    );
    let peak =
        peak_memory(home.start_script("exec spadger run -j2 --pipe wc -l < <(cat in) > out"));
    table.row(["  Spadger's peak memory".into(), format!("{peak:.1} MB")]);
    print!("{table}");
}

/// A million values, as many to a command as fit. Only `echo -E` needs the shell.
pub(crate) fn batches() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
    home.script("seq 1000000 > in").assert(0, "");
    for command in ["echo", "echo -E"] {
        let print = |runner: &str| {
            let took = time(&home, &format!("{runner} {command} < in > out"));
            home.script("wc -c < out").assert(0, "6888896\n");
            took
        };
        let [ours, xargs, two] =
            alternate([&|| print("spadger run -j2 -X"), &|| print("xargs"), &|| {
                print("xargs -P2")
            }]);
        let name = format!("A million values under -X {command}");
        compare(&mut table, &[(&name, &ours), ("  xargs", &xargs), ("  xargs -P2", &two)], seconds);
    }
    print!("{table}");
}

pub(crate) fn handlers() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
    std::fs::write(home.path("echo.py"), ECHO).unwrap();
    std::fs::write(home.path("peer.py"), include_str!("dask_peer.py")).unwrap();
    let dask = || printed_figure(&home, "HOME=. python3 peer.py");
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
    print!("{table}");
}

pub(crate) fn echo() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["", "median (least to most)", "Spadger over it"]);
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
