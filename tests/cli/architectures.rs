//! `sim` with the models of other schedulers.

use serde_json::{Value, json};

use crate::support::{Home, all_succeeded, figure};

const SMALL: &str = "sim --workers 40 --duration 2s";

#[test]
fn all_policies_get_the_same_jobs_and_costs_and_one_is_named_best() {
    let home = Home::new();
    let ended = home.run(&format!("{SMALL} --policy all --json r.json --html r.html"));
    let report: Value = serde_json::from_str(&home.read("r.json")).unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 11);
    for run in runs {
        all_succeeded(run);
        assert_eq!(run["histograms"]["ideal_response"], runs[0]["histograms"]["ideal_response"]);
        assert_eq!(figure(run, "settings/decision_per_job_secs"), 100e-6);
        assert!(figure(run, "waste/scheduler_utilization") > 0.0);
        assert_eq!(run["waste"]["conflicts"].is_u64(), run["policy"] == "shared-state");
        assert_eq!(run["waste"]["declined_offers"].is_u64(), run["policy"] == "offers");
    }
    let mean = |run: &&Value| figure(run, "job_response_us/mean") as u64;
    let best =
        format!("{} did best", runs.iter().min_by_key(mean).unwrap()["policy"].as_str().unwrap());
    let last = ended.stdout.lines().last().unwrap();
    assert!(last.starts_with(&best) && last.contains(" because "), "{}", ended.stdout);
    assert!(
        ended.stdout.contains("mean job delay (log scale)") && home.read("r.html").contains(&best)
    );
    assert_eq!(home.run("report r.json").stdout, ended.stdout);
}

#[test]
fn our_policies_pay_for_decisions_only_in_a_study() {
    let home = Home::new();
    let [free, slow] = ["", "--decision-per-job 5ms"].map(|flags| {
        home.report(&format!("{SMALL} --rate 20 --arrivals even --task sleep:1ms {flags}"))
    });
    assert_eq!(
        (&free["waste"], &slow["settings"]["decision_per_task_secs"]),
        (&json!(null), &json!(0.0))
    );
    let extra = figure(&slow, "job_response_us/p50") - figure(&free, "job_response_us/p50");
    assert!((extra - 5e3).abs() < 20.0, "{extra}");
}

#[test]
fn a_scheduler_that_cannot_keep_up_is_named_as_the_limit() {
    let ended =
        Home::new().run(&format!("{SMALL} --policy monolithic --decision-per-job 20ms --json -"));
    assert_eq!(
        (ended.status, &ended.json()["runs"][0]["limited_by"]),
        (Some(1), &json!("scheduler"))
    );
    // The backlog is no part of the network's time, which is one decision and a round trip.
    assert_eq!(figure(&ended.json(), "runs/0/task_time_us/network"), 21_010.0);
}

#[test]
fn what_a_model_lacks_is_refused() {
    let home = Home::new();
    let stream = "[[stream]]\nrate = 10\ndecision_per_job = '1ms'\n";
    std::fs::write(home.path("s.toml"), format!("{stream}{stream}tenant = 'ann'\n")).unwrap();
    for (line, cause) in [
        ("bench --policy offers", "runs only in `spadger sim`"),
        ("bench --scenario s.toml", "only `spadger sim` has decision costs"),
        ("sim --policy monolithic --scenario s.toml", "monolithic has no fair shares"),
        ("sim --policy offers --priority 1", "offers has no priorities"),
        ("sim --policy all --slots-per-task 2", "hybrid has no tasks of several slots"),
        ("sim --policy requests --prefer name=worker-1", "no preferred workers"),
        ("sim --policy shared-state --timeout 1s", "no timeouts"),
        ("sim --policy monolithic --preemptible", "no preemption"),
        ("sim --policy monolithic --probe-ratio 3", "--probe-ratio"),
        ("sim --policy flow --gang 2", "no gangs"),
        ("sim --policy hybrid --chaos", "--chaos"),
        ("sim --policy hybrid --staleness 1ms", "a setting of --policy shared-state"),
        ("sim --policy hybrid --short-partition 100%", "below 1"),
        ("sim --policy shared-state --commit never", "incremental, all-or-nothing, queue"),
    ] {
        home.run(line).assert_refused(2, &[cause]);
    }
}

#[test]
fn a_model_is_not_compared_with_a_fleet_that_gets_other_jobs() {
    for flags in ["--cells 4", "--clients 2"] {
        let ended = Home::new().run(&format!("{SMALL} --policy adaptive,offers {flags}"));
        ended.assert_refused(2, &["one cell and one client"]);
    }
}
