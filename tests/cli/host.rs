//! The limits and habits of the machine that tasks run on.

use crate::support::{Daemons, Ended, Home, Signal, wait_until};

fn script(script: &str) -> Ended {
    Home::new().script(script)
}

fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// A slow task of each kind, which prints its value.
const KINDS: [&str; 2] =
    ["'sleep 0.2; echo {}'", "--handler h='while read -r line; do sleep 0.2; echo ok $line; done'"];

#[track_caller]
fn assert_one_warning(ended: &Ended, cause: &str) {
    assert!(ended.stderr.lines().count() == 1 && ended.stderr.contains(cause), "{}", ended.stderr);
}

#[test]
fn a_worker_that_starts_two_thousand_commands_runs_each_once() {
    let fleet = Daemons::with_flags(1, 1, "", "--allow-commands --slots 2000");
    fleet
        .script("seq 2000 | spadger run -k -q sh -c 'echo $0; exec sleep 1'")
        .assert(0, &numbers(2000));
}

#[test]
fn a_shortage_of_descriptors_slows_a_run_and_fails_no_task() {
    for kind in KINDS {
        let ended = script(&format!("ulimit -n 100; seq 60 | spadger run -k -j60 {kind}"));
        assert_one_warning(ended.assert(0, &numbers(60)), "ulimit -n");
    }
}

#[test]
fn waiting_for_descriptors_does_not_count_against_a_timeout() {
    // One runs at a time, so the last waits for longer than its timeout.
    script("ulimit -n 40; seq 6 | spadger run -k -j6 --timeout 1.5 'sleep 0.4; echo {}'")
        .assert(0, &numbers(6));
}

