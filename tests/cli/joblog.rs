//! The job log, and resuming from it.

use crate::support::{Home, Signal, wait_until};

const FAILS_THREE: &str = "--joblog log -j1 'echo {}; [ -e fixed ] || [ {} -gt 3 ]'";

#[test]
fn the_log_has_gnu_parallels_columns() {
    let lines = r"spadger run -j1 --timeout 1 --joblog log ::: $'echo\tabc\nexit 3' 'kill -9 $$' 'sleep 600' > /dev/null
        head -1 log; tail -n+2 log | cut -f 1,5- | tr '\0' @";
    Home::new().script(lines).assert(
        0,
        "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n\
        1\t0\t4\t3\t0\techo\tabc@exit 3\n2\t0\t0\t0\t9\tkill -9 $$\n3\t0\t0\t-1\t15\tsleep 600\n",
    );
}

#[test]
fn resuming_runs_only_what_is_missing_or_failed_and_appends() {
    let home = Home::new();
    assert_eq!(home.script(&format!("seq 10 | spadger run {FAILS_THREE}")).status, Some(3));
    let log = home.read("log");
    home.script(&format!("seq 11 | spadger run --resume {FAILS_THREE}")).assert(3, "11\n");
    home.script(&format!("touch fixed; seq 11 | spadger run --resume-failed {FAILS_THREE}"))
        .assert(0, "1\n2\n3\n");
    home.script(&format!("seq 11 | spadger run --resume-failed {FAILS_THREE}")).assert(0, "");
    assert!(home.read("log").starts_with(&log) && home.read("log").lines().count() == 15);
}

#[test]
fn input_that_would_be_cut_anew_is_refused_before_anything_runs() {
    let home = Home::new();
    let run = "spadger run -j2 -X --resume --joblog log echo";
    home.script(&format!("seq 10 | {run}"));
    let log = home.read("log");
    for (input, cause) in
        [("seq 10 | sed s/9/90/", "task 2"), ("seq 0 10", "task 1"), ("true", "ends before task 1")]
    {
        home.script(&format!("{input} | {run}"))
            .assert(255, "")
            .assert_refused(255, &["changed", cause]);
    }
    assert_eq!(home.read("log"), log);
    home.script("echo notes > other; spadger run --resume --joblog other echo ::: a")
        .assert_refused(255, &["not a job log"]);
}

#[test]
fn a_log_resumes_after_a_torn_write_or_an_editor() {
    for (damage, missing) in [
        ("truncate -s -3 log", "c\n"),
        ("truncate -s -20 log", "c\n"),
        ("truncate -s -1 log", ""),
        ("truncate -s 10 log", "a\nb\nc\n"),
        (r"sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/; 3s/.*//' log", "b\n"),
    ] {
        let run = "spadger run -j1 --joblog log --resume echo ::: a b c";
        Home::new()
            .script(&format!("{run} > /dev/null; {damage}; {run} && {run}"))
            .assert(0, missing);
    }
}

#[test]
fn the_log_survives_a_kill_and_no_second_run_shares_it() {
    let (home, run) = (
        Home::new(),
        "spadger run -j1 --resume --joblog log 'echo {} >> ran; [ {} != 4 -o -e go ] || sleep 600' ::: {1..6}",
    );
    let first = home.start_script(&format!("exec {run}"));
    wait_until("the fourth runs", || {
        (home.read("ran").contains('4') && home.read("log").lines().count() == 4).then_some(())
    });
    home.script(run).assert_refused(255, &["another run"]);
    first.signal(Signal::KILL);
    first.end();
    home.script(&format!("touch go; {run}; cat ran")).assert(0, "1\n2\n3\n4\n4\n5\n6\n");
}

#[test]
fn adding_to_a_log_that_lacks_its_last_newline_starts_a_line() {
    let lines = "spadger run --joblog log true ::: a; truncate -s -1 log
        spadger run --joblog +log true ::: a; cut -f 1,9 log";
    Home::new().script(lines).assert(0, "Seq\tCommand\n1\ttrue a\n1\ttrue a\n");
}
