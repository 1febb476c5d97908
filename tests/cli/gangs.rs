//! `--gang` and `--nodes`: commands that start together.

use crate::support::{Daemons, Home};

/// Each member waits until `$SPADGER_GANG_SIZE` members of its task are there.
const MEET: &str = r#"touch "$D/{}.$SPADGER_RANK"; until [ $(ls "$D"/{}.* | wc -l) = $SPADGER_GANG_SIZE ]; do sleep 0.01; done"#;

/// Two schedulers, and three workers of four slots each.
fn fleet() -> Daemons {
    let mut fleet = Daemons::empty().with_schedulers(2, "");
    let flags = "--slots 4 --allow-commands";
    let worker = |name| fleet.worker_with(&format!("{flags} --resource 'card=[{name}]'"));
    fleet.workers = ["a", "b", "c"].map(worker).into();
    fleet.await_whole();
    fleet
}

#[test]
fn members_know_their_ranks_and_where_to_meet() {
    let home = Home::new();
    let show = "'echo {} $SPADGER_RANK/$SPADGER_GANG_SIZE $RANK/$WORLD_SIZE'";
    let printed = "a 0/3 0/3\na 1/3 1/3\na 2/3 2/3\nb 0/3 0/3\nb 1/3 1/3\nb 2/3 2/3\n";
    home.script(&format!("spadger run --gang 3 {show} ::: a b | sort")).assert(0, printed);
    let stored = format!("id=$(spadger submit --gang 3 {show} ::: a b) && spadger wait $id");
    let fleet = fleet();
    let _keeper = fleet.keeper("store", "");
    fleet.script(&format!("{stored} && spadger output $id | sort")).assert(0, printed);

    let meeting = "'echo $SPADGER_GANG_HOSTS $MASTER_ADDR $MASTER_PORT #'";
    let said = home.script(&format!("spadger run --gang 2 {meeting} ::: a | uniq")).stdout;
    let [hosts, first, port] = said.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("the members disagree: {said}")
    };
    assert_eq!(hosts, format!("{first},{first}"));
    assert!(port.parse::<u16>().unwrap() >= 1024);
}

#[test]
fn a_stored_job_sends_no_more_gangs_than_fit() {
    let fleet = fleet();
    let _keeper = fleet.keeper("store", "");
    let submit = "spadger submit --gang 6 'echo {%} #' ::: $(seq 8)";
    let script = format!("spadger wait $({submit}) && spadger output last | sort -u");
    fleet.script(&script).assert(0, "1\n2\n");
}

#[test]
fn two_runs_of_gangs_of_eight_share_twelve_slots() {
    let run = format!("spadger run --gang 8 --env D=$PWD '{MEET}'");
    let script = format!("{run} ::: a b c & {run} ::: d e f && wait $! && ls ?.? | wc -l");
    fleet().script(&script).assert(0, "48\n");
}

#[test]
fn with_nodes_each_member_has_a_worker_of_its_own() {
    let fleet = fleet();
    let run = "spadger run --nodes 3 --need card=0.1 'echo {} $SPADGER_RESOURCE_CARD' ::: 1 2";
    fleet.script(&format!("{run} | sort | xargs")).assert(0, "1 a 1 b 1 c 2 a 2 b 2 c\n");
}

#[test]
fn a_member_that_fails_stops_the_rest_and_a_retry_is_of_them_all() {
    let fleet = fleet();
    let meet = MEET.replace("{}", "{}$SPADGER_ATTEMPT");
    let task = format!(
        "'{meet}; case $SPADGER_ATTEMPT.$SPADGER_RANK in 1.2) exit 7;; 1.*) sleep 600;; esac'"
    );
    let failed = fleet.script(&format!("spadger run --gang 5 --env D=$PWD {task} ::: a"));
    failed.assert(1, "").assert_says("rank 2, on ");
    failed.assert_says("exit status 7");
    let retried = format!("spadger run --gang 5 --retries 2 --env D=$PWD {task} ::: b");
    fleet.script(&format!("{retried} && ls b?.? | wc -l")).assert(0, "10\n");
}

#[test]
fn only_the_first_member_returns_files_and_no_others_result_is_dropped_silently() {
    let fleet = fleet();
    let run = "spadger run --gang 3 --return {}";
    let script = format!("{run} '(test $RANK != 0 || echo whole) > {{}}' ::: out && cat out");
    fleet.script(&script).assert(0, "whole\n");
    let shards = fleet.script(&format!("{run} 'mkdir {{}}; echo part > {{}}/$RANK' ::: shards"));
    shards.assert(1, "").assert_says("only rank 0 of a gang returns files");
}

#[test]
fn a_gang_that_could_never_start_says_so_and_starts_nothing() {
    let fleet = fleet();
    for (flags, cause) in [
        ("--gang 13", "a gang of 13 could never start: the workers have room for 12 at once"),
        ("--gang 4 --slots-per-task 3", "room for 3 at once"),
        ("--nodes 4", "a gang on 4 workers could never start: only 3 could run it"),
    ] {
        let script = format!("spadger run --wait-for-worker 0 {flags} touch ::: $PWD/ran");
        fleet.script(&script).assert_says(cause);
        assert!(!fleet.home.path("ran").exists());
    }
}

#[test]
fn a_size_that_makes_no_sense_is_refused() {
    let home = Home::new();
    for flags in ["--gang 0", "--gang -2", "--gang 1025", "--nodes 0", "--gang 1.5", "--gang x"] {
        let flag = flags.split(' ').next().unwrap();
        home.run(&format!("run {flags} touch ::: ran")).assert_refused(255, &[flag]);
        home.run(&format!("sim {flags}")).assert_refused(2, &[flag]);
    }
    home.run("run --gang 2 --handler h=cat ::: a").assert_refused(255, &["not calls of a handler"]);
    home.run("sim --workers 2 --gang 9").assert_refused(2, &["could never start"]);
    assert!(!home.path("ran").exists());
}

#[test]
fn a_report_of_gangs_does_not_call_the_workers_idle() {
    let run = Home::new().report("sim --workers 10 --gang 2 --duration 1s");
    assert!(run["worker_use"].is_null() && run["slot_utilization"].as_f64() > Some(0.3));
}