#[test]
fn a_shortage_of_processes_slows_a_run_and_fails_no_task() {
    // The limit does not bind root, and another user may have no way to the binary by its path.
    let limited = r#"
        exec 9< "$(command -v spadger)"
        user=$UID as=
        [ $UID = 0 ] && user=$((100000 + $$)) as="setpriv --reuid $user --regid $user --clear-groups"
        used=$(grep -ls "^Uid:.$user\b" /proc/[0-9]*/task/*/status | wc -l)
        cd /; seq 60 | $as prlimit --nproc=$((used + 100)) /proc/self/fd/9"#;
    for kind in KINDS {
        let ended = script(&format!("{limited} run -k -j60 {kind}"));
        assert_one_warning(ended.assert(0, &numbers(60)), "ulimit -u");
    }
}

#[test]
fn commands_have_the_users_own_limit_on_open_files() {
    script("ulimit -Sn 300; spadger run 'ulimit -Sn; : {}' ::: a").assert(0, "300\n");

    let home = Home::new();
    let mut up = home.start_script(
        "ulimit -Sn 300; exec spadger up --allow-commands --schedulers 1 --workers 1 --listen 127.0.0.1:0",
    );
    let said = up.lines_until("127.0.0.1:").pop().unwrap();
    let address = said.split_whitespace().find(|word| word.starts_with("127.0.0.1:")).unwrap();
    home.script(&format!("spadger run --connect {address} 'ulimit -Sn; : {{}}' ::: a"))
        .assert(0, "300\n");
}

#[test]
fn pwd_names_the_working_folder() {
    script(r#"spadger run --workdir a/ printenv ::: PWD | sed "s|^$PWD||""#).assert(0, "/a\n");
    script(r#"spadger run --workdir a/../b printenv ::: PWD | sed "s|^$(pwd -P)||""#)
        .assert(0, "/b\n");
}

#[test]
fn exit_statuses_arrive_though_the_parent_ignores_sigchld() {
    script("env --ignore-signal=CHLD spadger run -k echo ::: a b").assert(0, "a\nb\n");
}

#[test]
fn a_command_starts_with_no_signal_blocked_and_sigpipe_fatal() {
    script("spadger run grep SigBlk ::: /proc/self/status")
        .assert(0, "SigBlk:\t0000000000000000\n");
    script("spadger run 'yes {} | head -1; echo $PIPESTATUS' ::: y").assert(0, "y\n141\n");
}

#[test]
fn what_still_holds_a_commands_output_gets_to_finish() {
    let ended =
        script("spadger run 'seq {} | tee >(sleep 0.5; wc -l > n) >/dev/null' ::: 5; cat n");
    assert_eq!(ended.assert(0, "5\n").stderr, "");
}

#[test]
fn a_program_that_cannot_be_loaded_is_told_the_real_cause() {
    for (first_line, cause) in [
        (r"#!/bin/sh\r", "carriage return"),
        ("#! /no/such/shell -e", "interpreter /no/such/shell was not found"),
    ] {
        script(&format!(
            r"mkdir bin; printf '{first_line}\necho a\n' > bin/s; chmod +x bin/s
            PATH=$PATH:$PWD/bin spadger run s ::: a"
        ))
        .assert(1, "")
        .assert_says(cause);
    }
    let value_of =
        |bytes| format!("head -c $((32 * $(getconf PAGESIZE) - {bytes})) /dev/zero | tr '\\0' a");
    script(&format!("{} | spadger run /bin/true", value_of(1))).assert(0, "");
    script(&format!("{} | spadger run /bin/true", value_of(0)))
        .assert(1, "")
        .assert_says("bytes, and the system allows");
}

#[test]
fn daemons_live_through_the_warning_signals_of_batch_systems() {
    let mut fleet = Daemons::with_flags(1, 1, "", "--allow-commands");
    for daemon in [&fleet.schedulers[0].0, &fleet.workers[0]] {
        daemon.signal(Signal::USR1);
        daemon.signal(Signal::USR2);
    }
    // Commands do not inherit that.
    fleet.script("spadger run 'kill -{} $$' ::: USR1").assert(1, "").assert_says("signal 10");
    assert!(fleet.schedulers[0].0.is_running() && fleet.workers[0].is_running());
}

#[test]
fn a_command_that_waits_for_descriptors_can_be_cancelled() {
    let home = Home::new();
    let mut run = home.start_script(
        "ulimit -n 40; exec spadger run -j3 'echo {} >> started; sleep 600' ::: a b c",
    );
    run.log_until("ulimit -n");
    wait_until("one has started", || (!home.read("started").is_empty()).then_some(()));
    run.signal(Signal::INT);
    assert_eq!(run.end().status, Some(130));
    assert_eq!(home.read("started").lines().count(), 1);
}

/// The spool's disk refuses a file of over 20 MiB.
const SMALL_DISK: &str = "trap '' XFSZ; ulimit -f 20480";

/// Waits until `started` has stopped growing, and returns how many lines it has.
fn starts_once_stalled(home: &Home) -> usize {
    let (mut last, mut unchanged) = (0, 0);
    wait_until("no more tasks start", || {
        let starts = home.read("started").lines().count();
        unchanged = if starts == last { unchanged + 1 } else { 0 };
        last = starts;
        (starts > 30 && unchanged > 25).then_some(starts)
    })
}

#[test]
fn a_run_waits_for_a_reader_that_pauses() {
    let home = Home::new();
    let run = home.start_script(&format!(
        "{SMALL_DISK}; mkfifo go; set -o pipefail
        seq 150 | spadger run -j4 'echo {{}} >> started; head -c 1M /dev/zero' | (cat go; wc -c)"
    ));
    let starts = starts_once_stalled(&home);
    std::fs::write(home.path("go"), "").unwrap();
    run.end().assert(0, &format!("{}\n", 150 << 20));
    assert!(starts < 120, "{starts}");
}

#[test]
fn waiting_for_the_reader_does_not_count_against_a_timeout() {
    script(&format!(
        "{SMALL_DISK}; set -o pipefail
        seq 40 | spadger run -j2 --timeout 1.5 'head -c 2M /dev/zero; : {{}}' | (sleep 3; wc -c)"
    ))
    .assert(0, &format!("{}\n", 80 << 20));
}

#[test]
fn keeping_the_order_runs_only_as_far_ahead_as_there_is_room() {
    // A folder that is not there has no space.
    let home = Home::new();
    let run = home.start_script(
        "mkfifo go; set -o pipefail; seq 100 | TMPDIR=/no/such/folder spadger run -k -j4 \
        'echo {} >> started; [ {} != 1 ] || cat go; head -c 1M /dev/zero' | wc -c",
    );
    let starts = starts_once_stalled(&home);
    std::fs::write(home.path("go"), "").unwrap();
    run.end().assert(0, &format!("{}\n", 100 << 20));
    assert!(starts < 80, "{starts}");
}

#[test]
fn an_interrupt_cancels_at_once_though_the_reader_has_paused() {
    let home = Home::new();
    // The first output is more than the pipe holds.
    let mut run = home.start_script(
        r#"exec spadger run -j2 ::: 'head -c 1M /dev/zero | tr "\0" "\n"' \
        'echo $$ > pid; exec sleep 600'"#,
    );
    run.lines_until("");
    let pid: u32 = wait_until("the second task runs", || home.read("pid").trim().parse().ok());
    run.signal(Signal::INT);
    wait_until("it is stopped", || std::fs::metadata(format!("/proc/{pid}")).err());
    // The run is still waiting for its reader, and so gives all of the first output.
    assert_eq!(run.end().stdout.len(), (1 << 20) - 1);
}

#[test]
fn ctrl_z_suspends_a_local_runs_commands_and_is_not_counted() {
    // With job control the run has a process group of its own, as it would at a terminal. Its
    // timeout is shorter than the pause.
    script(
        r#"mkfifo go; set -m
        spadger run --timeout 1.5 'echo $$ > pid; exec cat go; : {}' ::: a & run=$!
        set +m
        is_stopped() { grep -qs '^State:.T' /proc/$1/status; }
        until [ -s pid ]; do sleep 0.01; done
        kill -TSTP $run
        until is_stopped $run && is_stopped $(<pid); do sleep 0.01; ((SECONDS < 30)) || exit 9; done
        sleep 2
        kill -CONT $run
        sleep 0.1
        timeout 30 sh -c 'echo resumed > go'
        wait -f $run"#,
    )
    .assert(0, "resumed\n");
}
