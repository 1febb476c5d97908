//! Keepers on a fleet: their crashes, their tenants, their bounds and their stores.

use std::fs;

use crate::support::{Daemons, Ended, Process, Signal, wait_until};

const STORE: &str = "k/store/jobs.sqlite";

/// Two schedulers, two workers, a keeper with these flags, and keys for `ann` and `bob`.
fn fleet(keeper_flags: &str) -> (Daemons, Process) {
    let mut fleet = Daemons::empty();
    fleet.home.script("touch revoked").assert(0, "");
    fleet = fleet.with_schedulers(2, "--revoked-keys revoked");
    let keygen = "spadger keygen spadger/$name.key --key spadger/fleet.key --tenant $name";
    assert_eq!(
        fleet.script(&format!("mkdir work; for name in ann bob; do {keygen}; done")).status,
        Some(0)
    );
    fleet.workers = (0..2).map(|_| fleet.worker_with("--slots 2 --allow-commands")).collect();
    fleet.await_whole();
    let keeper = fleet.keeper("k", keeper_flags);
    (fleet, keeper)
}

fn as_tenant(fleet: &Daemons, tenant: &str, script: &str) -> Ended {
    fleet.script(&format!("export SPADGER_KEY=spadger/{tenant}.key; {script}"))
}

fn stop(keeper: Process) {
    keeper.signal(Signal::TERM);
    assert_eq!(keeper.end().status, Some(0));
}

#[test]
fn no_command_runs_twice_or_is_forgotten_while_its_keeper_is_killed_again_and_again() {
    let (fleet, mut keeper) = fleet("");
    let submit = "seq 600 | spadger submit 'echo {} >> started; echo a{}; sleep 0.0$(({} % 3)); echo b{}' > id";
    fleet.script(submit).assert(0, "");
    let waiter = fleet.start_script("spadger wait $(cat id)");
    let follower = fleet.start_script("spadger output --follow $(cat id) > followed");
    for kill in 1..=20 {
        wait_until("more have started", || {
            (fleet.home.read("started").lines().count() >= 28 * kill).then_some(())
        });
        drop(keeper);
        keeper = fleet.keeper("k", "");
    }
    waiter.end().assert(0, "");
    follower.end().assert(0, "");
    fleet.script("sort -n started | cmp - <(seq 600)").assert(0, "");
    let expected: String = (1..=600).map(|task| format!("a{task}\nb{task}\n")).collect();
    assert_eq!(fleet.home.read("followed"), expected);
}

#[test]
fn a_job_needs_nothing_of_its_submitter_once_it_is_stored() {
    let (fleet, _keeper) = fleet("");
    let submit = "head -c 5000000 /dev/urandom > big; cp big copy
        spadger submit --require zone=far --trc {}.sum 'md5sum < {} > {}.sum' ::: big > id; rm big";
    fleet.script(submit).assert(0, "");
    let job = fleet.await_job("md5sum", |job| job["waiting_reason"] == "no_worker");
    assert!(job["waiting_for"].as_str().unwrap().contains("zone=far"), "{job}");
    let _worker = fleet.worker_with("--allow-commands --label zone=far");
    fleet
        .script("spadger wait last && spadger fetch last && md5sum < copy | cmp - big.sum")
        .assert(0, "");
}

#[test]
fn a_tenant_reaches_only_its_own_jobs() {
    let (fleet, _keeper) = fleet("");
    as_tenant(&fleet, "ann", "spadger submit --name mine echo ::: secret > id; spadger wait mine")
        .assert(0, "");
    for command in ["output", "fetch", "retry", "cancel", "forget", "submit --after"] {
        for job in ["$(cat id)", "mine", "last"] {
            as_tenant(&fleet, "bob", &format!("spadger {command} {job}")).assert(2, "");
        }
    }
    as_tenant(&fleet, "bob", "spadger jobs --all").assert(0, "There are no jobs.\n");
    // Nor can its tasks read the store, though that is beside their workers.
    let pry =
        format!("spadger submit 'grep -c . $XDG_CONFIG_HOME/{STORE}' > other; spadger wait last");
    as_tenant(&fleet, "bob", &pry).assert(1, "");

    as_tenant(&fleet, "ann", "spadger output mine").assert(0, "secret\n");
    fleet.script("spadger output $(cat id)").assert(0, "secret\n");
    fleet.script("spadger fetch $(cat id)").assert_refused(2, &["ann's"]);
    as_tenant(&fleet, "ann", "spadger submit --priority 1 echo ::: a")
        .assert_refused(2, &["priority"]);
    as_tenant(&fleet, "ann", "spadger keeper --dir own").assert_refused(2, &["submit-only"]);
}

#[test]
fn revoking_a_key_stops_the_jobs_that_were_stored_with_it() {
    let (fleet, _keeper) = fleet("");
    let gate = "spadger submit --name gate 'until [ -e $XDG_CONFIG_HOME/work/go ]; do sleep 0.02; done' > gate";
    let second_key = "spadger keygen spadger/new.key --key spadger/fleet.key --tenant ann";
    fleet
        .script(&format!("{second_key} > said 2>&1; SPADGER_KEY=spadger/new.key {gate}"))
        .assert(0, "");
    let submit = "spadger submit --name busy sleep ::: 600 > busy; spadger submit --after gate echo ::: a > later";
    as_tenant(&fleet, "ann", submit).assert(0, "");
    let job = fleet.await_job("busy", |job| job["running"] == 1);
    assert_eq!(job["tenant"], "ann");

    fs::write(fleet.home.path("revoked"), job["key_id"].as_str().unwrap()).unwrap();
    fleet.script("spadger wait $(cat busy)").assert(255, "").assert_says("has been revoked");
    fleet.script("touch work/go; spadger wait $(cat gate)").assert(0, "");
    fleet.script("spadger wait $(cat later)").assert(255, "").assert_says("has been revoked");
    as_tenant(&fleet, "new", "spadger retry $(cat later) > said; spadger wait $(cat later)")
        .assert(0, "");
}

