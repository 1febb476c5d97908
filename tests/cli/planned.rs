//! Planned events lose nothing: drains, and clients that sleep.

use crate::support::{Daemons, Signal, wait_until};

const WAITS: &str = "spadger run --name waits 'until [ -e go ]; do sleep 0.05; done; echo {}' :::";

#[test]
fn a_drain_waits_for_its_tasks_unless_it_has_a_timeout() {
    let mut fleet =
        Daemons::with_flags(2, 1, "", "--allow-commands --name n5-17a2f9ff --drain 1ms");
    let run = fleet.start_script(&format!("{WAITS} a"));
    fleet.await_running(1);
    let mut drain = fleet.start_script("spadger drain --wait n5");
    drain.lines_until("draining n5-17a2f9ff");
    fleet.await_job("waits", |job| job["running"] == 1);
    assert!(drain.is_running());
    fleet.script("touch go");
    run.end().assert(0, "a\n");
    drain.end().assert(0, "n5-17a2f9ff has left\n");

    fleet.workers = vec![fleet.worker()];
    let run = fleet.start_script(&format!("rm go; {WAITS} b"));
    fleet.await_running(1);
    fleet.script("spadger drain --timeout 10ms n5-1").assert(0, "draining n5-17a2f9ff\n");
    run.end()
        .assert(1, "")
        .assert_says("outlasted the --timeout with which its worker was drained");
}

#[test]
fn a_name_that_could_be_several_workers_drains_none() {
    let mut fleet = Daemons::start(1, 0, 1, "");
    fleet.workers = ["n5-17a2f9ff", "n50-0a0a0a0a"]
        .map(|name| fleet.worker_with(&format!("--name {name}")))
        .into();
    fleet.await_whole();
    fleet.script("spadger drain n").assert(2, "").assert_says("any of 2 workers");
    fleet.script("spadger drain n5").assert(0, "draining n5-17a2f9ff\n");
}

#[test]
fn a_worker_that_gets_sigterm_finishes_its_task() {
    let mut fleet = Daemons::with_flags(1, 1, "", "--allow-commands");
    let run = fleet.start_script(&format!("{WAITS} a"));
    fleet.await_running(1);
    fleet.workers[0].signal(Signal::TERM);
    fleet.workers[0].log_until("draining until its work is done");
    fleet.script("touch go");
    run.end().assert(0, "a\n");
}

#[test]
fn a_job_whose_client_is_dead_is_listed_and_can_be_cancelled() {
    let fleet = Daemons::with_flags(2, 1, "", "--allow-commands");
    let run = fleet.start_script("exec spadger run --name dead 'echo $$ > pid; sleep {}' ::: 600");
    wait_until("it has begun", || fleet.home.read("pid").ends_with('\n').then_some(()));
    run.signal(Signal::KILL);
    let job = fleet.await_job("dead", |job| job["running"] == 1);
    let cancel = format!("spadger cancel {} > /dev/null && ! kill -0 $(< pid)", job["id"]);
    fleet.script(&cancel).assert(0, "");
}
