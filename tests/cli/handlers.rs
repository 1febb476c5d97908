//! Line handlers.

use crate::support::{Daemons, Ended, Home};

/// Runs a handler that has `body` for each `$line`.
fn handle(body: &str, flags: &str) -> Ended {
    Home::new().script(&format!(
        "spadger run -k --handler h='while read -r line; do {body}; done' {flags}"
    ))
}

#[test]
fn the_examples_answer_and_report_errors() {
    let home = Home::new();
    home.script(
        r#"spadger run -k --handler score="python3 '$EXAMPLES/handlers/score.py'" ::: 9 x 2.25"#,
    )
    .assert(1, "3.0\n1.5\n")
    .assert_says("task 2: could not convert");
    home.script(r#"echo abc > ' f'; spadger run --tag --handler size="sh '$EXAMPLES/handlers/size.sh'" ::: ' f' g"#)
        .assert(1, " f\t4\n")
        .assert_says("not a file: g");
}

#[test]
fn one_process_serves_each_slot() {
    let ended = handle("echo ok $$", "-j3 ::: {1..300}");
    let processes: std::collections::BTreeSet<_> = ended.stdout.lines().collect();
    assert!(ended.stdout.lines().count() == 300 && processes.len() <= 3, "{processes:?}");
}

#[test]
fn an_answer_may_have_many_lines_or_none() {
    handle(r#"echo "more $line"; echo more; echo ok"#, r"::: 'a\n'").assert(0, "a\\n\n\n\n");
    handle("echo ok $line", r"::: $'a\nb' c").assert(1, "c\n").assert_says("has a newline");
}

#[test]
fn a_crash_or_a_hang_costs_one_attempt_and_the_process_is_replaced() {
    for (fault, cause) in [
        ("exit 0", "exited with status 0 before it answered"),
        ("kill -9 $$", "killed by signal 9"),
        ("echo debugging", "printed \"debugging\""),
        ("cat /dev/zero", "over 1048576 bytes"),
        ("sleep 600 & exit", "before it answered"),
        ("sleep 600", "timed out"),
    ] {
        let body = format!(
            "if [ $line = bad -a ! -e once ]; then touch once; {fault}; else echo ok $line; fi"
        );
        handle(&body, "-j1 --timeout 2 ::: a bad b").assert(1, "a\nb\n").assert_says(cause);
        handle(&body, "-j1 --timeout 2 --retries 2 ::: a bad b").assert(0, "a\nbad\nb\n");
    }
}

#[test]
fn a_second_answer_fails_its_own_call_and_no_other() {
    for stray in ["echo ok connected", "echo ok connected; sleep 0.3", "(echo error no; sleep 0.1)"]
    {
        handle(&format!("if [ $line = b ]; then {stray}; fi; echo ok $line"), "-j1 ::: a b c d")
            .assert(1, "a\nc\nd\n")
            .assert_says("task 2: the handler `h` gave two answers to one call");
    }
}

#[test]
fn a_second_answer_from_a_later_stage_of_a_pipeline_is_noticed() {
    let first = "while read -r line; do echo $line; done";
    let last =
        "while read -r line; do [ $line = b ] && echo ok stray && sleep 0.3; echo ok $line; done";
    Home::new()
        .script(&format!("spadger run -k -j1 --handler h='{first} | {last}' ::: a b c"))
        .assert(1, "a\nc\n");
}

#[test]
fn no_run_on_a_fleet_gets_an_earlier_runs_answer() {
    let handler =
        "while read -r line; do [ $line = b ] && echo ok stray && sleep 0.3; echo ok $line; done";
    let fleet = Daemons::with_flags(1, 1, "", &format!("--slots 1 --handler h='{handler}'"));
    fleet.script("spadger run -k --handler h ::: a b").assert(1, "a\n");
    fleet.script("spadger run -k --handler h ::: c d").assert(0, "c\nd\n");
}

#[test]
fn a_handler_may_wait_for_its_input_with_a_time_limit_or_exit_after_an_answer() {
    for handler in
        ["while read -r -t 600 line; do echo ok $line; done", "read -r line; echo ok $line"]
    {
        Home::new()
            .script(&format!("spadger run -k -j1 --handler h='{handler}' ::: a b c"))
            .assert(0, "a\nb\nc\n");
    }
}

#[test]
fn an_answer_to_a_call_that_was_never_read_is_not_taken() {
    Home::new()
        .script("spadger run -j1 --handler h='echo ok ready; sleep 600' ::: a")
        .assert(1, "")
        .assert_says("before it had read any call");
}

#[test]
fn loading_does_not_count_against_the_timeout() {
    Home::new()
        .script(
            "spadger run -k -j1 --timeout 1 --handler h='sleep 1.5
            while read -r line; do sleep $line; echo ok $line; done' ::: 0 600",
        )
        .assert(1, "0\n")
        .assert_says("task 2: timed out");
}

#[test]
fn a_handler_that_does_not_flush_gets_a_hint() {
    Home::new()
        .start_script("exec spadger run --handler h='sed s/^/ok\\ /' ::: a")
        .log_until("flush");
}

#[test]
fn a_crash_on_a_fleet_shows_the_end_of_its_standard_error() {
    let flags = "--slots 1 --handler h='read -r line; seq 1000 >&2; echo no $line >&2; exit 3'";
    let mut fleet = Daemons::with_flags(1, 1, "", flags);
    fleet
        .script("spadger run --handler h ::: luck")
        .assert(1, "")
        .assert_says("status 3 before it answered; its standard error ended with:\n992\n");
    fleet.workers[0].log_until("no luck");
}

#[test]
fn a_handler_that_cannot_start_ends_the_run() {
    Home::new()
        .script("yes | spadger run --handler h=no-such-program")
        .assert(255, "")
        .assert_says("status 127");
}

#[test]
fn a_surplus_answer_from_the_background_is_noticed_when_the_run_ends() {
    handle("[ $line = b ] && (sleep 0.3; echo ok late) & echo ok $line", "-j1 ::: a b")
        .assert(255, "a\nb\n")
        .assert_says(r#"in doubt, for "a" to "b""#);
}

#[test]
fn what_a_handler_prints_once_its_input_ends_is_no_surplus() {
    for handler in [
        "while read -r line; do echo ok $line; done; echo bye",
        "while :; do read -r line; echo ok $line; done",
    ] {
        Home::new()
            .script(&format!("spadger run -j1 --handler h='{handler}' ::: a"))
            .assert(0, "a\n");
    }
}

#[test]
fn a_handler_that_floods_an_unread_standard_error_does_not_silence_its_worker() {
    // Nothing reads the worker's standard error, and a second scheduler gives it something to log.
    let flags = "--slots 1 --handler h='yes >&2 & while read -r line; do echo ok $line; done'";
    let mut fleet = Daemons::with_flags(1, 1, "", flags);
    fleet.script("spadger run --handler h ::: a").assert(0, "a\n");
    fleet.schedulers.push(fleet.scheduler("127.0.0.1:0"));
    fleet.await_whole();
    fleet.script("spadger run --handler h ::: b").assert(0, "b\n");
}
