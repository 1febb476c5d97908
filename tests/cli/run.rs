//! `spadger run` on the fleet that it starts itself.

use crate::support::{Daemons, Home, Process, Signal, memory_of, wait_until};

/// A command whose grandchild writes its process id to `pids`, and lives on.
pub(crate) const FAMILY: &str =
    r#"'sh -c "trap \"\" TERM; echo \$\$ >> pids; exec sleep 600" & wait; : {}'"#;

pub(crate) fn await_families(home: &Home, count: usize) {
    wait_until("the grandchildren run", || {
        (home.read("pids").lines().count() == count).then_some(())
    });
}

pub(crate) fn await_no_families(home: &Home) {
    let is_alive = |pid: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    assert!(!home.read("pids").is_empty());
    wait_until("the grandchildren have ended", || {
        (!home.read("pids").lines().any(is_alive)).then_some(())
    });
}

pub(crate) fn script(script: &str) -> crate::support::Ended {
    Home::new().script(script)
}

/// A fleet of four slots, whose workers share their folder with its scripts.
pub(crate) fn small_fleet() -> Daemons {
    Daemons::with_flags(1, 2, "--worker-timeout 5s", "--slots 2 --allow-commands")
}

/// Asserts that each script succeeds with its output, locally and on a fleet. There, `run` is
/// `spadger run`, and it starts in an empty folder.
#[track_caller]
pub(crate) fn assert_everywhere(cases: &[(&str, &str)]) {
    let fleet = small_fleet();
    for (script, stdout) in cases {
        for place in ["SPADGER_CONNECT= spadger run", "spadger run --workdir ."] {
            let ended =
                fleet.script(&format!("cd $(mktemp -dp .); run() {{ {place} \"$@\"; }}\n{script}"));
            let result = (ended.status, &*ended.stdout);
            assert_eq!(result, (Some(0), *stdout), "{place}: {script}\n{}", ended.stderr);
        }
    }
}

#[test]
fn every_value_arrives_as_one_exact_argument() {
    let values = r#"printf '%s\0' "it's" '"a  b"' '$(exit 3)' -n $'x\ny' $'\xff\xfe' '' '*' > in"#;
    for template in [
        "env printf \"'%s\\0'\"",
        "'printf %s\\\\0 {} | cat'",
        "-q sh -c 'printf %s\\\\0 \"$1\"' sh",
    ] {
        script(&format!("{values}; spadger run -0 -k {template} < in | cmp - in")).assert(0, "");
    }
}

#[test]
fn sources_combine_with_the_last_varying_fastest() {
    script("printf 'a\\nb' > f; echo z | spadger run -k -a f echo {#} {3}{2}{1} ::: 1 2 :::: -")
        .assert(0, "1 z1a\n2 z2a\n3 z1b\n4 z2b\n");
    script("spadger run echo ::: a b :::").assert(0, "");
    script("printf 'echo a\\n\\necho b | tr b c\\n' | spadger run -k").assert(0, "a\nc\n");
}

#[test]
fn lines_are_read_as_editors_save_them() {
    for saved in [
        r"\xef\xbb\xbfa b\r\n\r\n\xc3\xa9\r\n",
        r"\xff\xfea\0 \0b\0\r\0\n\0\n\0\xe9\0",
        r"a b\n\n\xc3\xa9",
    ] {
        script(&format!("printf '{saved}' | spadger run -k echo [{{}}]"))
            .assert(0, "[a b]\n[]\n[é]\n");
    }
}

#[test]
fn a_task_starts_while_the_input_is_still_open() {
    script("mkfifo done; (echo a; cat done) | spadger run 'echo {}; : > done'").assert(0, "a\n");
}

#[test]
fn the_exit_status_counts_the_failed_tasks() {
    script("spadger run exit ::: 1 0 2 0 1").assert(3, "").assert_says("3 of 5 tasks failed\n  ");
    script("seq 102 | spadger run false").assert(101, "");
    script("spadger run no-such-program ::: a")
        .assert(1, "")
        .assert_says("no-such-program: command not found");
    script("touch f; spadger run ./f ::: a").assert(1, "").assert_says("Permission denied");
}

