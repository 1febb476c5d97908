//! Fleets in which one worker is broken.

use crate::support::{Daemons, Process, http_get, wait_until};

/// Two healthy workers, and one called `sick` that has `flags` and these `variables`.
fn fleet(variables: &str, flags: &str) -> (Daemons, Process) {
    let fleet = Daemons::with_flags(2, 2, "--metrics 127.0.0.1:0", "--allow-commands --slots 2");
    let join = fleet.addresses();
    let worker =
        format!("spadger worker --join {join} --name sick --allow-commands --slots 2 {flags}");
    let sick = fleet.home.start_script(&format!("{variables} exec {worker}"));
    fleet.script("spadger status --wait-for-workers 3 > /dev/null").assert(0, "");
    (fleet, sick)
}

const FAILS_THERE: &str =
    "'test -z \"$SICK\" || { echo no licence >&2; exit 3; }; sleep 0.1; : {}'";

#[test]
fn a_worker_that_fails_every_command_is_shunned_and_named_everywhere() {
    let (mut fleet, mut sick) = fleet("SICK=1", "");
    let cause = "it fails tasks that other workers complete: exit status 3 (no licence)";
    let ended = fleet.script(&format!("spadger run --retries 2 {FAILS_THERE} ::: $(seq 60)"));
    ended.assert(0, "").assert_says(&format!("worker \"sick\" was shunned: {cause}"));
    sick.log_until(cause);
    assert!(fleet.script("spadger status").stdout.contains(cause));

    let _run =
        fleet.start_script(&format!("exec spadger run {FAILS_THERE} ::: $(seq 9999) 2> log"));
    let is_shunned = || fleet.script("spadger status").stdout.contains("sick (shunned)");
    wait_until("the shun", || is_shunned().then_some(()));
    let metrics = fleet.schedulers[0].0.metrics_address();
    let line = format!("shunning_clients{{worker=\"sick\",cause=\"{cause}\"}} 1");
    wait_until("the metric", || http_get(&metrics, "/metrics").1.contains(&line).then_some(()));
}

#[test]
fn no_task_fails_for_a_cache_that_is_too_small() {
    let (fleet, mut sick) = fleet("", "--cache-size 1MiB");
    let run = "seq 400000 > big; spadger run --basefile big 'test -s big; sleep 0.05; : {}' ::: $(seq 30)";
    fleet.script(run).assert(0, "");
    sick.log_until("a larger --cache-size");
    assert!(fleet.script("spadger status").stdout.contains("a larger --cache-size"));
}

#[test]
fn a_cache_folder_that_has_been_deleted_is_made_again() {
    let (fleet, mut sick) = fleet("", "--cache-dir cache");
    let run = "echo hello > a; spadger run --require name=sick --transfer cat ::: a";
    for deleted in ["nothing", "cache/*/*/*/blobs/*", "cache/*/*", "cache/*", "cache"] {
        fleet.script(&format!("rm -rf {deleted}; {run}")).assert(0, "hello\n");
    }
    sick.log_until("had been deleted, and is made again");
}

#[test]
fn excluded_workers_get_no_tasks() {
    let (fleet, _sick) = fleet("SICK=1", "--label rack=old");
    for flags in
        ["--exclude name=sick", "--exclude rack=none --exclude rack=old", "--exclude rack={}"]
    {
        let run = format!("yes old | head -20 | spadger run {flags} 'test -z \"$SICK\" && : {{}}'");
        fleet.script(&run).assert(0, "");
    }
    let run = "spadger run --wait-for-worker 0 --require name=sick --exclude rack=old echo ::: a";
    fleet.script(run).assert(255, "").assert_says("has name=sick and lacks rack=old");
}
