//! `spadger allocate`. Scripts stand in for Slurm, and run each job here. `deploy/slurm/trial.sh` uses the real one.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Daemons, Signal, wait_until};

/// A cluster of one node with four CPUs, whose jobs get two each. A job starts once the file `free` exists.
const SLURM: &str = r#"#!/bin/bash
case $(basename "$0") in
sbatch)
    script=$(cat)
    if [[ $* == *--test-only* ]]; then
        echo 'sbatch: Job 1 to start at 2027-01-02T16:25:53 using 2 processors on nodes n1 in partition all' >&2
        exit
    fi
    id=$(($(ls jobs | wc -l) + 1))
    echo PENDING > jobs/$id
    echo $id
    {
        until [ -e free ] || [ "$(< jobs/$id)" != PENDING ]; do sleep 0.05; done
        [ "$(< jobs/$id)" = PENDING ] || exit
        echo RUNNING > jobs/$id
        SLURMD_NODENAME=n1 SLURM_JOB_ID=$id SLURM_CPUS_ON_NODE=2 bash -c "$script"
        echo COMPLETED > jobs/$id
    } &> /dev/null & ;;
sinfo) echo 'n1|4|4000|(null)|NO|n/a|infinite|(null)' ;;
squeue) for id in $(ls jobs); do echo "$id|$(< jobs/$id)|n1|None"; done ;;
scancel) [[ ${*: -1} == -* ]] && ids=$(ls jobs) || ids=${*: -1}
    for id in $ids; do sed -i s/PENDING/CANCELLED/ jobs/$id; done ;;
esac
"#;

const ALLOCATE: &str =
    "PATH=$PWD/slurm:$PATH exec spadger allocate --max-workers 3 --idle-timeout 1s";

fn cluster() -> Daemons {
    let fleet = Daemons::start(1, 0, 1, "");
    for folder in ["slurm", "jobs"] {
        std::fs::create_dir(fleet.home.path(folder)).unwrap();
    }
    for command in ["sbatch", "scancel", "scontrol", "sinfo", "squeue"] {
        let path = fleet.home.path(&format!("slurm/{command}"));
        std::fs::write(&path, SLURM).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    fleet
}

fn await_jobs(fleet: &Daemons, states: &str) {
    let are_so = || fleet.script("cat jobs/* | xargs").stdout.trim() == states;
    wait_until(&format!("the jobs are {states}"), || are_so().then_some(()));
}

#[test]
fn a_run_waits_for_the_workers_that_it_needs_and_they_leave_when_idle() {
    let fleet = cluster();
    let mut allocator = fleet.start_script(ALLOCATE);
    allocator.log_until("asking Slurm");
    fleet.script(ALLOCATE).assert_refused(2, &["is running already"]);
    let mut too_wide =
        fleet.start_script("exec spadger run --slots-per-task 3 --wait-for-worker 1h echo ::: x");
    too_wide.log_until("Of those that it can get, no worker allows commands and has 3 slots");
    allocator.log_until("no worker allows commands and has 3 slots");

    let mut run = fleet.start_script("spadger run -k --wait-for-worker 300ms echo ::: 1 2 3");
    run.log_until("waiting for one that the fleet has asked for");
    await_jobs(&fleet, "PENDING PENDING");
    fleet.script("touch free");
    run.end().assert(0, "1\n2\n3\n");
    await_jobs(&fleet, "COMPLETED COMPLETED");

    drop(too_wide);
    let _keeper = fleet.keeper("store", "");
    fleet.script("rm free; spadger submit echo ::: $(seq 100) > /dev/null").assert(0, "");
    await_jobs(&fleet, "COMPLETED COMPLETED PENDING PENDING PENDING");
    allocator.signal(Signal::TERM);
    assert_eq!(allocator.end().status, Some(0));
    await_jobs(&fleet, "COMPLETED COMPLETED CANCELLED CANCELLED CANCELLED");
}

#[test]
fn without_slurm_it_says_so() {
    let fleet = Daemons::start(1, 0, 1, "");
    fleet
        .home
        .script("PATH=$(dirname $(command -v spadger)) spadger allocate --max-workers 1")
        .assert_refused(2, &["cannot start Slurm's sbatch"]);
    fleet.script("spadger allocate --max-workers 0").assert_refused(2, &["--max-workers"]);
}