#[test]
fn a_script_without_an_interpreter_line_runs() {
    script("echo 'echo \"[$1]\"' > s; chmod +x s; spadger run ./s ::: 'a b'").assert(0, "[a b]\n");
}

#[test]
fn a_halt_starts_nothing_more() {
    script("spadger run -j1 --halt now,fail=1 'echo {}; exit {}' ::: 0 7 0").assert(7, "0\n7\n");
    script("spadger run -j1 --halt soon,fail=50% 'echo {}; exit {}' ::: 1 2 3 4")
        .assert(50, "1\n2\n");
    script("spadger run -j1 --halt now,success=1 'echo {}; exit {}' ::: 1 0 2").assert(0, "1\n0\n");
    script("spadger run -j2 --halt now,fail=1 'sleep {}; exit 4' ::: 600 0 0").assert(4, "");
}

#[test]
fn a_task_knows_its_number_and_attempt_and_only_the_last_is_printed() {
    script("spadger run -k --retries 3 'echo $SPADGER_TASK $SPADGER_ATTEMPT; [ $SPADGER_ATTEMPT = {} ]' ::: 2 9")
        .assert(1, "1 2\n2 3\n");
}

#[test]
fn tags_folders_and_variables_are_applied() {
    script(
        "f() { echo $1$A$B; pwd | grep -o 'w/x$'; echo e >&2; }; export -f f; export A=1
        spadger run --tag --workdir 'w/{}' --env A,f --env B=2 f ::: x 2>&1",
    )
    .assert(0, "x\tx12\nx\tw/x\nx\te\n");
    script("spadger run --dry-run touch {.}.o ::: 'a b.c'; ls").assert(0, "touch 'a b'.o\n");
}

#[test]
fn text_from_a_task_that_times_out_arrives_and_its_slot_is_free() {
    let ended = script("seq 20 | spadger run -j1 -k --timeout 0.25 'echo {}; sleep 600'");
    ended
        .assert(20, &(1..=20).map(|n| format!("{n}\n")).collect::<String>())
        .assert_says("20 × timed out");
}

#[test]
fn grandchildren_end_at_a_timeout_an_interrupt_or_a_kill() {
    let home = Home::new();
    home.script(&format!("spadger run --timeout 1 {FAMILY} ::: a")).assert(1, "");
    await_no_families(&home);

    for (signal, status) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let home = Home::new();
        let run: Process = home.start_script(&format!("exec spadger run -j2 {FAMILY} ::: a b c"));
        await_families(&home, 2);
        run.signal(signal);
        assert_eq!(run.end().status, status);
        await_no_families(&home);
    }
}

#[test]
fn a_large_output_needs_little_memory_and_a_full_disk_is_a_clear_failure() {
    let home = Home::new();
    let mut run =
        home.start_script("mkfifo out; exec spadger run head -c 300M ::: /dev/zero > out");
    wait_until("the pipe is there", || home.path("out").exists().then_some(()));
    let mut out = std::fs::File::open(home.path("out")).unwrap();
    std::io::Read::read_exact(&mut out, &mut [0]).unwrap();
    let (_, peak) = memory_of(run.id()).unwrap();
    assert_eq!(std::io::copy(&mut out, &mut std::io::sink()).unwrap(), (300 << 20) - 1);
    assert!(peak < 150.0, "{peak} MB");
    wait_until("it has ended", || (!run.is_running()).then_some(()));

    script("trap '' XFSZ; ulimit -f 1024; spadger run -k ::: 'cat /dev/zero' 'echo next'")
        .assert(1, "next\n")
        .assert_says("cannot keep its output in");
    script("spadger run echo ::: a > /dev/full")
        .assert_refused(255, &["cannot write the output", "No space"]);
}

#[test]
fn a_reader_that_leaves_stops_the_run_quietly() {
    let ended = script("yes | spadger run echo | head -1; echo ${PIPESTATUS[1]}");
    assert_eq!(ended.assert(0, "y\n141\n").stderr, "");
}

