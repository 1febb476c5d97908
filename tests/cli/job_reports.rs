//! `spadger report` of a job's tasks: from its JSON, its job log or its keeper.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Daemons, Home};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

fn attempts(trace: &Value) -> Vec<&Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect()
}

#[test]
fn a_run_s_files_and_a_stored_job_all_name_the_slow_worker() {
    let mut fleet = Daemons::with_flags(1, 2, "", "--slots 1 --allow-commands");
    let slow = format!(
        "NAP=0.4 exec spadger worker --join {} --slots 1 --allow-commands --name snail",
        fleet.addresses()
    );
    fleet.workers.push(fleet.home.start_script(&slow));
    fleet.await_whole();
    let _keeper = fleet.keeper("store", "");
    let job = "'sleep ${NAP:-0.02} #' ::: $(seq 100)";
    let script = format!(
        "spadger run --json r.json --joblog r.log {job} && spadger wait $(spadger submit --name naps {job})"
    );
    fleet.script(&script).assert(0, "");
    for source in ["r.json", "r.log", "naps"] {
        let text = fleet
            .script(&format!("spadger report {source} --timeline t.json --html t.html"))
            .stdout;
        assert!(
            text.starts_with("100 tasks in") && text.contains("on 3 workers: none failed"),
            "{text}"
        );
        assert!(text.contains("snail is slow") && text.contains("sleep ${NAP:-0.02}"), "{text}");
        let trace = serde_json::from_str(&fleet.home.read("t.json")).unwrap();
        let pids: BTreeSet<_> =
            attempts(&trace).iter().map(|event| event["pid"].as_u64()).collect();
        assert_eq!((attempts(&trace).len(), pids.len()), (100, 3));
        assert_eq!(fleet.home.read("t.html").matches("<title>task ").count(), 100);
    }
}

#[test]
fn every_attempt_is_recorded_with_its_cause_and_the_time_of_its_files() {
    let fleet = Daemons::with_flags(1, 1, "", "--slots 1 --allow-commands");
    let _keeper = fleet.keeper("store", "");
    let job = "--retries 3 --transferfile input 'sleep 0.05; exit {}' ::: 0 5";
    fleet.script(&format!(
        "seq 99999 > input; spadger run --json r.json {job}; spadger wait $(spadger submit {job})"
    ));
    for source in ["r.json", "last"] {
        let trace = fleet.script(&format!("spadger report {source} --timeline -")).json();
        let mut events = attempts(&trace);
        events.sort_by_key(|event| event["args"]["task"].as_u64());
        let endings = events
            .iter()
            .map(|it| format!("{} {}", it["cat"].as_str().unwrap(), it["args"]["ending"]));
        let expected = [
            r#"succeeded "succeeded""#,
            r#"repeated "exit status 5""#,
            r#"repeated "exit status 5""#,
            r#"failed "exit status 5""#,
        ];
        assert_eq!(Vec::from_iter(endings), expected, "{source}");
        assert!(events.iter().all(|event| event["dur"].as_f64() >= Some(50e3)));
        assert!(events[0]["args"]["files_in_us"].as_f64() > Some(0.0));
        let text = fleet.script(&format!("spadger report {source}")).stdout;
        assert!(text.contains("running in vain") && text.contains("moving files"), "{text}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let home = Home::new();
    home.script("spadger run --json r.json --joblog r.log 'exit {}' ::: 0 0 3");
    for file in ["r.json", "r.log"] {
        let clean = home.run(&format!("report {file}")).stdout;
        assert!(clean.starts_with("3 tasks") && clean.contains("exit status 3"), "{clean}");
        for save in
            ["gzip", r"sed 's/$/\r/'", r"sed '1s/^/\xef\xbb\xbf/'", "iconv -t UTF-16", "sed G"]
        {
            home.script(&format!("{save} < {file} | spadger report -")).assert(0, &clean);
        }
    }
    let torn = home.script("head -c -20 r.json | spadger report -");
    torn.assert_says("cut short");
    assert!(torn.stdout.starts_with("2 tasks"));
}

#[test]
fn what_releases_saved_opens() {
    for file in ["0.1/task.json", "0.2/task.json", "0.1/joblog.tsv", "0.2/joblog.tsv"] {
        let ended = Home::new().run(&format!("report {RELEASED}/{file}"));
        assert!(ended.stdout.contains("Where the time went"), "{file}: {}", ended.stderr);
    }
}

#[test]
fn what_makes_no_sense_for_tasks_is_refused() {
    let home = Home::new();
    home.script(&format!(
        "spadger run --json r.json true ::: 1; cp {RELEASED}/0.2/bench.json .; echo mine > notes"
    ));
    home.script(r#"sed 's/"run_time_us":[0-9.]*/"run_time_us":-1/' r.json > negative.json; (cat r.json; echo oops) > mixed.json"#);
    for (line, cause) in [
        ("r.json --csv x", "--csv"),
        ("r.json bench.json", "by themselves"),
        ("bench.json r.json", "by themselves"),
        ("bench.json --timeline x", "no tasks"),
        ("r.json --timeline r.json", "twice"),
        ("r.json --timeline notes", "not a job's timeline"),
        ("negative.json", "impossible time"),
        ("mixed.json", "line 2"),
        ("absent", "No such file"),
    ] {
        home.run(&format!("report {line}")).assert_refused(2, &[cause]);
    }
    assert_eq!(home.read("notes"), "mine\n");
}

#[test]
fn a_task_that_a_resumed_run_has_mended_counts_once() {
    let home = Home::new();
    let run = "spadger run --json r.json --joblog r.log --resume-failed 'test -e {}' ::: a b";
    home.script(&format!("touch a; {run}; touch b; {run}")).assert(0, "");
    for source in ["r.json", "r.log"] {
        let text = home.run(&format!("report {source}")).stdout;
        assert!(text.starts_with("2 tasks in") && text.contains("none failed"), "{text}");
    }
}

#[test]
fn a_resumed_run_drops_half_a_record_and_keeps_the_columns() {
    let run =
        "spadger run -j1 --json r.json --results r.csv --joblog r.log --resume --colsep , echo";
    for (json, row) in [(r#"{"seq":2,"ar"#, "2,vm,1"), ("", "2,h,1,1,0,0,0,0,echo,c,,\"c\n")] {
        let home = Home::new();
        let tear = format!("printf '{json}' >> r.json; printf '{row}' >> r.csv");
        home.script(&format!("{run} ::: a,b; {tear}; {run} ::: a,b c")).assert(0, "");
        assert!(home.run("report r.json").stdout.starts_with("2 tasks in"));
        let table = home.read("r.csv");
        assert!(table.ends_with(",echo c,c,,\"c\n\",\n"), "{table}");
        assert_eq!(table.matches("\n2,").count(), 1, "{table}");
    }
}

#[test]
fn a_run_with_retries_replays_as_jq_prints_it() {
    let home = Home::new();
    home.script("spadger run --json r.json --retries 2 exit ::: 0 1");
    let pretty = |line| serde_json::to_string_pretty(&serde_json::from_str::<Value>(line).unwrap());
    let text = home.read("r.json");
    let pretty: String = text.lines().map(|line| pretty(line).unwrap() + "\n").collect();
    std::fs::write(home.path("pretty.json"), pretty).unwrap();
    assert_eq!(home.report("sim --workers 1 --trace pretty.json")["tasks"]["succeeded"], 2);
}
