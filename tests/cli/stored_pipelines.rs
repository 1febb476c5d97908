//! Stored jobs that come after others.

use serde_json::Value;

use crate::support::{Home, wait_until};

fn job(home: &Home, name: &str) -> Value {
    let listed = home.run("jobs --all --json").json();
    listed["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name).unwrap().clone()
}

/// Three steps, of which the first has failed for the value 2.
fn blocked_pipeline() -> Home {
    let home = Home::new();
    let script = "set -e; exec > ids; touch ok.1 ok.3
        spadger submit --name a 'test -e ok.{} && echo a{} >> done' ::: 1 2 3
        spadger submit --name b --after-each a 'echo b{} >> done' ::: 1 2 3
        spadger submit --name c --after last 'echo c >> done'";
    home.script(script).assert(0, "");
    home.run("wait a").assert(1, "");
    wait_until("the other tasks have followed", || {
        (job(&home, "b")["succeeded"] == 2).then_some(())
    });
    home
}

#[test]
fn the_jobs_behind_a_failure_wait_and_go_on_once_it_is_mended() {
    let home = blocked_pipeline();
    let (a, b, c) = (job(&home, "a"), job(&home, "b"), job(&home, "c"));
    assert_eq!([&a["state"], &b["state"], &c["state"]], ["failed", "waiting", "waiting"]);
    let after_a =
        format!("it comes after {} (a), which has 1 failed task", a["id"].as_str().unwrap());
    assert_eq!((&b["waiting_reason"], &b["waiting_for"]), (&"after".into(), &after_a.into()));
    let behind = c["waiting_for"].as_str().unwrap();
    assert!(behind.contains("(b), and so after") && behind.ends_with("1 failed task"), "{behind}");
    home.start("wait c").log_until("(a), which has 1 failed task");
    assert_eq!(c["stored"]["after"][0], b["id"]);
    home.script("sort done | xargs").assert(0, "a1 a3 b1 b3\n");
    home.run("jobs --status b").assert(0, "running\n");

    home.script("touch ok.2; spadger retry a > said; spadger wait a b c").assert(0, "");
    home.script("tail -3 done | xargs").assert(0, "a2 b2 c\n");
    home.run("jobs --status a").assert(0, "success\n");
    home.run("jobs").assert(0, "There are no jobs.\n");
}

#[test]
fn the_jobs_behind_one_that_is_cancelled_or_forgotten_end_and_say_why() {
    for (order, cause) in
        [("cancel", "(a), which was cancelled"), ("forget", "(a), which has been forgotten")]
    {
        let home = blocked_pipeline();
        assert_eq!(home.run(&format!("{order} a")).status, Some(0));
        home.run("wait b").assert(255, "").assert_says(cause);
        home.run("wait c").assert(255, "").assert_says("(b), which was cancelled");
        home.run("retry b").assert_refused(1, &["it comes after"]);
        home.script("sort done | xargs").assert(0, "a1 a3 b1 b3\n");
    }
}

#[test]
fn a_cancelled_pipeline_can_be_retried_from_its_start() {
    let home = blocked_pipeline();
    home.script("spadger cancel a > said; touch ok.2; spadger retry c b a >> said; spadger wait c")
        .assert(0, "");
    home.script("sort done | xargs").assert(0, "a1 a2 a3 b1 b2 b3 c\n");
}

#[test]
fn an_order_that_cannot_be_carried_out_whole_changes_nothing() {
    let home = blocked_pipeline();
    let before = home.script("spadger jobs --all | cut -c1-30").stdout;
    for order in ["cancel", "forget", "retry"] {
        home.run(&format!("{order} a 0123456789")).assert_refused(2, &["0123456789"]);
    }
    home.run("forget a b").assert_refused(1, &["has not ended"]);
    home.run("submit --after-each a echo ::: 1 2 3 4").assert_refused(2, &["has only 3 tasks"]);
    assert_eq!(home.script("spadger jobs --all | cut -c1-30").stdout, before);
}

#[test]
fn cancelling_stops_the_running_tasks_and_keeps_what_they_printed() {
    let home = Home::new();
    home.script("spadger submit -j 1 'echo $$ > pid; echo begun {}; exec sleep 600' ::: 1 2 > id")
        .assert(0, "");
    wait_until("it has printed", || home.run("output last").stdout.contains("begun").then_some(()));
    assert_eq!(job(&home, "echo")["running"], 1);
    home.script("spadger cancel last > said; kill -0 $(cat pid)").assert(1, "");
    home.run("wait last").assert(255, "").assert_says("cancelled by");
    home.run("output last").assert(0, "begun 1\n").assert_says("task 1: cancelled");
}

#[test]
fn tasks_are_not_paired_where_their_numbers_do_not_follow_the_values() {
    let home = Home::new();
    home.script("spadger submit --name plain echo ::: 1 2 > id").assert(0, "");
    for flag in ["--shuf", "-X", "-m"] {
        let submit = |flags: &str| home.run(&format!("submit {flags} echo ::: 1 2"));
        submit(&format!("{flag} --after-each plain")).assert_refused(2, &["cannot be paired"]);
        assert_eq!(submit(&format!("{flag} --after plain")).status, Some(0));
        submit("--after-each last").assert_refused(2, &["cannot be paired"]);
    }
}