#[test]
fn results_are_json_lines() {
    let ended = script(
        r"spadger run -k --json - ::: 'echo é; echo e >&2; exit 3' 'printf \\377' 'kill -9 $$'",
    );
    let lines: Vec<serde_json::Value> =
        ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let fields =
        |line: usize, names: [&str; 4]| names.map(|name| lines[line][name].to_string()).join(" ");
    assert_eq!(fields(0, ["seq", "exit_code", "stdout", "stderr"]), r#"1 3 "é\n" "e\n""#);
    assert_eq!(
        fields(1, ["status", "attempts", "stdout", "stdout_base64"]),
        r#""succeeded" 1 null "/w==""#
    );
    assert_eq!(
        fields(2, ["status", "exit_code", "signal", "args"]),
        r#""failed" null 9 ["kill -9 $$"]"#
    );
}

#[test]
fn bad_usage_and_input_are_named_and_exit_255() {
    for (line, causes) in [
        (
            "spadger run --sqlmaster x echo ::: a",
            &["--sqlmaster is not supported", "--connect"][..],
        ),
        ("spadger run -kJ x echo ::: a", &["-J is not supported", "an alias"]),
        ("spadger run --round-robin cat", &["--round-robin is not supported", "--pipepart"]),
        ("spadger run --memfree=1G echo", &["--memfree is not supported", "--need mem="]),
        ("spadger run --joblgo x echo", &["--joblgo is not supported", "--joblog?"]),
        ("spadger run --frobnicate echo", &["--frobnicate is not supported", "--help"]),
        ("spadger run --delay 1auto echo", &["--delay", "not supported"]),
        ("spadger run -i echo {} ::: a", &["`echo`", "-I {}"]),
        ("spadger run --block 1M cat", &["--pipe"]),
        ("spadger run --pipe -0 cat", &["--null"]),
        ("spadger run --pipe cat ::: a", &["--pipe", "no other values"]),
        ("spadger run --pipe", &["need a command"]),
        ("spadger run --pipe --block -1 cat", &["--pipepart"]),
        ("echo a | spadger run --pipepart cat", &["--pipepart needs a file"]),
        ("spadger run -u --tag echo ::: a", &["--line-buffer"]),
        ("spadger run --lb --json - echo ::: a", &["--json FILE"]),
        ("spadger run --colsep '|' echo ::: a", &["--colsep", r"'\|'"]),
        ("spadger run --colsep '(' echo ::: a", &["--colsep", "unclosed group"]),
        ("spadger run --header 2 echo ::: a", &["--header :"]),
        ("spadger run -s 8 echo ::: abc", &["9 characters", "-s allows 8"]),
        ("spadger run -X --results r echo ::: a", &["{#}"]),
        ("spadger run --shuf -n2 --resume --joblog log echo ::: a", &["--shuf"]),
        ("spadger run --retry-failed --joblog log", &["no job log"]),
        ("spadger run --tmpdir missing echo ::: a", &["--tmpdir missing"]),
        ("spadger run --connect '' echo ::: a", &["--connect", "host:port"]),
        ("spadger run --timeout 200% echo ::: a", &["--timeout", "not supported"]),
        ("spadger run --halt later echo ::: a", &["--halt", "now,fail=1"]),
        ("spadger run --resume echo ::: a", &["--joblog"]),
        ("spadger run -a missing echo", &["missing", "No such file"]),
        ("spadger run -a . echo", &["directory"]),
        ("printf 'a\\0b\\0' | spadger run echo", &["line 1", "-0"]),
        ("yes | tr -d '\\n' | spadger run echo", &["line 1", "1 MiB"]),
        ("echo a > f; spadger run --joblog f echo < f", &["both an input and an output"]),
        ("spadger run --handler score ::: a", &["score=COMMAND"]),
        ("spadger run --require gpu=yes echo ::: a", &["no worker", "gpu=yes"]),
        (
            "spadger keygen k 2>&-; spadger run --key k --connect 127.0.0.1:1 echo ::: a",
            &["127.0.0.1:1"],
        ),
    ] {
        let ended = script(line);
        let error = ended.assert(255, "").stderr.lines().last().unwrap_or_default();
        assert!(causes.iter().all(|cause| error.contains(cause)), "{line}: {}", ended.stderr);
    }
}
