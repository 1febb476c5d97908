//! Key files, what each kind of key may do, and shutting keys out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Daemons, Home, Process, all_succeeded, wait_until};

#[test]
fn a_key_is_private_and_never_overwritten_or_shown() {
    let home = Home::new();
    let written = home.run("keygen k");
    let key = fs::read_to_string(home.path("k")).unwrap();
    assert_eq!(
        (written.status, fs::metadata(home.path("k")).unwrap().permissions().mode() & 0o777),
        (Some(0), 0o600)
    );
    assert!(!(written.stdout + &written.stderr).contains(key.lines().nth(1).unwrap()));

    home.run("keygen k").assert_refused(2, &["never overwritten"]);
    assert_eq!(fs::read_to_string(home.path("k")).unwrap(), key);
    fs::set_permissions(home.path("k"), Permissions::from_mode(0o644)).unwrap();
    home.run("keygen t --key k --tenant ann").assert_refused(2, &["chmod 600"]);
}

#[test]
fn a_key_survives_an_editor_and_anything_else_is_named() {
    let home = Home::new();
    home.run("keygen k");
    let key = fs::read_to_string(home.path("k")).unwrap();
    fs::write(
        home.path("k"),
        format!("\u{feff}our fleet\r\n\r\n  {}", key.replace('\n', " \r\n  ")),
    )
    .unwrap();
    assert_eq!(home.run("keygen t --key k --tenant ann").status, Some(0));
    fs::write(home.path("k"), &key[..60]).unwrap();
    home.run("keygen u --key k --tenant ann").assert_refused(2, &["not a Spadger key"]);
}

#[test]
fn a_submit_only_key_submits_and_does_nothing_else() {
    let fleet = Daemons::start(1, 1, 4, "");
    assert_eq!(fleet.home.run("keygen ann.key --tenant ann").status, Some(0));
    all_succeeded(
        &fleet.bench("--key ann.key --in-flight 10 --warmup 0 --duration 100ms").end().run(),
    );
    for line in [
        "worker --join 127.0.0.1:1",
        "scheduler --listen 127.0.0.1:0",
        "keygen more.key --tenant bob",
    ] {
        fleet.home.run(&format!("{line} --key ann.key")).assert_refused(2, &["submit-only"]);
    }
}

#[test]
fn another_fleets_key_is_turned_away() {
    let fleet = Daemons::start(1, 1, 1, "");
    fleet.home.run("keygen other.key");
    fleet.bench("--key other.key --rate 1").end().assert_refused(1, &[&fleet.addresses(), "key"]);
}

/// Starts a run of one task that ends once there is a file called `go`.
fn waiting_run(fleet: &Daemons, key: &str) -> Process {
    let run = fleet.start_script(&format!(
        "exec spadger run --key {key} --name {key} 'until test -e go; do sleep 0.05; done; echo' ::: done"
    ));
    fleet.await_job(key, |job| job["running"] == 1);
    run
}

#[test]
fn a_revoked_key_is_dropped_and_refused_and_others_run_on() {
    let home = Home::new();
    fs::write(home.path("revoked"), "# nobody yet\n").unwrap();
    let flags = format!("--revoked-keys {}", home.path("revoked").display());
    let mut fleet = Daemons::with_flags(2, 1, flags.leak(), "--slots 4 --allow-commands");
    fleet.script("for key in lost kept; do spadger keygen $key --tenant ann; done");
    let (lost, kept) = (waiting_run(&fleet, "lost"), waiting_run(&fleet, "kept"));
    let id = fleet.await_job("lost", |_| true)["key_id"].as_str().unwrap().to_owned();
    assert!(fleet.home.run("keygen --show lost").stdout.starts_with(&format!("ann's key {id} ")));

    fs::write(home.path("revoked"), format!("{id}\n")).unwrap();
    lost.end().assert(255, "").assert_says(&format!("ann's key {id} has been revoked"));
    for (scheduler, _) in &mut fleet.schedulers {
        scheduler.log_until("entries: 1");
    }
    fs::write(home.path("revoked"), "oops\n").unwrap();
    for (scheduler, _) in &mut fleet.schedulers {
        scheduler.log_until("line 1 is neither");
    }
    fleet
        .script("spadger run --key lost echo ::: a")
        .assert(255, "")
        .assert_says("has been revoked");
    fleet.script("touch go");
    kept.end().assert(0, "done\n");
    home.run("scheduler --listen 127.0.0.1:0 --log-level error --revoked-keys revoked")
        .assert_refused(2, &["line 1"]);
}

#[test]
fn a_key_stops_working_when_it_expires() {
    let fleet = Daemons::with_flags(1, 1, "", "--allow-commands");
    // On a busy machine, the key may expire before the run has connected. The cause is the same.
    let run = fleet.script(
        "spadger keygen k --tenant ann --expires-after 3s && spadger run --key k sleep ::: 600",
    );
    run.assert(255, "").assert_says("expired");
    fleet.script("spadger status --key k").assert_refused(2, &["it expired at 20"]);
}

