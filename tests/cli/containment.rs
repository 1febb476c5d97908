//! A task is all of its descendants.

use crate::run::{await_families, await_no_families, small_fleet};
use crate::support::{Home, Signal, wait_until};

/// Commands that each start `./stay` in a way that takes it out of their process group.
const ESCAPES: &str = "::: 'timeout 600 ./stay; echo done' 'setsid ./stay & wait' \
    '(setsid env -i ./stay >&- 2>&- &); sleep 600' 'set -m; ./stay & wait'";

/// Writes `./stay`, which adds its process id to `pids`, and ignores SIGTERM.
fn write_stay(home: &Home) {
    let text = r#"#!/bin/sh\ntrap "" TERM; echo $$ >> pids; exec /bin/sleep 600\n"#;
    home.script(&format!("printf '{text}' > stay; chmod +x stay")).assert(0, "");
}

fn await_file(home: &Home, name: &str, text: &str) {
    wait_until(&format!("{name} is written"), || (home.read(name) == text).then_some(()));
}

#[test]
fn a_timeout_ends_descendants_that_have_left_the_group() {
    let home = Home::new();
    write_stay(&home);
    home.script(&format!("spadger run -j4 --timeout 2 {ESCAPES}")).assert(4, "");
    await_families(&home, 4);
    await_no_families(&home);
}

#[test]
fn an_interrupt_or_a_kill_ends_descendants_that_have_left_the_group() {
    for signal in [Signal::INT, Signal::KILL] {
        let home = Home::new();
        write_stay(&home);
        let run = home.start_script(&format!("exec spadger run -j4 {ESCAPES}"));
        await_families(&home, 4);
        run.signal(signal);
        await_no_families(&home);
    }
}

#[test]
fn a_cancel_on_a_fleet_ends_descendants_that_have_left_the_group() {
    let fleet = small_fleet();
    write_stay(&fleet.home);
    let run = fleet.start_script(&format!("exec spadger run {ESCAPES}"));
    await_families(&fleet.home, 4);
    run.signal(Signal::TERM);
    await_no_families(&fleet.home);
}

#[test]
fn a_handlers_timeout_ends_descendants_that_have_left_the_group() {
    let home = Home::new();
    write_stay(&home);
    let handler = "while read -r line; do timeout 600 ./stay; echo ok; done";
    home.script(&format!("spadger run -j1 --timeout 1 --handler h='{handler}' ::: a"))
        .assert(1, "");
    await_no_families(&home);
}

#[test]
fn suspending_a_run_suspends_descendants_that_have_left_the_group() {
    let home = Home::new();
    write_stay(&home);
    // As at a terminal, it has a group of its own. The system stops no process of an orphaned group.
    let run =
        home.start_script(&format!("exec perl -e 'setpgrp; exec @ARGV' spadger run -j4 {ESCAPES}"));
    await_families(&home, 4);
    let stopped = || {
        let stat = |id| std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
        home.read("pids").lines().filter(|id| stat(id.to_string()).contains(") T ")).count()
    };
    run.signal(Signal::TSTP);
    wait_until("all are stopped", || (stopped() == 4).then_some(()));
    run.signal(Signal::CONT);
    wait_until("all run again", || (stopped() == 0).then_some(()));
}

#[test]
fn a_memory_limit_counts_descendants_that_have_left_the_group() {
    let hog = "head -c 300000000 /dev/zero | tail -c 300000000 | sleep 600";
    for command in [
        format!("timeout 600 sh -c '{hog}'; echo done"),
        format!("(setsid sh -c '{hog}' &); sleep 600"),
    ] {
        Home::new()
            .script(&format!("spadger run --resource mem=1GB --need mem=100MB ::: \"{command}\""))
            .assert(1, "")
            .assert_says("out of memory: it asked for 100MB");
    }
}

#[test]
fn memory_that_a_child_only_borrows_or_shares_counts_once() {
    // A shell forks for a subshell. Dash starts a simple command with `vfork`.
    let command = r#"big=$(head -c 60000000 /dev/zero | tr "\0" x); i=0
        while [ $((i += 1)) -le 100 ]; do (sleep 0.01); /bin/true; done; echo ${#big}"#;
    let home = Home::new();
    std::fs::write(home.path("big.sh"), command).unwrap();
    home.script("spadger run --json r.json sh ::: big.sh").assert(0, "60000000\n");
    let result: serde_json::Value = serde_json::from_str(&home.read("r.json")).unwrap();
    let limit = result["peak_memory_bytes"].as_u64().unwrap() / 1000 * 5 / 4;
    home.script(&format!("spadger run --resource mem=2GB --need mem={limit}kB sh ::: big.sh"))
        .assert(0, "60000000\n");
}

#[test]
fn work_left_in_the_background_runs_on() {
    let fleet = small_fleet();
    for (place, flags) in [("here", "SPADGER_CONNECT="), ("fleet", "")] {
        let work = format!("until [ -e {place} ]; do sleep 0.02; done; echo done > {place}{{}}");
        let plain = format!("'({work}) >/dev/null 2>&1 &' ::: 1");
        let nohup = format!("'nohup sh -c \"{work}\" >/dev/null 2>&1 &' ::: 2");
        let ended = fleet.script(&format!(
            "{flags} spadger run {plain} && {flags} spadger run {nohup} && touch {place}"
        ));
        assert_eq!(ended.assert(0, "").stderr, "");
        await_file(&fleet.home, &format!("{place}1"), "done\n");
        await_file(&fleet.home, &format!("{place}2"), "done\n");
    }
}

#[test]
fn background_output_arrives_for_a_while_and_is_then_saved() {
    let home = Home::new();
    home.script("spadger run '(sleep 0.2; echo late) & echo {}' ::: a").assert(0, "a\nlate\n");

    let command = "'(until [ -e go ]; do sleep 0.02; done; echo later) & echo {}'";
    let ended = home.script(&format!("TMPDIR=$PWD spadger run {command} ::: a; touch go"));
    ended.assert(0, "a\n").assert_says("still held its output, and runs on");
    await_file(&home, ended.stderr.trim_end().rsplit(' ').next().unwrap(), "later\n");
}

#[test]
fn background_work_that_cannot_run_on_fails_its_task() {
    for (flags, lost) in [
        ("--resource 'gpus=[0]' --need gpus=1", "the task's `gpus`"),
        ("--need mem=100MB", "the task's `mem`"),
        ("--workdir ...", "the task's scratch folder"),
    ] {
        let home = Home::new();
        let command =
            format!("'sleep 600 &>/dev/null & echo $! > {}; : {{}}'", home.path("pids").display());
        home.script(&format!("spadger run {flags} {command} ::: a"))
            .assert(1, "")
            .assert_says(&format!("left \"sleep\" in the background, which cannot keep {lost}"));
        await_no_families(&home);
    }
}

#[test]
fn a_result_that_a_background_process_is_finishing_is_waited_for() {
    Home::new()
        .script("spadger run --return {} '(sleep 0.3; echo whole > {}) &>/dev/null &' ::: a; cat a")
        .assert(0, "whole\n");
}
