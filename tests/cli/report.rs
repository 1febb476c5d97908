//! Objectives, the page, and `spadger report`.

use crate::support::{Home, figure};

const SMALL: &str = "sim --schedulers 2 --workers 10 --task sleep:10ms --duration 2s";

fn saved(flags: &str) -> Home {
    let home = Home::new();
    home.run(&format!("{SMALL} {flags} --json r.json --hlog r.hlog --html r.html"));
    home
}

/// The cell of a CSV's row that is under `title`.
fn cell(csv: &str, row: usize, title: &str) -> String {
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    rows[row][rows[0].iter().position(|&cell| cell == title).unwrap()].into()
}

#[test]
fn an_objective_passes_or_fails_a_run() {
    let home = Home::new();
    for (objective, status) in [("p99<50ms,mean<20ms", 0), ("p99.9<=1s,p50<11ms", 1)] {
        let ended = home.run(&format!("{SMALL} --load 0.5 --slo {objective} --json -"));
        assert_eq!(
            (ended.status, &ended.run()["slo"]["met"], &ended.run()["valid"]),
            (Some(status), &(status == 0).into(), &true.into())
        );
    }
    home.run("sim --slo p99>5ms").assert_refused(2, &["p99<5ms"]);
    home.run("sim --slo p99<5").assert_refused(2, &["not a time"]);
}

#[test]
fn a_search_finds_the_highest_rate_that_meets_the_objective() {
    let (home, line) = (Home::new(), format!("{SMALL} --slo p99<20ms"));
    let found = figure(&home.report(&line), "capacity/tasks_per_sec");
    assert!((2000.0..4000.0).contains(&found), "{found}");
    let statuses =
        [found, found * 1.1].map(|rate| home.run(&format!("{line} --rate {rate}")).status);
    assert_eq!(statuses, [Some(0), Some(1)]);

    let hopeless = home.run(&format!("{SMALL} --slo p99<5ms"));
    assert!(
        hopeless.status == Some(1) && hopeless.stdout.contains("No rate that was tried"),
        "{}",
        hopeless.stdout
    );

    let live = home.run("bench --workers 2 --slots 1 --task sleep:20ms --slo p50<10s --warmup 0 --duration 200ms --json -");
    let steps = live.run()["capacity"]["steps"].as_array().unwrap().len();
    assert!(
        figure(&live.run(), "capacity/tasks_per_sec") <= 100.0
            && live.stderr.matches(" tasks/s ").count() == steps
    );
}

#[test]
fn a_saved_report_shows_as_the_run_did() {
    for flags in [
        "--load 0.5 --chaos --chaos-every 1s",
        "--load 0.5,0.9 --policy adaptive,random",
        "--slo p99<20ms",
    ] {
        let home = Home::new();
        let live = home.run(&format!("{SMALL} {flags} --json r.json --html live.html"));
        home.run("report r.json --html saved.html").assert(0, &live.stdout);
        assert!(home.read("live.html") == home.read("saved.html"), "{flags}");
    }
}

#[test]
fn a_log_has_the_reports_figures_however_it_was_saved() {
    let home = saved("--load 0.8");
    let figures = |file: &str| {
        let csv = home.script(&format!("{file} | spadger report - --only 1 --csv -")).stdout;
        ["count", "p50_us", "p99_us", "max_us"].map(|title| cell(&csv, 1, title))
    };
    let expected = figures("cat r.json");
    for file in [
        "cat r.hlog",
        "gzip < r.hlog",
        "gzip < r.json",
        r"sed 's/$/\r\n/' r.hlog",
        r"tr '\n' '\r' < r.hlog",
        "iconv -t UTF-16 r.json",
        "head -c -1 r.hlog",
    ] {
        assert_eq!(figures(file), expected, "{file}");
    }
    let csv = home.run("report r.hlog --unit us --only 1 --csv -").stdout;
    let ratio =
        cell(&csv, 1, "p99_us").parse::<f64>().unwrap() / expected[2].parse::<f64>().unwrap();
    assert!((ratio - 1000.0).abs() < 2.0, "{ratio}");
}

