//! Seeing and stopping the jobs on a shared fleet, and workers that come and go.

use serde_json::{Value, json};

use crate::support::{Daemons, Process, Signal, wait_until};

/// Two schedulers, and two workers of two slots each.
fn fleet() -> Daemons {
    Daemons::with_flags(2, 2, "", "--slots 2 --allow-commands --resource licences=1")
}

/// Starts a run of `tasks` tasks that never end.
fn hog(fleet: &Daemons, flags: &str, tasks: u32) -> Process {
    fleet.start_script(&format!("exec spadger run {flags} 'sleep 600 #' ::: $(seq {tasks})"))
}

fn id_of(job: &Value) -> &str {
    job["id"].as_str().unwrap()
}

fn await_reason(fleet: &Daemons, name: &str, reason: &str, text: &str) {
    fleet.await_job(name, |job| job["waiting_reason"] == reason && job["waiting_for"] == text);
}

fn await_nothing_running(fleet: &Daemons) {
    wait_until("no task is running", || {
        let status = fleet.status().json();
        status["workers"].as_array()?.iter().all(|worker| worker["running"] == 0).then_some(())
    });
}

#[test]
fn a_run_is_one_row_with_its_counts_and_without_its_arguments() {
    let fleet = fleet();
    fleet.script("spadger jobs").assert(0, "There are no jobs.\n");
    // Tasks start in any order. The first to start succeeds, the second fails, and the rest stay.
    let _run = fleet.start_script(
        r#"task="mkdir '$PWD/1' && exit 0; mkdir '$PWD/2' && exit 1; sleep 600"
        USER=ann exec spadger run /bin/sh -c {} secret ::: "$task"{,,,,,,,}"#,
    );
    let job = fleet.await_job("sh", |job| job["running"] == 4 && job["waiting"] == 2);
    assert_eq!(
        json!([job["tenant"], job["user"], job["succeeded"], job["failed"]]),
        json!(["fleet", "ann", 1, 1])
    );
    fleet.await_job("sh", |job| job["slot_seconds"].as_f64() > Some(1.0));

    let table = fleet.script("spadger jobs").stdout;
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(table.contains(id_of(&job)) && !table.contains("secret"), "{table}");
    assert!(table.ends_with("the fleet is full: this job has 4 of 4 slots\n"), "{table}");
}

#[test]
fn it_says_what_is_missing_or_in_use() {
    let fleet = fleet();
    let _runs = [
        hog(&fleet, "--name label --wait-for-worker 10m --require disk=ssd", 1),
        hog(&fleet, "--name gpu --wait-for-worker 10m --need gpus=1", 1),
        fleet.start_script("exec spadger run --wait-for-worker 10m --handler score ::: 1"),
        hog(&fleet, "--name holder --need licences=1", 2),
    ];
    await_reason(&fleet, "label", "no_worker", "no worker allows commands and has disk=ssd");
    await_reason(
        &fleet,
        "gpu",
        "no_worker",
        "no worker has gpus=1 (the most that any has is gpus=0)",
    );
    await_reason(&fleet, "score", "no_worker", "no worker has the handler `score`");
    fleet.await_job("holder", |job| job["running"] == 2 && job["waiting_for"].is_null());
    let _late = hog(&fleet, "--name late --need licences=1", 1);
    let in_use = "no worker has licences=1 free: in use by holder (fleet)";
    await_reason(&fleet, "late", "resource", in_use);

    // With the slots full too, it is still the licence that the job waits for.
    let _filler = hog(&fleet, "--name filler", 2);
    fleet.await_running(4);
    await_reason(&fleet, "late", "resource", in_use);
}

#[test]
fn it_says_when_slots_are_scattered_or_a_worker_is_silent() {
    let fleet = Daemons::with_flags(1, 1, "", "--slots 4 --allow-commands");
    let _narrow = hog(&fleet, "--name narrow", 1);
    fleet.await_running(1);
    let _wide = hog(&fleet, "--name wide --slots-per-task 4", 1);
    await_reason(
        &fleet,
        "wide",
        "resource",
        "no worker has 4 slots free: in use by narrow (fleet)",
    );
    fleet.workers[0].signal(Signal::STOP);
    await_reason(
        &fleet,
        "wide",
        "no_worker",
        "the workers that could run it have stopped answering",
    );
}

