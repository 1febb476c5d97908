//! `spadger bench` on a fleet of its own.

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::support::{Home, Signal, all_succeeded, figure};

const BRIEF: &str = "--warmup 100ms --duration 300ms --drain 60s";

#[test]
fn a_run_prints_its_figures_and_saves_them() {
    let home = Home::new();
    let ended = home.run(&format!("bench --in-flight 1000 --tasks-per-job 10 --clients 2 --payload 100 {BRIEF} --json r.json --hlog r.hlog"));
    assert_eq!(ended.status, Some(0), "{}{}", ended.stdout, ended.stderr);
    for part in [
        "2 schedulers, 8 workers × 1,024 slots",
        "p99.99",
        "█",
        "limited by",
        "0 unfinished",
        "ideal",
    ] {
        assert!(ended.stdout.contains(part), "no {part} in {}", ended.stdout);
    }

    let report: serde_json::Value =
        serde_json::from_slice(&std::fs::read(home.path("r.json")).unwrap()).unwrap();
    let run = &report["runs"][0];
    all_succeeded(run);
    assert_eq!(
        (&report["schema"], &run["valid"], run["offered_tasks_per_sec"].is_null()),
        (&1.into(), &true.into(), true)
    );
    assert!(figure(run, "packets_per_task") > 0.0 && figure(run, "messages_per_task") > 0.0);
    for name in ["job_response", "job_delay", "ideal_response", "generator_lag"] {
        assert_eq!(
            10.0 * figure(run, &format!("{name}_us/count")),
            figure(run, "tasks/submitted"),
            "{name}"
        );
    }

    let log = std::fs::read(home.path("r.hlog")).unwrap();
    let entries: Vec<_> = IntervalLogIterator::new(&log).map(Result::unwrap).collect();
    assert!(matches!(entries[..2], [LogEntry::StartTime(_), LogEntry::BaseTime(_)]));
    assert!(matches!(&entries[2], LogEntry::Interval(first) if first.tag().is_none()));
}

#[test]
fn every_policy_runs_every_kind_of_task_in_threads_and_in_processes() {
    for flags in ["--task spin:200us", "--task sleep:uniform:1ms..3ms --processes"] {
        let policies = "--policy adaptive,sparrow,batch,per-task,random";
        let line = format!(
            "bench {policies} --workers 3 --slots 2 --in-flight 20 --tasks-per-job 1..5 {flags} --warmup 0 --duration 100ms --drain 60s --json -"
        );
        let report = Home::new().run(&line).json();
        assert_eq!(report["runs"].as_array().unwrap().iter().map(all_succeeded).count(), 5);
    }
}

#[test]
fn with_no_load_given_it_finds_the_peak_and_offers_less() {
    let run = Home::new().report(&format!("bench {BRIEF}"));
    assert!(figure(&run, "offered_tasks_per_sec") < figure(&run, "peak_tasks_per_sec"));
    assert_eq!(run["settings"]["tasks_per_job"], "100");
}

#[test]
fn a_rate_out_of_reach_is_accounted_for_and_is_not_valid() {
    let ended = Home::new().run("bench --workers 2 --slots 1 --task sleep:10ms --rate 5k --warmup 0 --duration 1s --max-wait 200ms --drain 0 --json -");
    let run = ended.run();
    let fates = ["succeeded", "failed", "lost", "rejected", "unfinished"]
        .map(|fate| figure(&run, &format!("tasks/{fate}")));
    assert_eq!(
        (ended.status, &run["valid"], fates.iter().sum()),
        (Some(1), &false.into(), figure(&run, "tasks/submitted"))
    );
    assert!(
        fates[3] > 0.0
            && ["were due", "rejected", "lower bound"]
                .iter()
                .all(|problem| run["problems"].to_string().contains(problem))
    );
}

