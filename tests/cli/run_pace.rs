//! When `spadger run` starts its tasks, what it shows meanwhile, and running failures again.

use crate::run::{assert_everywhere, script, small_fleet};
use crate::support::{Daemons, Home};

#[test]
fn no_two_running_tasks_share_a_slot_number() {
    let task = "'mkdir lock{%} && sleep 0.0$(({} % 3)) && rmdir lock{%} && echo {%}'";
    let numbered = format!("seq 30 | run -j3 --joblog log {task} > out && sort -u out");
    let resumed = format!("{numbered}; seq 31 | run -j3 --resume --joblog log {task}");
    assert_everywhere(&[(&resumed, "1\n2\n3\n1\n")]);
}

#[test]
fn a_delay_holds_the_next_task_back() {
    assert_everywhere(&[("run -j2 --delay 1h --halt now,done=1 echo ::: a b", "a\n")]);
    script("spadger run -k --delay 10ms echo ::: a b c").assert(0, "a\nb\nc\n");
}

#[test]
fn commands_run_at_the_niceness_that_is_asked_for() {
    assert_everywhere(&[(
        "run --nice 19 -N0 nice ::: a; run -N0 nice ::: a | cmp - <(nice)",
        "19\n",
    )]);
}

#[test]
fn a_share_of_jobs_is_of_the_fleets_slots() {
    let fleet = Daemons::with_flags(1, 1, "--worker-timeout 5s", "--slots 6 --allow-commands");
    for (jobs, most) in [("50%", "3\n"), ("-2", "4\n")] {
        fleet
            .script(&format!("seq 12 | spadger run -j {jobs} echo {{%}} | sort -n | tail -1"))
            .assert(0, most);
    }
}

#[test]
fn progress_is_written_without_a_terminal_when_it_is_asked_for() {
    for flag in ["--bar", "--eta", "--progress"] {
        script(&format!("spadger run {flag} exit ::: 0 1"))
            .assert(1, "")
            .assert_says("2/2 done (100%), 1 failed");
    }
}

#[test]
fn progress_says_that_the_fleet_is_full() {
    let fleet = small_fleet();
    let _others = fleet.start_script("exec spadger run sleep ::: 600 600 600 600");
    fleet.await_running(4);
    let mut waiting = fleet.start_script("exec spadger run --eta echo ::: a");
    let lines =
        waiting.log_until("0/1 done (0%), the fleet is full: sleep (fleet) has 4 of 4 slots");
    assert!(!lines.concat().contains("ETA"), "{lines:?}");
}

#[test]
fn tasks_that_no_worker_matches_share_one_wait_and_one_cause() {
    // Two at a time, each with a wait of its own, would take over half an hour.
    let line =
        "seq 4000 | spadger run -j2 --wait-for-worker 1s --require disk={} echo 2>&1 | tail -2";
    small_fleet().script(line).assert(
        0,
        "spadger: 4,000 of 4,000 tasks failed\n  4,000 × no worker has what it requires \
         (such as task 1: no worker allows commands and has disk=1)\n",
    );
}

#[test]
fn failed_commands_run_again_from_the_log_alone() {
    let first = r#"run -j1 --joblog log 'printf "[%s]" {}; [ {#} = 1 -o -e ok ] # {}' ::: a $'b\ntouch ran\n' "it's""#;
    let again = "run -j1 --retry-failed --joblog log";
    let line =
        format!("{first} > /dev/null; touch ok; {again} && {again} && cut -f1,7 log | xargs; ls");
    assert_everywhere(&[(
        &line,
        "[b\ntouch ran\n][it's]Seq Exitval 1 0 2 1 3 1 2 0 3 0\nlog\nok\n",
    )]);

    let home = Home::new();
    home.script("spadger run --joblog log 'echo $(({}))' ::: 'a[$(touch ran)]'").assert(1, "");
    home.script("spadger run --retry-failed --joblog log; ls")
        .assert(0, "log\n")
        .assert_says("not a number");
    home.script("truncate -s -3 log; spadger run --retry-failed --joblog log")
        .assert_refused(255, &["cut short"]);
}
