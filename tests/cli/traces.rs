//! Replaying users' own history, and what the run says of how it read the file.

use crate::support::{Home, figure};

#[test]
fn a_runs_own_job_log_and_results_replay_with_a_command_of_several_lines() {
    let home = Home::new();
    home.script(
        "spadger run --joblog log --json - $'echo \"\\t\\r\"\\nsleep {}' ::: 0 0.2 > results",
    )
    .assert(0, "");
    for (file, form) in [("log", "a job log"), ("results", "the results of `spadger run --json`")] {
        let ended = home.run(&format!("sim --trace {file} --json -"));
        ended.assert_says(&format!("note: {file}: read as {form}"));
        assert_eq!(figure(&ended.run(), "tasks/succeeded"), 2.0);
        assert!(figure(&ended.run(), "job_response_us/max") > 200_000.0);
    }
}

#[test]
fn the_flags_that_a_refusal_shows_open_the_file_and_the_report_keeps_the_account() {
    let home = Home::new();
    let table = "job <b>;ended;runtime_ms\n<i>;4;2.000\n<i>;9;500\nk;9;\n";
    std::fs::write(home.path("t.csv"), table).unwrap();
    let columns = "--columns job=1,end=ended,duration=runtime_ms";
    home.run("sim --trace t.csv").assert_refused(2, &["2 `ended`", columns]);
    home.run(&format!("sim --trace t.csv {columns}"))
        .assert_refused(2, &["line 4", "--skip-bad-rows"]);

    let line = format!("sim --trace t.csv {columns} --skip-bad-rows");
    let ended = home.run(&format!("{line} --json r.json --html r.html"));
    assert!(ended.stdout.contains("2 jobs, 2 tasks, 1 row skipped"), "{}", ended.stdout);
    for part in ["end=ended", "1 bad row", "counts as 2 jobs", "`2.000` was read as 2,"] {
        for text in [&ended.stderr, &home.read("r.json"), &home.read("r.html")] {
            assert!(text.contains(part), "no {part} in {text}");
        }
    }
    assert!(home.read("r.html").contains("`&lt;i&gt;` has 2 arrivals"));
    for flag in [columns, "--skip-bad-rows"] {
        home.run(&format!("sim {flag}")).assert_refused(2, &["--trace"]);
    }
}

#[test]
fn dates_without_a_zone_are_in_the_machines() {
    let home = Home::new();
    for (start, end) in [
        ("2025-03-30 01:59:00", "2025-03-30 03:01:00"),
        ("2025-10-26 02:59:00", "2025-10-26 02:01:00"),
        ("1970-01-01 00:00:00", "1970-01-01 00:02:00"),
    ] {
        std::fs::write(home.path("t.csv"), format!("{start},{end}\n")).unwrap();
        let ended = home.script(
            "TZ=CET-1CEST,M3.5.0,M10.5.0/3 spadger sim --trace t.csv --columns start=1,end=2 --json -",
        );
        assert_eq!((figure(&ended.run(), "job_response_us/max") / 60e6).round(), 2.0, "{start}");
        assert_eq!(ended.stderr.contains("a change of the clocks"), start.starts_with("2025"));
    }
}
