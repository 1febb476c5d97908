//! Keys that cap what their tenant holds.

use crate::support::{Daemons, Home, wait_until};

/// Twelve slots and six licences, of which Ann may have three and one.
fn fleet() -> Daemons {
    let fleet = Daemons::with_flags(2, 3, "", "--slots 4 --allow-commands --resource licences=2");
    let made =
        fleet.home.run("keygen ann.key --tenant ann --max-slots 3 --max-resource licences=1");
    made.assert(0, "").assert_says("at most 3 slots and licences=1");
    fleet
}

fn running(fleet: &Daemons) -> u64 {
    let status = fleet.status().json();
    status["workers"].as_array().unwrap().iter().filter_map(|it| it["running"].as_u64()).sum()
}

#[test]
fn a_tenants_clients_share_its_cap_and_only_preemptible_tasks_go_beyond() {
    let fleet = fleet();
    let hog = |flags: &str| {
        fleet.start_script(&format!(
            "exec spadger run --key ann.key {flags} 'sleep 600 #' ::: $(seq 4)"
        ))
    };
    let _runs = [hog("--name one"), hog("--name two")];
    for name in ["one", "two"] {
        let job = fleet.await_job(name, |job| job["waiting_reason"] == "quota");
        assert_eq!(job["waiting_for"], "ann is at its quota of 3 slots and licences=1");
    }
    fleet.await_running(3);
    fleet.script("spadger run echo ::: others").assert(0, "others\n");
    wait_until("only Ann's tasks run", || (running(&fleet) == 3).then_some(()));

    let _spare = hog("--preemptible");
    fleet.await_running(7);
    assert_eq!(running(&fleet), 7);
}

#[test]
fn a_cap_on_a_resource_holds_over_stored_jobs_and_runs_together() {
    let fleet = fleet();
    let _keeper = fleet.keeper("store", "");
    // A task fails if another has the lock.
    let job = "--key ann.key --need licences=1 \"mkdir $PWD/lock && sleep 0.02 && rmdir $PWD/lock #\" ::: $(seq 12)";
    let script = format!(
        "id=$(spadger submit {job}) && spadger run {job} && spadger wait --key ann.key $id"
    );
    fleet.script(&script).assert(0, "");
}

#[test]
fn a_stored_job_says_that_it_waits_for_the_quota() {
    let fleet = fleet();
    let _keeper = fleet.keeper("store", "");
    fleet.script("spadger submit --key ann.key --name naps 'sleep 600 #' ::: $(seq 9)");
    let job =
        fleet.await_job("naps", |job| job["running"] == 3 && job["waiting_reason"] == "quota");
    assert_eq!(job["waiting_for"], "ann is at its quota of 3 slots and licences=1");
}

#[test]
fn a_task_that_could_never_fit_is_refused_at_once() {
    let fleet = fleet();
    for flags in ["--slots-per-task 4", "--gang 4", "--need licences=2"] {
        let ended = fleet.script(&format!("spadger run --key ann.key {flags} touch ::: $PWD/ran"));
        ended.assert_says("quota");
        assert!(ended.status != Some(0) && !fleet.home.path("ran").exists(), "{flags}");
    }
    fleet.script("spadger run --key ann.key --gang 4 --preemptible true ::: a").assert(0, "");
}

#[test]
fn a_cap_that_makes_no_sense_is_refused() {
    let home = Home::new();
    home.run("keygen k");
    for (flags, cause) in [
        ("--max-slots 0", "--max-slots"),
        ("--max-slots -1", "--max-slots"),
        ("--max-slots 99999999999", "--max-slots"),
        ("--max-resource gpus=0", "gpus"),
        ("--max-resource gpus=-1", "an amount is"),
        ("--max-resource gpus=1 --max-resource gpus=2", "twice"),
    ] {
        home.run(&format!("keygen t --key k --tenant ann {flags}")).assert_refused(2, &[cause]);
    }
    assert!(!home.path("t").exists());
}
