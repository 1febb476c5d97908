//! Memory, devices and other resources, with real commands and handlers.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Daemons, Home, figure, http_get, wait_until};

/// Fails if another task has the same device meanwhile.
const LOCKS_ITS_GPU: &str =
    "'mkdir gpu$CUDA_VISIBLE_DEVICES && sleep 0.0{} && rmdir gpu$SPADGER_RESOURCE_GPUS'";
/// Holds so many megabytes in a child.
const HOG: &str = "'head -c {}000000 /dev/zero | tail -c {}000000 | (sleep 1; cat) | wc -c'";

fn results(home: &Home) -> Vec<Value> {
    home.read("r.json").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn no_device_is_given_out_twice_here_or_on_a_fleet() {
    let home = Home::new();
    let line = format!("--need gpus=1 {LOCKS_ITS_GPU} ::: 1 2 3 4 5 6 7 8 9");
    home.script(&format!("spadger run -j 6 --resource 'gpus=[0,1]' {line}")).assert(0, "");
    let fleet = Daemons::with_flags(2, 1, "", "--slots 6 --allow-commands --resource gpus=[0,1]");
    fleet.script(&format!("spadger run {line}")).assert(0, "");
}

#[test]
fn a_task_is_told_what_it_has_and_its_needs_may_come_from_a_column() {
    let home = Home::new();
    std::fs::write(home.path("in.csv"), "gpus,mem\n0.5,1GiB\n2,5MB\n1,lots\n3,1GB\n").unwrap();
    let ended = home.script(
        "spadger run -k --csv --header : --resource 'gpus=[a,b]' --resource mem=2GiB --need 'gpus={gpus}' --need 'mem={mem}' \
         'echo $SPADGER_RESOURCE_GPUS $SPADGER_RESOURCE_MEM; : {gpus}' :::: in.csv",
    );
    ended.assert(2, "a 1073741824\na,b 5000000\n");
    ended.assert_says("--need mem: \"lots\" is no amount");
    ended.assert_says(
        "no worker has gpus=3 and mem=1GB (the most that any has is gpus=2 and mem=2GiB)",
    );
}

#[test]
fn fractions_share_a_device() {
    let meet =
        "'touch {}; until [ -e a -a -e b ]; do sleep 0.01; done; echo $CUDA_VISIBLE_DEVICES'";
    let line = format!("spadger run -j 2 --resource gpus=2 --need gpus=0.5 {meet} ::: a b");
    Home::new().script(&line).assert(0, "0\n0\n");
}

#[test]
fn a_warm_handler_keeps_its_device() {
    let handler = "h='while read -r _; do sleep 0.01; echo ok $$ $SPADGER_RESOURCE_GPUS; done'";
    let ended = Home::new().script(&format!(
        "seq 40 | spadger run -j 4 --resource 'gpus=[x,y]' --need gpus=1 --handler {handler}"
    ));
    let pairs: BTreeSet<_> =
        ended.stdout.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let mut devices: Vec<_> = pairs.iter().map(|&(_, device)| device).collect();
    devices.sort_unstable();
    assert_eq!(devices, ["x", "y"], "{pairs:?}");
}

#[test]
fn a_command_over_its_memory_is_stopped_and_its_neighbour_lives() {
    let home = Home::new();
    let ended = home.script(&format!(
        "spadger run -j 2 --resource mem=1GB --need mem=100MB --json r.json {HOG} ::: 300 60"
    ));
    ended.assert(1, "60000000\n").assert_says("out of memory: it asked for 100MB");
    let mut results = results(&home);
    results.sort_by_key(|result| result["seq"].as_u64());
    assert_eq!((&results[0]["status"], &results[0]["signal"]), (&"failed".into(), &9.into()));
    assert!(figure(&results[0], "peak_memory_bytes") > 100e6);
    assert!((60e6..100e6).contains(&figure(&results[1], "peak_memory_bytes")));
    assert!(figure(&results[1], "cpu_time_us") > 0.0);
}

#[test]
fn status_and_the_metrics_show_what_is_in_use() {
    let fleet = Daemons::start(1, 0, 1, "");
    let flags =
        "--allow-commands --resource licences=4 --resource gpus=[0,1] --metrics 127.0.0.1:0";
    let mut worker = fleet.worker_with(flags);
    let metrics = worker.metrics_address();
    let _run = fleet.start_script("spadger run --need licences=1.5 --need gpus=1 sleep ::: 600");
    let resources = wait_until("it runs", || {
        let resources = fleet.status().json()["workers"][0]["resources"].clone();
        (resources["licences"]["used"] == 1.5).then_some(resources)
    });
    assert_eq!(
        resources["gpus"],
        serde_json::json!({"total": 2.0, "used": 1.0, "devices": ["0", "1"]})
    );
    assert!(figure(&resources, "mem/total") > 1e6);
    assert!(fleet.script("spadger status").stdout.contains("gpus 1/2, licences 1.5/4, mem 0/"));
    let (_, page) = http_get(&metrics, "/metrics");
    assert!(page.contains("spadger_worker_used_resources{resource=\"licences\"} 1.5\n"));
    assert!(page.contains("spadger_worker_resources{resource=\"gpus\"} 2\n"));
}

#[test]
fn a_need_or_a_resource_that_cannot_be_right_is_refused_before_anything_runs() {
    let home = Home::new();
    for (line, status, cause) in [
        ("run --need mem=4GX touch ::: ran", 255, "unit \"GX\" is unknown"),
        ("run --need mem=4000 touch ::: ran", 255, "needs a unit, such as 4000MiB"),
        ("worker --resource mem=64", 2, "needs a unit"),
        ("sim --need mem=4000", 2, "needs a unit"),
        ("run --need mem=-1 touch ::: ran", 255, "an amount is"),
        ("run --need mem=1G --need mem=2G touch ::: ran", 255, "given twice"),
        ("run --resource gpus=[0,0] touch ::: ran", 255, "listed twice"),
        ("run --connect 127.0.0.1:1 --resource x=1 touch ::: ran", 255, "local run"),
        ("worker --resource mem=1e30", 2, "an amount is"),
        ("worker --resource x=1 --resource x=2", 2, "given twice"),
        ("sim --need gpus", 2, "NAME=AMOUNT"),
        ("sim --resource mem=1GB --need mem=2GB", 2, "the most that any has is mem=1GB"),
        ("sim --policy offers --resource x=1 --need x=1", 2, "has no resources"),
    ] {
        home.run(line).assert_refused(status, &[cause]);
    }
    assert!(!home.path("ran").exists());
}

#[test]
fn a_task_is_told_its_slots_and_gets_as_many_threads_unless_those_are_set() {
    let show = "echo $SPADGER_TASK_SLOTS ${OMP_NUM_THREADS--} ${MKL_NUM_THREADS--}";
    let command = format!("'{show} #'");
    let handler =
        format!("--handler h='while read -r _; do {}; done'", show.replace("echo", "echo ok"));
    for (start, task, shown) in [
        ("spadger run", &command, "1 - -\n"),
        ("spadger run", &handler, "1 - -\n"),
        ("spadger run -j4 --slots-per-task 3", &command, "3 3 3\n"),
        ("spadger run -j4 --slots-per-task 3", &handler, "3 3 3\n"),
        ("MKL_NUM_THREADS=7 spadger run -j4 --slots-per-task 3", &command, "3 3 7\n"),
        ("spadger run -j4 --slots-per-task 3 --env OMP_NUM_THREADS=2", &command, "3 2 3\n"),
    ] {
        Home::new().script(&format!("{start} {task} ::: a")).assert(0, shown);
    }
}

#[test]
fn memory_is_read_as_slurm_writes_it_or_refused() {
    let line = "spadger run -k --need mem={} 'echo $SPADGER_RESOURCE_MEM #' ::: 400M 4000 400MB";
    Home::new().script(line).assert(1, "419430400\n400000000\n").assert_says("needs a unit");
}