#[test]
fn it_says_whose_work_is_in_the_way() {
    let fleet = fleet();
    let _first = hog(&fleet, "--name first", 4);
    fleet.await_running(4);
    let _second = hog(&fleet, "--name second", 1);
    await_reason(&fleet, "second", "full", "the fleet is full: first (fleet) has 4 of 4 slots");
    let _urgent = hog(&fleet, "--name urgent --priority 5", 1);
    await_reason(
        &fleet,
        "second",
        "priority",
        "a higher priority goes first: urgent (fleet) has priority 5",
    );
}

#[test]
fn a_cancelled_run_says_by_whom_and_can_be_resumed() {
    let fleet = fleet();
    // Two schedulers keep no order between them, so whichever two tasks start first are the quick ones.
    let task = "test -e go || mkdir one 2>&- || mkdir two 2>&- || sleep 600; echo {} >> ended";
    let line = format!("spadger run --resume --joblog log '{task}' ::: $(seq 8)");
    let run = fleet.start_script(&format!("exec {line}"));
    let job = fleet.await_job("test", |job| job["succeeded"] == 2 && job["running"] == 4);

    fleet
        .script(&format!("spadger cancel {} 0123456789", id_of(&job)))
        .assert_refused(2, &["0123456789"]);
    fleet.await_job("test", |job| job["running"] == 4);
    let cancelled = fleet.script(&format!("USER=bob spadger cancel {}", id_of(&job)));
    cancelled.assert(0, &format!("cancelled {}, test (fleet)\n", id_of(&job)));
    fleet.script("spadger jobs").assert(0, "There are no jobs.\n");
    run.end().assert_refused(255, &["cancelled by bob@", "the fleet key"]);
    await_nothing_running(&fleet);
    fleet.script(&format!("touch go; {line}; sort ended | xargs")).assert(0, "1 2 3 4 5 6 7 8\n");
}

#[test]
fn a_job_is_listed_and_cancelled_although_a_scheduler_does_not_answer() {
    let fleet = fleet();
    let run = hog(&fleet, "--retries 3", 20);
    fleet.await_running(4);
    let (frozen, address) = &fleet.schedulers[0];
    frozen.signal(Signal::STOP);
    let job = fleet.await_job("sleep", |job| job["running"] == 4 && job["waiting"] == 16);
    for command in ["jobs".into(), format!("cancel {}", id_of(&job))] {
        let ended = fleet.script(&format!("spadger {command}"));
        assert!(ended.stdout.contains(id_of(&job)), "{}", ended.stdout);
        ended.assert_refused(1, &[address]);
    }
    run.end().assert(255, "").assert_says("cancelled by");
    await_nothing_running(&fleet);
}

#[test]
fn a_frozen_clients_tasks_are_stopped_and_it_hears_why_when_it_thaws() {
    let fleet = fleet();
    let run = hog(&fleet, "--retries 3", 6);
    fleet.await_running(4);
    run.signal(Signal::STOP);
    let job = fleet.await_job("sleep", |job| job["waiting_reason"] == "client");
    assert_eq!(fleet.script(&format!("spadger cancel {}", id_of(&job))).status, Some(0));
    await_nothing_running(&fleet);
    run.signal(Signal::CONT);
    run.end().assert(255, "").assert_says("cancelled by");
}

#[test]
fn bench_and_a_run_that_waits_for_input_are_cancelled_too() {
    let fleet = fleet();
    let bench = fleet.bench("--clients 1 --rate 10 --duration 10m");
    let run = fleet.start_script("mkfifo input; exec spadger run echo <>input");
    for (process, name, status) in [(bench, "bench", 1), (run, "echo", 255)] {
        let job =
            fleet.await_job(name, |job| name == "echo" || job["succeeded"].as_u64() > Some(0));
        fleet.script(&format!("spadger cancel {}", id_of(&job)));
        process.end().assert(status, "").assert_says("cancelled by");
    }
}