#[test]
fn a_run_in_which_nothing_ends_is_not_valid() {
    let home = Home::new();
    std::fs::write(home.path("t.tr"), "0 2 3600 3600 3600\n").unwrap();
    for load in ["--in-flight 2 --task sleep:1h --warmup 50ms --duration 50ms", "--trace t.tr"] {
        let run = home.report(&format!("bench --workers 1 --slots 1 --drain 50ms {load}"));
        assert!(
            run["valid"] == false && run["problems"].to_string().contains("unfinished"),
            "{run:#}"
        );
    }
}

#[test]
fn a_spinning_task_times_out_also_while_it_waits_for_a_core() {
    let run = Home::new().report("bench --in-flight 2000 --task spin:1h --timeout 50ms --retries 0 --warmup 0 --duration 10ms --drain 60s");
    assert_eq!(figure(&run, "tasks/failed"), 2000.0);
}

#[test]
fn ctrl_c_still_prints_what_was_measured() {
    let home = Home::new();
    let mut bench = home.start("bench --rate 1k --warmup 0 --duration 1h --json -");
    bench.log_until("measuring");
    bench.signal(Signal::INT);
    let ended = bench.end();
    assert_eq!(ended.status, Some(1));
    assert!(
        figure(&ended.run(), "job_response_us/count") > 0.0 && ended.stdout.contains("interrupted")
    );
}

#[test]
fn chaos_costs_no_task() {
    for flags in ["", "--processes"] {
        let run = Home::new().report(&format!("bench --chaos --chaos-every 800ms --workers 4 --in-flight 100 --task sleep:5ms --warmup 0 --duration 1.5s --drain 60s {flags}"));
        all_succeeded(&run);
        assert!(
            run["faults"][0]["role"] == "scheduler" && figure(&run, "failovers") > 0.0,
            "{run:#}"
        );
    }
}

#[test]
fn a_trace_is_replayed_whole() {
    let home = Home::new();
    std::fs::write(home.path("day.tr"), "100 2 30 20 40\n160 1 10 10\n").unwrap();
    let run = home.report("bench --trace day.tr --speed 1000");
    assert_eq!(
        (
            all_succeeded(&run),
            figure(&run, "tasks/submitted"),
            figure(&run, "job_response_us/count")
        ),
        (0.0, 3.0, 2.0)
    );
    assert!(figure(&run, "job_response_us/max") >= 40_000.0);
}

#[test]
fn tasks_that_spin_in_more_slots_than_there_are_cores_overrun() {
    let home = Home::new();
    let cores = std::thread::available_parallelism().unwrap().get();
    let slots = 8 * cores;
    let line = format!("bench --workers 1 --slots {slots} --in-flight {slots} --task spin:2ms");
    let said = home.run(&format!("{line} {BRIEF} --json r.json")).stdout;
    assert!(said.contains("tasks overran their length: they asked for 2.00 ms"), "{said}");

    let report: serde_json::Value = serde_json::from_str(&home.read("r.json")).unwrap();
    let run = &report["runs"][0];
    let of_cores = figure(run, "tasks_per_sec") * 2e-3 / cores as f64;
    assert!((0.5..2.0).contains(&(figure(run, "efficiency") / of_cores)), "{run:#}");
}

#[test]
fn slots_and_tasks_can_be_swept_on_a_real_fleet() {
    let line = "bench --workers 1 --slots 1,2 --task sleep:1ms --task sleep:2ms --in-flight 4";
    let report =
        Home::new().run(&format!("{line} --warmup 0 --duration 50ms --drain 60s --json -")).json();
    let swept = |run: &serde_json::Value| {
        format!("{} {}", run["settings"]["total_slots"], run["settings"]["task"])
    };
    let runs: Vec<_> = report["runs"].as_array().unwrap().iter().map(swept).collect();
    assert_eq!(
        runs,
        [r#"1 "sleep:1ms""#, r#"1 "sleep:2ms""#, r#"2 "sleep:1ms""#, r#"2 "sleep:2ms""#]
    );
}
