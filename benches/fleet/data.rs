//! Code and data that travel with the work, on a fleet of processes.

use std::time::Instant;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::support::{all_succeeded, figure, memory_of};
use crate::up::Up;
use crate::{Samples, micros, peak_memory};

const ROUNDS: usize = 5;
const CALLS: u32 = 1_000_000;
const LINE_CALLS: u32 = 150_000;
pub(crate) const FRAMED: &str = r#"
with open(3, "rb") as calls, open(4, "wb", buffering=0) as answers:
    answers.write(b"ready\n")
    for header in calls:
        number, length = header.split()
        answers.write(b"%s ok %s\n%s" % (number, length, calls.read(int(length))))
"#;
const FILE_BYTES: u64 = 1 << 30;

/// A Python handler that echoes, on two slots, beside release 0.2's local line handler.
pub(crate) fn framed() {
    let up = Up::start("--workers 1 --slots 2 --allow-commands");
    std::fs::write(up.home.path("framed.py"), FRAMED).unwrap();
    std::fs::write(up.home.path("lines.py"), crate::real::ECHO).unwrap();
    let framed = "--framed-handler echo='python3 framed.py'";
    let cases = [
        ("A framed handler, on a fleet", CALLS, format!("spadger run {} {framed}", up.connect)),
        ("A framed handler, locally", CALLS, format!("spadger run -j2 {framed}")),
        (
            "A line handler, locally",
            LINE_CALLS,
            "spadger run -j2 --handler echo='python3 lines.py'".into(),
        ),
        (
            "  in release 0.2",
            LINE_CALLS,
            "spadger-0.2 run -j2 --handler echo='python3 lines.py'".into(),
        ),
    ];
    let mut rates = <[Samples; 4]>::default();
    for _ in 0..ROUNDS {
        for (rates, (_, calls, run)) in rates.iter_mut().zip(&cases) {
            let began = Instant::now();
            up.home
                .script(&format!("seq {calls} | {run} | wc -l"))
                .assert(0, &format!("{calls}\n"));
            rates.push(f64::from(*calls) / began.elapsed().as_secs_f64());
        }
    }
    let mut table = Table::new(1);
    table.row(["", "calls a second", "over the last"]);
    for (samples, (name, ..)) in rates.iter().zip(cases) {
        let ratio = format!("{:.1}×", samples.median() / rates[3].median());
        table.row([name.into(), samples.show(rate), ratio]);
    }
    print!("{table}");
}

/// A base file of 1 GiB for 1,000 tasks on four new workers, while another client sends empty tasks.
pub(crate) fn transfer() {
    let [mut speed, mut copies, mut memory, mut again, mut resent, mut p99] =
        <[Samples; 6]>::default();
    for _ in 0..3 {
        let up = Up::start("--workers 4 --allow-commands");
        up.home.script(&format!("head -c {FILE_BYTES} /dev/urandom > big; sync")).assert(0, "");
        let run = || {
            let (before, began) = (written(&up), Instant::now());
            let script =
                format!("exec spadger run {} --bf big -N0 test -s big ::: {{1..1000}}", up.connect);
            let peak = peak_memory(up.home.start_script(&script));
            (
                began.elapsed().as_secs_f64(),
                (written(&up) - before) as f64 / FILE_BYTES as f64,
                peak,
            )
        };
        // It starts once the file has been hashed, and ends before the transfer can.
        let wait = "until [ -n \"$(find \"${TMPDIR:-/tmp}\"/spadger-*/*/*/blobs -newer big 2>&-)\" ]; do sleep 0.05; done";
        let other = up.home.start_script(&format!(
            "{wait}; exec spadger bench {} --rate 1k --duration 8s --json -",
            up.connect
        ));
        let (took, files, client) = run();
        let other = other.end().run();
        assert_eq!((all_succeeded(&other), figure(&other, "failovers")), (0.0, 0.0));
        p99.push(figure(&other, "job_response_us/p99"));
        speed.push(files * FILE_BYTES as f64 / took / 1e6);
        copies.push(files);
        let nodes = up.schedulers.iter().chain(&up.workers).map(|&id| memory_of(id).unwrap().1);
        memory.push(nodes.fold(client, f64::max));
        let (took, files, _) = run();
        again.push(took);
        resent.push(files);
    }
    let mut table = Table::new(1);
    table.row(["", "median (least to most)"]);
    table.row([
        "Copies that the workers wrote".into(),
        copies.show(|copies| format!("{copies:.3}")),
    ]);
    table.row([
        "Those over the whole run's time".into(),
        speed.show(|speed| format!("{speed:.0} MB/s")),
    ]);
    table.row(["The largest process".into(), memory.show(|memory| format!("{memory:.0} MB"))]);
    table.row(["The other client's p99".into(), p99.show(micros)]);
    table.row(["The same run again".into(), again.show(|took| format!("{took:.2} s"))]);
    table.row(["  copies written".into(), resent.show(|copies| format!("{copies:.3}"))]);
    print!("{table}");
}

/// The bytes that the workers have written to files and pipes.
fn written(up: &Up) -> u64 {
    let of = |id| {
        let counts = std::fs::read_to_string(format!("/proc/{id}/io")).unwrap();
        counts.split_once("wchar: ").unwrap().1.lines().next().unwrap().parse::<u64>().unwrap()
    };
    up.workers.iter().map(of).sum()
}
