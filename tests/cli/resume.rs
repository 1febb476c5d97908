//! Resuming runs exactly what is not done.

use crate::support::{Daemons, Home, Signal, wait_until};

const NOTES: &str = "'echo {} >> ran; echo {}'";

#[test]
fn only_new_commands_run_however_the_input_has_changed() {
    for flags in [
        "--joblog log",
        "--results out",
        "--results 'out/{#}/'",
        "--results 'out/{#}.txt' --joblog log",
    ] {
        let home = Home::new();
        for (values, ran) in [("a b c", "a b c"), ("a x b c", "x"), ("c b a y", "y"), ("b a", "")] {
            let run = format!("spadger run -j1 --resume {flags} {NOTES} ::: {values}");
            let planned = home.script(&run.replace("-j1", "--dry-run")).stdout.lines().count();
            assert_eq!(planned, ran.split_whitespace().count(), "{flags} on {values}");
            home.script(&format!(": > ran; {run} > /dev/null && {run} && xargs < ran"))
                .assert(0, &format!("{ran}\n"));
            for (number, value) in (1..).zip(values.split(' ')).filter(|_| flags.contains("{#}")) {
                let result = home.read(&format!("out/{number}/stdout"))
                    + &home.read(&format!("out/{number}.txt"));
                assert_eq!(result, format!("{value}\n"), "{flags} on {values}");
            }
        }
    }
}

#[test]
fn a_result_whose_input_is_gone_is_moved_aside() {
    let run = "spadger run --resume --results 'out/{/}' echo :::";
    Home::new()
        .script(&format!("{run} x/d; {run} y/d; cat out/d out/d.~1~"))
        .assert(0, "y/d\nx/d\n");
}

#[test]
fn equal_commands_are_told_apart_by_their_numbers_and_slots_do_not_count() {
    let run = "spadger run -j1 -N0 --resume --joblog log 'echo $SPADGER_TASK' ::: a a a a";
    Home::new().script(&format!("{run} > /dev/null; sed -i 3d log; {run}; {run}")).assert(0, "2\n");
    let run = "spadger run -j3 --resume --joblog log ': {%}; echo {}' :::";
    Home::new().script(&format!("{run} a b c > /dev/null; {run} x c a b")).assert(0, "x\n");
}

#[test]
fn earlier_failures_are_counted_and_tasks_that_never_started_are_run() {
    for flags in ["--joblog log", "--results out"] {
        let home = Home::new();
        let run =
            format!("spadger run -j1 {flags} --transfer 'test -s {{}} && echo {{}} >> '$PWD/ran");
        home.script(&format!("touch a b; {run} ::: a b c")).assert(3, "");
        home.script(&format!("echo 1 | tee a b > c; {run} ::: a b c").replace("-j1", "--resume"))
            .assert(2, "")
            .assert_says(
                "2 tasks had failed or been lost before: to run them again, give --resume-failed",
            );
        home.script(&format!("{run} ::: x a b c").replace("-j1", "-j1 --resume-failed"))
            .assert(1, "");
        assert_eq!(home.read("ran"), "c\na\nb\n");
    }
}

#[test]
fn a_failure_that_has_been_mended_under_another_number_is_not_retried() {
    let run = "spadger run -j1 --joblog log --resume-failed 'echo {}; [ -e fixed -o {} = x ]' :::";
    let lines =
        format!("{run} a b; touch fixed; {run} x a; spadger run --retry-failed --joblog log");
    Home::new().script(&lines).assert(0, "a\nb\nx\na\nb\n");
}

#[test]
fn a_retry_needs_the_flags_that_the_log_lacks() {
    for flags in
        ["--return out", "--basefile base", "--workdir sub", "--env A=secret", "--need mem=1GB"]
    {
        let home = Home::new();
        let run =
            format!(r#"spadger run --joblog log {flags} "test -e $PWD/fixed && touch out" ::: ''"#);
        home.script(&format!("touch base; {}", run.replace(" out\"", " out; : {}; test -e out\"")))
            .assert(1, "");
        home.script("touch fixed; spadger run --retry-failed --joblog log")
            .assert_refused(255, &[flags.split('=').next().unwrap(), "--resume-failed"]);
        home.script(&format!("spadger run --retry-failed --joblog log {flags}")).assert(0, "");
        assert!(!home.read(".log.notes").contains("secret"));
    }
}

#[test]
fn a_block_that_has_changed_is_not_taken_for_done() {
    let run = "spadger run -k --pipe -N1 --resume";
    let home = Home::new();
    home.script(&format!("seq 3 | {run} --joblog log cat")).assert(0, "1\n2\n3\n");
    home.script(&format!("seq 4 | {run} --joblog log cat")).assert(0, "4\n");
    home.script(&format!("seq 2 6 | {run} --joblog log cat"))
        .assert_refused(255, &["task 1 now has another block"]);
    home.script(&format!(
        "seq 2 | {run} --results r cat; seq 2 3 | {run} --results r cat; cat r/?/stdout"
    ))
    .assert(0, "2\n3\n");
}

#[test]
fn results_that_newer_gnu_parallel_has_named_count() {
    let lines = "for it in 1:a+zb 2:c++ 3:+m; do mkdir -p r/1/${it#*:}; printf ${it%:*} > r/1/${it#*:}/seq; done
        spadger run --dry-run --resume --results r echo ::: a/b c+ '' d";
    Home::new().script(lines).assert(0, "echo d\n");
}

/// The first copy holds a lock for as long as it lives, and ignores SIGTERM.
const EXCLUSIVE: &str = r#""exec 9> $PWD/lock; flock -n 9 || exit 1; [ -e $PWD/began ] && exit; trap '' TERM; touch $PWD/began; sleep 600; : {}" ::: a"#;

#[test]
fn a_killed_runs_commands_are_stopped_before_their_copies_start() {
    for (flags, signal, is_local) in [
        ("--joblog log", Signal::KILL, false),
        ("--results out", Signal::KILL, false),
        ("--joblog log", Signal::KILL, true),
        ("--joblog log", Signal::HUP, false),
    ] {
        let fleet = Daemons::with_flags(2, 1, "", "--allow-commands --slots 2");
        let place = if is_local { "unset SPADGER_CONNECT;" } else { "" };
        let run = format!("{place} exec spadger run --name first --resume {flags} {EXCLUSIVE}");
        let first = fleet.start_script(&run);
        wait_until("it has begun", || fleet.home.path("began").exists().then_some(()));
        first.signal(signal);
        first.end();
        if signal == Signal::KILL && !is_local {
            fleet.await_job("first", |job| job["running"] == 1);
        }
        fleet.script(&run).assert(0, "");
        fleet.script("find . -name '*.running'").assert(0, "");
    }
}

#[test]
fn a_run_that_is_still_going_is_not_resumed() {
    let home = Home::new();
    let run = format!("exec spadger run --resume --results out {EXCLUSIVE}");
    let _first = home.start_script(&run);
    wait_until("it has begun", || home.path("began").exists().then_some(()));
    home.script(&run).assert_refused(255, &["still going"]);
}
