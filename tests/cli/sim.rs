//! `spadger sim`, and the parts of the report that are easiest to pin in virtual time.

use crate::support::{Home, all_succeeded, figure};

const SMALL: &str = "sim --workers 20 --duration 2s";

#[test]
fn one_seed_gives_the_same_bytes() {
    let home = Home::new();
    let bytes = |flags: &str| {
        let ended = home.run(&format!("{SMALL} --load 50%,0.9 --policy adaptive,batch --jitter 100us --json r.json --hlog r.hlog {flags}"));
        (ended.stdout, ["r.json", "r.hlog"].map(|name| std::fs::read(home.path(name)).unwrap()))
    };
    assert!(
        bytes("") == bytes("")
            && bytes("--chaos") == bytes("--chaos")
            && bytes("") != bytes("--seed 2")
    );
}

#[test]
fn every_policy_gets_the_same_jobs() {
    let report =
        Home::new().run(&format!("{SMALL} --policy adaptive,sparrow,random --json -")).json();
    let runs = report["runs"].as_array().unwrap();
    assert!(
        runs.len() == 3
            && runs.iter().all(|run| run["histograms"]["ideal_response"]
                == runs[0]["histograms"]["ideal_response"])
    );
}

#[test]
fn lists_make_one_table_and_repeats_show_their_spread() {
    let table = Home::new()
        .run(&format!("{SMALL} --policy adaptive,sparrow --load 0.5,0.7 --repeat 2"))
        .stdout;
    let rows = |start: &str| table.lines().filter(|line| line.starts_with(start)).count();
    assert_eq!(
        [rows("policy"), rows("adaptive"), rows("sparrow"), rows("  min"), rows("  max")],
        [1, 2, 2, 4, 4],
        "{table}"
    );
}

#[test]
fn an_idle_fleet_costs_four_hops() {
    let run = Home::new()
        .report("sim --rate 1 --arrivals even --task sleep:1s --rtt 10ms --warmup 0 --duration 1s");
    assert!(
        (figure(&run, "job_delay_us/p50") - 20_000.0).abs() < 20.0
            && run["packets_per_task"].is_null()
    );
}

#[test]
fn no_sample_is_null_and_not_a_number_in_disguise() {
    let (home, line) = (Home::new(), "sim --rate 0.001 --duration 1ms");
    let run = home.report(line);
    assert!(run["job_response_us"]["count"] == 0 && run["job_response_us"]["p99"].is_null());
    assert!(home.run(line).stdout.contains("No job succeeded"));
}

#[test]
fn months_of_virtual_time_cost_only_their_tasks() {
    let home = Home::new();
    std::fs::write(home.path("t.csv"), "job,arrival,duration\n1,0,30d\n2,1,30d\n3,90d,2h\n")
        .unwrap();
    let run = home.report("sim --trace t.csv --workers 1 --slots 1");
    all_succeeded(&run);
    assert!(
        figure(&run, "messages_per_task") < 20.0
            && (figure(&run, "job_response_us/max") / 86_400e6 - 60.0).abs() < 0.1
    );
}

#[test]
fn a_trace_is_over_with_its_last_outcome_and_any_run_after_a_century() {
    let home = Home::new();
    std::fs::write(home.path("t.tr"), "0 1 10 10\n").unwrap();
    assert_eq!(
        figure(&home.report("sim --trace t.tr --duration 1h --rtt 0"), "measured_secs"),
        10.0
    );
    let endless =
        home.run("sim --workers 1 --slots 1 --task sleep:3650d --in-flight 100 --warmup 0");
    assert!(
        endless.status == Some(1) && endless.stdout.contains("unfinished at the end"),
        "{}",
        endless.stderr
    );
}

#[test]
fn chaos_shows_in_the_tail_and_costs_no_task() {
    let home = Home::new();
    let [calm, schedulers, workers] = ["", "--chaos schedulers", "--chaos workers"]
        .map(|flags| home.report(&format!("{SMALL} --schedulers 2 --load 0.5 {flags}")));
    assert_eq!([&calm, &schedulers].map(all_succeeded), [0.0, 0.0]);
    assert!(
        all_succeeded(&workers) > 0.0
            && figure(&schedulers, "job_delay_us/max") > figure(&calm, "job_delay_us/max")
    );
}