#[test]
fn merging_adds_the_histograms_and_the_rates() {
    let home = saved("--load 0.4");
    let slow = home.report(&format!("{SMALL} --load 0.1 --rtt 20ms --hlog slow.hlog"));
    std::fs::write(
        home.path("slow.json"),
        home.run(&format!("{SMALL} --load 0.1 --rtt 20ms --json -")).stdout,
    )
    .unwrap();
    let fast = home.report(&format!("{SMALL} --load 0.4"));
    for files in ["r.json slow.json", "r.hlog slow.hlog"] {
        let csv = home.run(&format!("report --merge {files} --csv -")).stdout;
        let count = figure(&fast, "job_response_us/count") + figure(&slow, "job_response_us/count");
        assert_eq!(
            [cell(&csv, 1, "count"), cell(&csv, 1, "max_us")],
            [count, figure(&slow, "job_response_us/max")].map(|figure| figure.to_string())
        );
    }
    home.run("report --merge r.json slow.hlog").assert_refused(2, &["cannot be merged with a log"]);
    home.run("report r.json slow.json --hgrm out").assert_refused(2, &["--only", "--merge"]);
}

#[test]
fn a_regression_beyond_the_tolerance_exits_1() {
    let home = saved("--load 0.5");
    home.run(&format!("{SMALL} --load 0.5 --rtt 2ms --json slower.json"));
    home.run(&format!("{SMALL} --load 0.5 --policy random,batch --json other.json"));
    for (line, status) in [
        ("slower.json --baseline r.json", 1),
        ("slower.json --baseline r.json --tolerance 50%", 0),
        ("r.json --baseline slower.json", 0),
        ("r.json --baseline r.hlog --tolerance 0", 0),
    ] {
        let ended = home.run(&format!("report {line}"));
        assert_eq!(
            (ended.status, ended.stdout.contains("regression")),
            (Some(status), status == 1),
            "{line}"
        );
    }
    let compared = home.run("report slower.json --baseline r.json").stdout;
    let differing: Vec<_> =
        compared.lines().filter(|line| line.ends_with("another setting")).collect();
    assert!(matches!(differing[..], [only] if only.contains("rtt_secs")), "{compared}");
    home.run("report other.json --baseline r.json").assert_refused(2, &["no run to compare"]);
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let home = saved("--load 0.5");
    for (make, cause) in [
        ("head -c 999 r.json", "cut short"),
        ("head -c -40 r.hlog", "cut short"),
        ("gzip < r.json | head -c 500", "cut short"),
        ("sed 's/\"schema\": 1/\"schema\": 2/' r.json", "schema 2"),
        ("sed '7s/HISTF......../HISTFAAAAAAAA/; 7s/...$//' r.hlog", "line 7"),
        ("echo 0,1,1,HISTE/////8AAAAAAAAAAw==", "line 1 has a histogram that is damaged"),
        ("echo '{\"runs\": []}'", "neither"),
        ("cat r.html", "neither"),
        ("head -4 r.hlog", "no intervals"),
        (":", "empty"),
    ] {
        home.script(&format!("{make} > bad; spadger report r.json bad"))
            .assert_refused(2, &["bad: ", cause]);
    }
    home.run("report r.json --csv r.json").assert_refused(2, &["names it twice"]);
}

#[test]
fn users_text_stays_text() {
    let home = saved("--load 0.5");
    let ended = home.script("cp r.json '=1+<script>'; spadger report r.json '=1+<script>' --html p.html --svg p.svg --csv -");
    assert_eq!(cell(&ended.stdout, 2, "file"), "'=1+<script>");
    for text in ["p.html", "p.svg"].map(|file| home.read(file)) {
        assert!(text.contains("=1+&lt;script&gt;") && !text.contains("<script"));
    }
}

#[test]
fn the_page_of_an_hours_run_is_small_and_a_run_without_samples_has_one() {
    let home = Home::new();
    home.run("sim --workers 2 --load 0.7 --duration 1h --policy adaptive,sparrow,random --html hour.html");
    assert!((10_000..1_000_000).contains(&home.read("hour.html").len()));
    home.run("sim --workers 1 --rate 0.001 --duration 1ms --html empty.html");
    assert!(
        home.read("empty.html").contains("</html>") && !home.read("empty.html").contains("NaN")
    );
}

#[test]
fn loads_that_round_alike_are_told_apart() {
    let csv = saved("--load 0.501,0.504").run("report r.json --csv -").stdout;
    let rows: Vec<_> = csv.lines().collect();
    assert!(rows[1].contains("load 50.1%") && rows[2].contains("load 50.4%"), "{csv}");
}

#[test]
fn a_merge_keeps_policies_apart_and_an_invalid_run_invalid() {
    let home = saved("--load 0.5");
    home.run(&format!("{SMALL} --load 0.5 --policy random --json random.json"));
    home.run("report --merge r.json random.json").assert_refused(2, &["one policy"]);

    let line = r#"sed 's/"valid": true/"valid": false/' r.json > invalid.json
        spadger report --merge r.json invalid.json --baseline r.json"#;
    home.script(line).assert_refused(1, &["regression"]);
}