#[test]
fn at_its_bound_a_tenant_is_refused_and_its_jobs_wait_until_it_makes_room() {
    let (fleet, _keeper) = fleet("--tenant-store-size 2MB");
    let fill = "spadger submit --name old 'head -c 1500000 /dev/zero' > id; spadger wait old
        spadger submit --name new -j 1 'head -c {} /dev/zero' ::: 600000 1 1 > id";
    as_tenant(&fleet, "ann", fill).assert(0, "");
    let job =
        fleet.await_job("new", |job| job["waiting_reason"] == "store" && job["succeeded"] == 1);
    assert!(job["waiting_for"].as_str().unwrap().contains("--tenant-store-size"), "{job}");
    as_tenant(&fleet, "ann", "spadger submit echo ::: a")
        .assert_refused(1, &["full for ann", "forget"]);
    as_tenant(&fleet, "bob", "spadger submit echo ::: a > id; spadger wait last").assert(0, "");

    let rest = "spadger forget old > said; spadger wait new; spadger output new | wc -c";
    as_tenant(&fleet, "ann", rest).assert(0, "600002\n");
}

#[test]
fn forgetting_a_job_gives_its_room_back() {
    let (fleet, _keeper) = fleet("");
    let size = || fs::metadata(fleet.home.path(STORE)).unwrap().len();
    fleet
        .script("spadger submit 'head -c {} /dev/urandom' ::: 20000000 > id; spadger wait last")
        .assert(0, "");
    assert!(size() > 10_000_000);
    fleet.script("spadger forget last > said").assert(0, "");
    assert!(size() < 200_000, "{}", size());
}

#[test]
fn a_store_has_one_keeper_and_one_that_is_damaged_is_named_and_left_alone() {
    let (fleet, keeper) = fleet("");
    fleet.script("seq 2000 | spadger submit echo > id; spadger cancel last > said").assert(0, "");
    let start = || fleet.home.run(&format!("keeper --join {} --dir k", fleet.addresses()));
    start().assert_refused(1, &["k/store is in use by another keeper"]);
    stop(keeper);

    let path = fleet.home.path(STORE);
    let whole = fs::read(&path).unwrap();
    let overwritten =
        |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let name = whole.windows(4).position(|bytes| bytes == b"echo").unwrap();
    for (damaged, cause) in [
        (Vec::new(), "is damaged"),
        (whole[..whole.len() / 2].to_vec(), "is damaged"),
        (overwritten(0, b"not a database"), "is damaged"),
        (overwritten(3 * 4096, &[0xff; 4096]), "is damaged"),
        (overwritten(name, b"ohce"), "checksum"),
        // SQLite keeps the version there.
        (overwritten(60, &[0, 0, 0, 9]), "format 9"),
    ] {
        fs::write(&path, &damaged).unwrap();
        start().assert_refused(1, &["the store in k/store", cause]);
        assert!(fs::read(&path).unwrap() == damaged, "{cause}");
    }
    fs::remove_file(&path).unwrap();
    start().assert_refused(1, &["jobs.sqlite is missing"]);

    fs::write(&path, &whole).unwrap();
    let keeper = fleet.keeper("k", "");
    fleet.script("spadger submit echo ::: a > id").assert(0, "");
    drop(keeper);
    fs::write(fleet.home.path(&format!("{STORE}-wal")), "").unwrap();
    start().assert_refused(1, &["lacks commits"]);
}

#[test]
fn with_several_keepers_a_job_is_found_at_its_own() {
    let (fleet, _first) = fleet("");
    let second = fleet.keeper("other", "");
    wait_until("it has joined", || {
        (fleet.script("spadger submit --keeper other --name b echo ::: b > b").status == Some(0))
            .then_some(())
    });
    fleet
        .script("spadger submit --keeper k --name a echo ::: a > a; spadger wait a b")
        .assert(0, "");
    fleet.script("spadger output b; spadger output last").assert(0, "b\na\n");
    fleet.script("spadger submit --name c --after b echo ::: c > c; spadger wait c").assert(0, "");
    fleet
        .script("spadger submit --after a --after b echo ::: d")
        .assert_refused(2, &["another keeper"]);

    stop(second);
    fleet.script("spadger output $(cat a)").assert(0, "a\n");
    let listed = fleet.script("spadger jobs --all --json");
    listed.assert_says("cannot reach the keeper other");
    assert_eq!((listed.status, listed.json()["jobs"].as_array().unwrap().len()), (Some(1), 1));
}

#[test]
fn a_fleet_without_a_keeper_says_so() {
    let fleet = Daemons::start(1, 0, 1, "");
    fleet.script("spadger submit echo ::: a").assert_refused(1, &["has no keeper"]);
}

#[test]
fn up_keeps_jobs_from_one_fleet_to_the_next() {
    let home = crate::support::Home::new();
    for (script, printed) in [
        ("spadger submit echo ::: kept > id; spadger wait last", ""),
        ("spadger output last", "kept\n"),
    ] {
        let mut up = home.start("up --workers 1 --allow-commands --keep k --listen 127.0.0.1:0");
        let hint = up.lines_until("spadger submit").pop().unwrap();
        let addresses = hint.split_whitespace().nth(3).unwrap();
        home.script(&format!("export SPADGER_CONNECT={addresses}; {script}")).assert(0, printed);
        up.signal(Signal::INT);
        assert_eq!(up.end().status, Some(0));
    }
}