#[test]
fn more_tasks_in_flight_are_advised_only_where_they_would_help() {
    for (in_flight, helps) in [(10, true), (1000, false)] {
        let line =
            "sim --workers 10 --task sleep:1ms --policy sparrow --warmup 100ms --duration 100ms";
        let said = Home::new().run(&format!("{line} --in-flight {in_flight}")).stdout;
        assert!(
            said.contains("round trips") && said.contains("raise --in-flight") == helps,
            "{said}"
        );
    }
}

#[test]
fn efficiency_counts_the_lengths_of_the_tasks_that_succeeded() {
    let home = Home::new();
    let line = "sim --workers 10 --tasks-per-job 4 --rate 400 --arrivals even --duration 20s";
    let halves = "--task sleep:mix:50%=1s,50%=10ms --timeout 30ms --retries 0";
    for (flags, expected) in [("--task sleep:50ms", 0.5), (halves, 0.05)] {
        let run = home.report(&format!("{line} {flags}"));
        let efficiency = figure(&run, "efficiency");
        assert!((efficiency / expected - 1.0).abs() < 0.03, "{flags}: {efficiency}");
        assert_eq!(figure(&run, "run_time_ratio"), 1.0);
    }
    assert!(home.report(&format!("{line} --task noop"))["efficiency"].is_null());
    let said = home.run(&format!("{line} --task sleep:50ms")).stdout;
    assert!(said.contains("efficiency  50.0%") && !said.contains("Warning"), "{said}");
}

#[test]
fn failed_jobs_leave_no_ratio_to_the_ideal_and_are_named_as_the_limit() {
    let line =
        "sim --workers 10 --task sleep:mix:50%=1s,50%=10ms --timeout 30ms --retries 0 --rate 20";
    let said = Home::new().run(line).stdout;
    assert!(said.contains("limited by  failures") && !said.contains("over ideal"), "{said}");
}

#[test]
fn tasks_that_queue_beside_idle_slots_are_placed_unevenly() {
    let home = Home::new();
    for (in_flight, limit) in [(400, "placement"), (40, "in-flight")] {
        let line = format!("sim --workers 100 --in-flight {in_flight} --policy random --rtt 1us");
        assert_eq!(home.report(&line)["limited_by"], limit);
    }
}

#[test]
fn a_run_whose_queues_still_grow_has_not_settled() {
    let home = Home::new();
    let line = "sim --workers 100 --tasks-per-job 10 --same-duration --policy random";
    let growing = home.run(&format!("{line} --load 0.95"));
    assert!(growing.stdout.contains("has not settled"), "{}", growing.stdout);
    assert_eq!(growing.status, Some(0));
    assert_eq!(home.report(&format!("{line} --load 0.5"))["settled"], true);
}

#[test]
fn each_combination_of_the_lists_is_a_run_and_each_list_a_column() {
    let home = Home::new();
    let lists = "--slots 1,2 --rtt 1ms,2ms --tasks-per-job 1,2..3 --in-flight 4,8 \
        --task sleep:mix:50%=1ms,50%=3ms --task sleep:5ms";
    let said = home.run(&format!("sim --workers 2 --duration 100ms {lists} --json r.json")).stdout;
    let starts_a_line = |cells: &str| {
        let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        said.lines().map(line).any(|line| line.starts_with(cells))
    };
    assert!(starts_a_line("policy slots rtt tasks/job task in flight tasks/s"), "{said}");
    assert!(starts_a_line("adaptive 2 2ms 2..3 sleep:5ms 8 "), "{said}");
    let report: serde_json::Value = serde_json::from_str(&home.read("r.json")).unwrap();
    assert_eq!(report["runs"].as_array().unwrap().len(), 32);

    home.run("sim --in-flight 100,4 --tasks-per-job 1,5").assert_refused(2, &["--in-flight 4"]);
    home.run("sim --load 0.5 --task sleep:1ms --task noop").assert_refused(2, &["noop"]);
}