#[test]
fn a_fleet_moves_to_a_new_key_and_its_tasks_run_on() {
    let mut fleet = Daemons::with_flags(2, 1, "", "--slots 4 --allow-commands");
    fleet.script("cp spadger/fleet.key old; spadger keygen new; for name in ann bob; do spadger keygen $name --tenant $name; done");
    let runs = ["spadger/fleet.key", "ann", "bob"].map(|key| waiting_run(&fleet, key));
    // Ann gets her new key before the schedulers have heard of its signer.
    fleet.script("cp ann old-ann; spadger keygen next --key new --tenant ann && mv next ann");
    let mut write = |keys: &str, logged: &str| {
        fleet.script(&format!("umask 077; cat {keys} > next && mv next spadger/fleet.key"));
        let schedulers = fleet.schedulers.iter_mut().map(|(scheduler, _)| scheduler);
        for daemon in schedulers.chain(&mut fleet.workers) {
            daemon.log_until(logged);
        }
    };
    write("new", "add the new key first");
    write("old new", "now using 2 fleet keys");
    for key in ["old", "new", "old-ann", "ann"] {
        fleet.script(&format!("spadger run --key {key} echo ::: a")).assert(0, "a\n");
    }

    let shown = fleet.home.run("keygen --show ann").stdout;
    fleet.await_job("ann", |job| shown.contains(job["key_id"].as_str().unwrap()));
    fleet.script("umask 077; cp new next && mv next spadger/fleet.key");
    let [own, anns, bobs] = runs;
    bobs.end().assert(255, "").assert_says("was signed by a fleet key that has been replaced");
    wait_until("the old key is refused", || {
        (fleet.script("spadger status --key old --json").json()["schedulers"]
            == serde_json::json!([]))
        .then_some(())
    });
    fleet.script("touch go");
    for run in [own, anns] {
        run.end().assert(0, "done\n");
    }
}

/// Starts a worker with a new worker key called `name`, which `keygen` makes with these flags.
fn worker_with_own_key(fleet: &Daemons, name: &str, flags: &str) -> Process {
    fleet.home.run(&format!("keygen {name} --worker {flags}")).assert(0, "");
    fleet.worker_with(&format!("--key {name} --name {name} --slots 2 --allow-commands"))
}

#[test]
fn a_worker_key_works_and_does_nothing_else() {
    let fleet = Daemons::start(1, 0, 1, "");
    let _worker = worker_with_own_key(&fleet, "w", "");
    fleet.script("spadger run echo ::: a").assert(0, "a\n");
    assert!(fleet.home.run("keygen --show w").stdout.starts_with("worker key "));
    for (line, status) in [
        ("run --key w echo ::: a", 255),
        ("bench --key w", 2),
        ("status --key w", 2),
        ("jobs --key w", 2),
        ("cancel --key w 0123456789", 2),
        ("drain --key w w", 2),
        ("up --key w --listen 127.0.0.1:0", 2),
        ("scheduler --key w --listen 127.0.0.1:0", 2),
        ("scheduler --supervised --listen 127.0.0.1:0 < w", 2),
        ("keygen more --key w --worker", 2),
        ("keygen more --key w --tenant ann", 2),
    ] {
        fleet.script(&format!("spadger {line}")).assert_refused(status, &["a worker key"]);
    }
    for flags in ["--tenant ann", "--weight 2", "--show"] {
        assert_eq!(fleet.home.run(&format!("keygen more --worker {flags}")).status, Some(2));
    }
}

#[test]
fn a_worker_is_dropped_when_its_key_is_revoked_or_expires() {
    let home = Home::new();
    fs::write(home.path("revoked"), "tenant worker\n").unwrap();
    let flags = format!("--revoked-keys {}", home.path("revoked").display());
    let fleet = Daemons::start(1, 0, 1, flags.leak());
    let mut lost = worker_with_own_key(&fleet, "lost", "");
    let _kept = worker_with_own_key(&fleet, "kept", "");
    fleet.script("spadger status --wait-for-workers 2 > /dev/null").assert(0, "");
    let shown = fleet.home.run("keygen --show lost").stdout;
    fs::write(home.path("revoked"), shown.split(' ').nth(2).unwrap()).unwrap();
    lost.log_until("has been revoked");

    // On a busy machine, the key may expire before the worker has started. The cause is the same.
    worker_with_own_key(&fleet, "brief", "--expires-after 3s").log_until("expired");
    wait_until("only one worker is left", || {
        let status = fleet.status().json();
        (status["workers"].as_array()?.len() == 1 && status["workers"][0]["name"] == "kept")
            .then_some(())
    });
}

#[test]
fn a_worker_key_is_renewed_for_a_new_fleet_key_and_its_task_runs_on() {
    let mut fleet = Daemons::start(1, 0, 1, "");
    let mut renewed = worker_with_own_key(&fleet, "renewed", "");
    fleet.script("spadger keygen new; umask 077; cat spadger/fleet.key new > both");
    let run = waiting_run(&fleet, "both");
    let mut stale = worker_with_own_key(&fleet, "stale", "");
    fleet.script("spadger status --wait-for-workers 2 > /dev/null").assert(0, "");

    // The worker gets its new key before the scheduler has heard of its signer.
    fleet.script("spadger keygen next --key new --worker && mv next renewed");
    renewed.log_until("now using worker key");
    fleet.script("cat new >> spadger/fleet.key");
    fleet.schedulers[0].0.log_until(r#"worker "renewed" now has worker key"#);
    fleet.script("mv new spadger/fleet.key");
    stale.log_until("was signed by a fleet key that has been replaced");
    fleet.script("touch go");
    run.end().assert(0, "done\n");
}

#[test]
fn a_worker_with_a_new_key_leaves_a_scheduler_that_has_only_the_old_fleet_key() {
    let mut fleet = Daemons::start(1, 0, 1, "");
    fleet.script("cp spadger/fleet.key old; spadger keygen new");
    let join = fleet.addresses();
    let mut old =
        fleet.home.start(&format!("scheduler --key old --listen 127.0.0.1:0 --join {join}"));
    let mut worker = worker_with_own_key(&fleet, "w", "");
    old.log_until(r#"worker "w" joined"#);

    fleet.script("cat new >> spadger/fleet.key");
    fleet.schedulers[0].0.log_until("now using 2 fleet keys");
    fleet.script("spadger keygen next --worker && mv next w");
    worker.log_until("one end lacks the new one");
    fleet.script("spadger run echo ::: a").assert(0, "a\n");
}
