//! `spadger run` on a fleet of daemons.

use crate::run::{FAMILY, await_families, await_no_families};
use crate::support::{Daemons, Signal, wait_until};

fn fleet(schedulers: usize, workers: usize) -> Daemons {
    // Spawning thousands of processes beside other tests can starve a worker for a while.
    Daemons::with_flags(schedulers, workers, "--worker-timeout 5s", "--slots 2 --allow-commands")
}

#[test]
fn only_workers_that_offer_a_task_are_given_it() {
    let mut fleet = Daemons::start(2, 2, 2, "");
    for (line, cause) in
        [("echo", "no worker allows commands"), ("--handler h", "no worker has the handler `h`")]
    {
        let ended = fleet.script(&format!("spadger run --wait-for-worker 500ms {line} ::: a b"));
        ended.assert(255, "").assert_says(&format!("{cause}; waiting up to 500ms"));
        ended.assert_says(&format!("error: {cause}"));
    }

    let waiting = fleet.start_script(
        "seq 200 | spadger run --wait-for-worker 1m --joblog log true; cut -f2 log | uniq",
    );
    for flags in
        ["--name a --allow-commands", "--name b --handler h='while read l; do echo ok $l$l; done'"]
    {
        fleet.workers.push(fleet.worker_with(flags));
    }
    waiting.end().assert(0, "Host\na\n");
    fleet.await_whole();
    fleet.script("spadger run -k --handler h ::: x y").assert(0, "xx\nyy\n");
    fleet
        .script("spadger run -k --wait-for-worker 0 --require name={} echo ::: a b")
        .assert(1, "a\n")
        .assert_says("task 2: no worker allows commands and has name=b");
}

#[test]
fn a_fleet_without_workers_says_so() {
    let ended = fleet(1, 0).script("spadger run --wait-for-worker 0 echo ::: a");
    ended.assert_refused(255, &["no worker allows commands"]);
}

#[test]
fn large_and_binary_outputs_come_back_whole() {
    let script = r#"head -c 300000 /dev/urandom > noise
        task='head -c 1M /dev/zero | tr "\0" x; echo {}; cat noise; cat noise >&2; echo {} >&2'
        # A scheduler that other tests starve would be suspected, with a warning.
        seq 64 | spadger run -k --failover-timeout 2s "$task" > out 2> err
        for n in $(seq 64); do bash -c "${task//\{\}/$n}"; done > out.expected 2> err.expected
        cmp out out.expected && cmp err err.expected"#;
    fleet(2, 2).script(script).assert(0, "");
}

#[test]
fn killing_a_scheduler_runs_each_of_ten_thousand_commands_exactly_once() {
    let mut fleet = fleet(2, 2);
    let run = fleet.start_script(
        "seq 10000 | spadger run 'echo {} >> lines' && sort -n lines | cmp - <(seq 10000)",
    );
    wait_until("some have run", || (fleet.home.read("lines").lines().count() > 1000).then_some(()));
    drop(fleet.schedulers.remove(0));
    assert!(fleet.home.read("lines").lines().count() < 10_000);
    run.end().assert(0, "");
}

#[test]
fn output_that_is_streaming_survives_the_death_of_its_scheduler() {
    let mut fleet = fleet(3, 1);
    let task =
        "seq 1000000; touch half; until [ -e go ]; do seq 20000; done | wc -c >&2; seq 1000000";
    let run = fleet
        .start_script(&format!("spadger run ::: '{task}' | cmp - <(seq 1000000; seq 1000000)"));
    wait_until("half is out", || fleet.home.path("half").exists().then_some(()));
    // Whichever scheduler had the task, only one that came later is left.
    fleet.schedulers.push(fleet.scheduler("127.0.0.1:0"));
    fleet.await_whole();
    fleet.schedulers.drain(..3);
    std::fs::write(fleet.home.path("go"), "").unwrap();
    run.end().assert(0, "");
}

#[test]
fn a_dead_workers_command_is_lost_and_its_grandchildren_end() {
    let fleet = Daemons::with_flags(1, 1, "--lost-after 2s", "--allow-commands");
    let run = fleet.start_script(&format!("spadger run {FAMILY} ::: a"));
    await_families(&fleet.home, 1);
    fleet.workers[0].signal(Signal::KILL);
    await_no_families(&fleet.home);
    run.end().assert(1, "").assert_says("lost with its worker");
    assert_eq!(fleet.home.read("pids").lines().count(), 1);
}

#[test]
fn a_client_that_returns_after_the_grace_period_is_told_that_it_was_away() {
    let fleet = Daemons::with_flags(1, 1, "", "--allow-commands --grace 100ms");
    let run = fleet.start_script(&format!("exec spadger run {FAMILY} ::: a"));
    await_families(&fleet.home, 1);
    run.signal(Signal::STOP);
    await_no_families(&fleet.home);
    run.signal(Signal::CONT);
    run.end().assert(1, "").assert_says("while its client was away");
    assert_eq!(fleet.home.read("pids").lines().count(), 1);
}

#[test]
fn an_interrupt_ends_the_commands_on_other_hosts() {
    let fleet = fleet(2, 2);
    let run = fleet.start_script(&format!("exec spadger run {FAMILY} ::: a b c"));
    await_families(&fleet.home, 3);
    run.signal(Signal::INT);
    run.end().assert(130, "");
    await_no_families(&fleet.home);
}

#[test]
fn up_passes_on_what_its_workers_run() {
    let home = crate::support::Home::new();
    let mut up = home.start_script("exec spadger up --workers 1 --listen 127.0.0.1:0 --allow-commands --handler h='while read l; do echo ok $l; done'");
    let line = up.lines_until("spadger run").pop().unwrap();
    assert_eq!(home.script(&format!("{line} | sort")).stdout, "a\nb\nc\n");
    home.script(&line.replace("echo ::: a b c", "--handler h ::: x")).assert(0, "x\n");
}