#[test]
fn a_submit_only_key_sees_and_cancels_only_its_own_and_names_stay_text() {
    let mut fleet = fleet();
    fleet.script("spadger keygen ann.key --tenant ann; spadger keygen bob.key --tenant bob");
    let _anns = hog(&fleet, "--key ann.key --name $'a\\e[2J\\nb\\xc2\\x9b'", 4);
    let anns = fleet.await_job("a\x1b[2J\nb\u{9b}", |job| job["running"] == 4);
    assert!(fleet.script("spadger jobs").stdout.contains("  a [2J b   ann"));
    assert!(fleet.script("spadger jobs --json").stdout.contains(r#""a\u001b[2J\nb\u009b""#));
    let _bobs = hog(&fleet, "--key bob.key --name bobs", 1);
    let bobs = fleet.await_job("bobs", |job| job["waiting"] == 1);

    let seen = fleet.script("spadger jobs --key bob.key --json").json()["jobs"].take();
    assert_eq!(seen.as_array().unwrap().len(), 1);
    assert_eq!(seen[0]["waiting_for"], "the fleet is full: other tenants' work has 4 of 4 slots");
    let as_bob = |line: String| fleet.script(&format!("spadger {line} --key bob.key"));
    as_bob(format!("cancel {}", id_of(&anns))).assert_refused(2, &["no job of bob's"]);
    as_bob("drain anyone".into()).assert_refused(2, &["submit-only"]);
    assert_eq!(as_bob(format!("cancel {}", id_of(&bobs))).status, Some(0));

    let key = format!("bob's key {}", bobs["key_id"].as_str().unwrap());
    // The run leaves as soon as one scheduler tells it, so the other may have nothing left to cancel.
    let left = format!("\"bobs\" with {key} left");
    let log: Vec<_> =
        fleet.schedulers.iter_mut().flat_map(|(scheduler, _)| scheduler.log_until(&left)).collect();
    let has_line =
        |text: &str, key: &str| log.iter().any(|line| line.contains(text) && line.contains(key));
    assert!(
        has_line(r#""a\u{1b}[2J\nb\u{9b}""#, "ann's key") && has_line("is cancelled by", &key),
        "{log:#?}"
    );
}

#[test]
fn a_worker_is_drained_by_name_and_finishes_its_task() {
    let fleet = Daemons::start(2, 0, 1, "");
    let worker = fleet.worker_with("--name one --slots 1 --allow-commands --drain 10m");
    assert_eq!(fleet.script("spadger status --wait-for-workers 1").status, Some(0));
    let run =
        fleet.start_script("exec spadger run 'until test -e go; do sleep 0.05; done; echo' ::: a");
    fleet.await_running(1);

    fleet.script("spadger drain one two").assert_refused(2, &["`two`"]);
    assert_eq!(fleet.status().json()["workers"][0]["draining"], false);
    fleet.script("spadger drain one && touch go").assert(0, "draining one\n");
    run.end().assert(0, "a\n");
    worker.end().assert(0, "").assert_says("with the fleet key has asked it to");
    let waited = fleet.script("spadger status --wait-for-workers 1 --timeout 200ms");
    waited.assert_refused(1, &["only 0 of 1 worker came within 200ms"]);
}

#[test]
fn a_worker_leaves_when_idle_or_at_its_deadline() {
    let fleet = Daemons::start(1, 0, 1, "");
    fleet.worker_with("--idle-timeout 100ms").end().assert(0, "").assert_says("idle for 100ms");
    fleet.worker_with("--deadline 100ms").end().assert(0, "").assert_says("reached its deadline");

    let _worker = fleet.worker_with("--allow-commands --deadline 1h");
    fleet.script("spadger status --wait-for-workers 1");
    fleet
        .script("spadger run --timeout 50m echo ::: fits; spadger run echo ::: untimed")
        .assert(0, "fits\nuntimed\n");
    let too_long = fleet.script("spadger run --timeout 2h --wait-for-worker 200ms echo ::: a");
    too_long.assert(255, "").assert_says("no worker that could run it has 2h left");
}