#[test]
fn chaos_that_would_kill_nothing_is_refused() {
    Home::new()
        .run(&format!("{SMALL} --chaos --chaos-every 8s"))
        .assert_refused(2, &["--chaos-every"]);
}

#[test]
fn only_takes_several_runs_and_says_which_there_are() {
    let home = saved("--load 0.1 --repeat 28");
    let csv = home.run("report r.json --only 21,22 --csv -").stdout;
    assert_eq!(["seed 20", "seed 21", "seed 22"].map(|run| csv.contains(run)), [false, true, true]);
    assert_eq!(csv.lines().count(), 3);
    home.run("report r.json --only 21,29").assert_refused(2, &["`29`", "runs 1 to 28"]);
    home.run("report r.hlog --only x").assert_refused(2, &["run 1, and 140 tags"]);
}

#[test]
fn a_sweep_of_task_length_plots_efficiency_and_names_the_shortest_task_that_keeps_half() {
    // Each slot waits out one round trip of 1 ms for each task.
    let home = Home::new();
    let line = "sim --schedulers 1 --workers 1 --slots 1 --policy sparrow --in-flight 100";
    let tasks = "--task sleep:9ms --task sleep:250us --task noop --task sleep:3ms";
    let said = home.run(&format!("{line} {tasks} --json r.json --html r.html")).stdout;
    let conclusion = "keeps 50% efficiency is 3.00 ms (75.0%). The next shorter is 250 µs (20.0%).";
    assert!(said.contains(conclusion), "{said}");
    let page = home.read("r.html");
    assert!(page.contains(conclusion) && page.contains(r#"id="efficiency""#));

    let csv = home.run("report r.json --svg e.svg --plot efficiency --csv -").stdout;
    assert!(home.read("e.svg").contains("task length"));
    assert!(csv.contains(",sleep:250us,1,1,100,0.001,,1\n"), "{csv}");
    home.run("report r.json --svg e.svg --plot load-p99").assert_refused(2, &["from efficiency, "]);
}

#[test]
fn a_steady_runs_latency_is_level_from_its_start_and_load_has_three_plots() {
    let home = Home::new();
    home.run("sim --workers 500 --task sleep:exp:1s --load 0.4,0.5 --json r.json --html r.html");
    let report: serde_json::Value = serde_json::from_str(&home.read("r.json")).unwrap();
    let run = &report["runs"][0];
    let first_over_all = figure(run, "cohorts/0/p50_us") / figure(run, "job_response_us/p50");
    assert!((0.75..1.25).contains(&first_over_all), "{first_over_all}");
    for part in ["when they were due", "load-mean", "load-p50", "load-p99"] {
        assert!(home.read("r.html").contains(part), "no {part}");
    }
}

#[test]
fn a_run_that_beats_the_ideal_says_so_and_shows_who_gained_and_who_paid() {
    let home = Home::new();
    let scenario = "[[stream]]
        name = 'short'
        rate = 200
        task = 'sleep:2ms'
        priority = 1
        [[stream]]
        name = 'long'
        rate = 20
        arrivals = 'bursts'
        task = 'sleep:30ms'
        slots_per_task = 4";
    std::fs::write(home.path("s.toml"), scenario).unwrap();
    let line = "sim --scenario s.toml --schedulers 1 --workers 1 --rtt 0 --duration 30s";
    let said = home.run(&format!("{line} --json r.json --html r.html")).stdout;
    for text in [said, home.read("r.html")] {
        for part in ["run beat the ideal", "of 1 ms to 10 ms gained", "of 100 ms to 1 s paid"] {
            assert!(text.contains(part) && text.contains("job size (work)"), "{part}: {text}");
        }
    }
    assert!(home.read("r.html").contains(r#"id="sizes""#));

    let run = home.report(line);
    assert_eq!(run["beats_ideal"], true);
    for index in 0..2 {
        let [band, stream] = [&run["by_size"][index], &run["streams"][index]];
        assert_eq!(band["job_response_us"], stream["job_response_us"]);
        assert_eq!(band["ideal_response_us"], stream["ideal_response_us"]);
    }
    let compared = home.run(&format!("{line} --repeat 2")).stdout;
    assert!(compared.contains("These runs beat the ideal") && compared.contains("by job size"));

    let plain = format!("{SMALL} --load 0.5");
    assert_eq!(home.report(&plain)["beats_ideal"], false);
    let said = home.run(&plain).stdout;
    assert!(!said.contains("beat the ideal") && !said.contains("job size"), "{said}");
}
