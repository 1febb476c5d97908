//! The delivery promise, with real signals.

use serde_json::Value;

use crate::support::{Daemons, Process, Signal, all_succeeded, figure, wait_until};

/// A busy machine must not pass for a dead worker in a test that counts retries.
const PATIENT: &str = "--worker-timeout 20s";

/// Load that goes on until [`finish`], with no retry to hide behind.
fn load(fleet: &Daemons, flags: &str) -> Process {
    let bench =
        fleet.bench(&format!("--in-flight 40 --task sleep:20ms --warmup 0 --duration 1h {flags}"));
    fleet.await_running(1);
    bench
}

/// Stops the load once the fleet has been seen to work again.
fn finish(fleet: &Daemons, bench: Process) -> Value {
    fleet.await_whole();
    fleet.await_running(1);
    bench.signal(Signal::INT);
    let run = bench.end().run();
    assert_eq!(
        [figure(&run, "tasks/lost"), figure(&run, "tasks/failed")],
        [0.0, 0.0],
        "{}",
        run["tasks"]
    );
    run
}

#[test]
fn a_killed_or_frozen_scheduler_loses_nothing_and_spends_no_retry() {
    for signal in [Signal::KILL, Signal::STOP] {
        let fleet = Daemons::start(2, 2, 8, PATIENT);
        let bench = fleet.bench(
            "--in-flight 4000 --task sleep:5ms --retries 0 --warmup 0 --duration 2s --drain 60s",
        );
        fleet.await_running(1);
        fleet.schedulers[0].0.signal(signal);
        let run = bench.end().run();
        assert_eq!(
            (all_succeeded(&run), figure(&run, "failovers") > 0.0),
            (0.0, true),
            "{signal:?}"
        );
    }
}

#[test]
fn a_long_task_runs_once_through_a_restart_of_the_only_scheduler() {
    let mut fleet = Daemons::start(1, 2, 2, PATIENT);
    let bench = fleet
        .bench("--in-flight 4 --task sleep:3s --retries 0 --warmup 0 --duration 100ms --drain 60s");
    fleet.await_running(4);
    let (old, address) = fleet.schedulers.pop().unwrap();
    drop(old);
    fleet.schedulers.push(fleet.scheduler(&address));
    assert_eq!(all_succeeded(&bench.end().run()), 0.0);
}

#[test]
fn a_killed_worker_costs_its_running_task_and_none_of_its_reservations() {
    for (retries, lost) in [(0, 1.0), (1, 0.0)] {
        let mut fleet = Daemons::start(1, 1, 1, "");
        let trace = format!("job,arrival,duration\nlong,0,2\n{}", "rest,0.3,0\n".repeat(100));
        std::fs::write(fleet.home.path("t.csv"), trace).unwrap();
        let bench = fleet.bench(&format!("--trace t.csv --policy sparrow --retries {retries}"));
        wait_until("200 reservations wait", || {
            (fleet.status().json()["workers"][0]["queued"] == 200).then_some(())
        });
        // The worker restarts at once.
        fleet.workers.clear();
        fleet.workers.push(fleet.worker());
        let run = bench.end().run();
        assert_eq!(
            ["lost", "succeeded", "retries"].map(|fate| figure(&run, &format!("tasks/{fate}"))),
            [lost, 101.0 - lost, 1.0 - lost]
        );
    }
}

#[test]
fn sigterm_to_every_node_in_turn_spends_no_retry() {
    let mut fleet = Daemons::start(2, 2, 8, PATIENT);
    let bench = load(&fleet, "");
    let drain = |process: Process| {
        process.signal(Signal::TERM);
        let ended = process.end();
        assert!(ended.status == Some(0) && ended.stderr.contains("drained"), "{}", ended.stderr);
    };
    for _ in 0..2 {
        drain(fleet.workers.remove(0));
        fleet.workers.push(fleet.worker());
        fleet.await_whole();
        let (scheduler, address) = fleet.schedulers.remove(0);
        drain(scheduler);
        fleet.schedulers.push(fleet.scheduler(&address));
        fleet.await_whole();
    }
    assert_eq!(figure(&finish(&fleet, bench), "tasks/retries"), 0.0);
}

#[test]
fn a_drain_gives_up_at_its_deadline() {
    let mut fleet = Daemons::start(1, 0, 1, "");
    fleet.workers.push(
        fleet.home.start(&format!("worker --slots 1 --drain 100ms --join {}", fleet.addresses())),
    );
    fleet.await_whole();
    let bench = fleet
        .bench("--in-flight 1 --task sleep:1h --retries 0 --warmup 0 --duration 10ms --drain 60s");
    fleet.await_running(1);
    fleet.workers[0].signal(Signal::TERM);
    assert!(fleet.workers.remove(0).end().stderr.contains("work unfinished"));
    assert_eq!(figure(&bench.end().run(), "tasks/lost"), 1.0);
}

#[test]
fn a_worker_that_thaws_rejoins_and_its_late_outcomes_count_for_nothing() {
    let fleet = Daemons::start(2, 2, 8, "--lost-after 1s");
    let bench = load(&fleet, "");
    fleet.await_running(16);
    fleet.workers[0].signal(Signal::STOP);
    wait_until("both schedulers give up on it", || {
        let status = fleet.status().json();
        (0..2).all(|nth| status["schedulers"][nth]["workers"] == 1).then_some(())
    });
    fleet.workers[0].signal(Signal::CONT);
    assert!(figure(&finish(&fleet, bench), "tasks/retries") > 0.0);
}

#[test]
fn a_killed_clients_tasks_are_cancelled_after_the_grace_period() {
    let mut fleet = Daemons::start(1, 0, 1, "");
    fleet.workers.push(
        fleet.home.start(&format!("worker --slots 1 --grace 100ms --join {}", fleet.addresses())),
    );
    fleet.await_whole();
    let bench = fleet.bench("--in-flight 5 --task sleep:1h --warmup 0 --duration 1h");
    fleet.await_running(1);
    drop(bench);
    all_succeeded(&fleet.bench("--in-flight 1 --warmup 0 --duration 10ms --drain 60s").end().run());
}
