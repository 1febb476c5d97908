//! What earlier releases stored still opens, and what they printed is still printed.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use serde_json::Value;

use crate::support::{Home, http_get, wait_until};

const REPORTS: [&str; 5] = ["bench", "chaos", "scenario", "search", "trace"];

fn samples(release: &str) -> Home {
    let home = Home::new();
    let samples = format!("{}/tests/released/{release}", env!("CARGO_MANIFEST_DIR"));
    home.script(&format!("cp -r '{samples}'/* . && chmod 600 *.key")).assert(0, "");
    home
}

/// Makes a test of each of these functions, for each release.
macro_rules! for_each_release {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn release_0_1() {
                super::$test(super::samples("0.1"));
            }

            #[test]
            fn release_0_2() {
                super::$test(super::samples("0.2"));
            }

            #[test]
            fn release_0_3() {
                super::$test(super::samples("0.3"));
            }
        }
    )*};
}

for_each_release! {
    reports_and_logs_open_with_the_same_figures,
    a_report_opens_with_fields_added_and_with_fields_missing,
    each_reports_command_line_still_gives_all_of_its_fields,
    a_job_log_resumes_and_a_tasks_json_has_its_fields,
    the_keys_open_a_fleet_that_has_the_same_status_and_metrics,
}

/// Every field by its path, and its type unless it is always `null`.
type Fields = BTreeMap<String, Option<Discriminant<Value>>>;

fn collect(value: &Value, path: &str, fields: &mut Fields) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, path, fields)),
        Value::Object(object) => {
            for (key, value) in object {
                let path = format!("{path}/{key}");
                let kind = fields.entry(path.clone()).or_default();
                *kind = kind.or((!value.is_null()).then(|| discriminant(value)));
                collect(value, &path, fields);
            }
        }
        _ => {}
    }
}

#[track_caller]
fn assert_has_fields(now: &Value, sample: &str) {
    let [mut released, mut current] = [Fields::new(), Fields::new()];
    collect(&serde_json::from_str(sample).unwrap(), "", &mut released);
    collect(now, "", &mut current);
    assert!(released.len() > 10);
    for (path, was) in released {
        let is = *current.get(&path).unwrap_or_else(|| panic!("{path} is gone"));
        assert!(was.zip(is).is_none_or(|(was, is)| was == is), "{path} has another type");
    }
}

fn reports_and_logs_open_with_the_same_figures(home: Home) {
    let files = REPORTS.map(|name| format!("{name}.json")).join(" ");
    let csv = home.run(&format!("report {files} chaos.hlog --csv -")).stdout;
    let released = home.read("figures.csv");
    assert_eq!(csv.lines().count(), released.lines().count());
    // Columns may be added at the end.
    for (is, was) in csv.lines().zip(released.lines()) {
        assert!(format!("{is},").starts_with(&format!("{was},")), "{is}\n{was}");
    }
    for (name, shown) in
        REPORTS.into_iter().zip(["packets", "killed", "training", "highest rate", "trace.csv"])
    {
        let ended = home.run(&format!("report {name}.json --html page.html"));
        assert!(
            ended.status == Some(0) && ended.stdout.contains(shown),
            "{name}: {}",
            ended.stdout
        );
    }
}

fn a_report_opens_with_fields_added_and_with_fields_missing(home: Home) {
    let changes = r#"s/"valid":/"later": {"a": [1]}, &/; /"(unfinished|p90|killed_secs|cores)":/d"#;
    for name in ["bench", "chaos"] {
        let line =
            format!("sed -E '{changes}' {name}.json | spadger report - --baseline {name}.json");
        assert_eq!(home.script(&line).status, Some(0));
    }
}

fn each_reports_command_line_still_gives_all_of_its_fields(home: Home) {
    for sample in REPORTS.map(|name| home.read(&format!("{name}.json"))) {
        let line = serde_json::from_str::<Value>(&sample).unwrap()["command_line"].take();
        let now = home.script(&format!("{} --json -", line.as_str().unwrap())).json();
        assert_has_fields(&now, &sample);
    }
    let line =
        serde_json::from_str::<Value>(&home.read("chaos.json")).unwrap()["command_line"].take();
    let again = format!("{} --json r.json > text", line.as_str().unwrap());
    let compared = home.script(&format!("{again}; spadger report r.json --baseline chaos.json"));
    assert!(compared.stdout.contains("p99") && !compared.stdout.contains("exclude"));
}

fn a_job_log_resumes_and_a_tasks_json_has_its_fields(home: Home) {
    let line = "spadger run -k --joblog joblog.tsv --resume-failed 'echo {}; [ {} != b ]'";
    home.script(&format!("{line} ::: a b \"it's\" $'x\\ny' e")).assert(1, "b\ne\n");
    assert_has_fields(&home.run("run --json - echo ::: a").json(), &home.read("task.json"));
}

fn the_keys_open_a_fleet_that_has_the_same_status_and_metrics(home: Home) {
    let flags = "--key fleet.key --metrics 127.0.0.1:0";
    let mut scheduler = home.start(&format!("scheduler --listen 127.0.0.1:0 {flags}"));
    let address = scheduler.address();
    let offers = "--allow-commands --label a=b --resource gpus=1 --deadline 1h";
    let mut worker = home.start(&format!("worker --join {address} {offers} {flags}"));

    let client = format!("--connect {address} --key ann.key");
    let run = |priority| {
        home.run(&format!("run {client} --wait-for-worker 1m --priority {priority} echo ::: a"))
    };
    run(2).assert(0, "a\n");
    run(3).assert_refused(255, &["highest, 2"]);
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let status =
        home.run(&format!("status --json {client} --connect {}", silent.local_addr().unwrap()));
    assert_has_fields(&status.json(), &home.read("status.json"));

    let metrics = [&mut scheduler, &mut worker]
        .map(|daemon| http_get(&daemon.metrics_address(), "/metrics").1)
        .concat();
    for series in home.read("metrics.txt").lines() {
        assert!(
            metrics.contains(&format!("{series} ")) || metrics.contains(&format!("{series}\n")),
            "{series} is gone"
        );
    }
}

#[test]
fn release_0_2s_keys_keep_their_ids_and_expiry_and_its_jobs_have_their_fields() {
    let home = samples("0.2");
    for line in home.read("keys.txt").lines() {
        let (file, fact) = line.split_once(' ').unwrap();
        let shown = home.run(&format!("keygen --show {file}")).stdout;
        assert!(shown.contains(fact), "{shown} lacks {fact}");
    }
    let mut scheduler =
        home.start("scheduler --listen 127.0.0.1:0 --key fleet.key --revoked-keys revoked.txt");
    let client = format!("--connect {}", scheduler.address());
    home.run(&format!("jobs {client} --key expired.key")).assert_refused(2, &["expired"]);
    home.run(&format!("jobs {client} --key revoked.key")).assert_refused(1, &["revoked"]);

    let _run = home.start(&format!("run {client} --key ann.key --wait-for-worker 10m echo ::: a"));
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let silent = format!("--connect {}", silent.local_addr().unwrap());
    let listed = wait_until("the job waits", || {
        let listed = home.run(&format!("jobs --json {client} {silent} --key ann.key")).json();
        listed["jobs"][0]["waiting_for"].is_string().then_some(listed)
    });
    assert_has_fields(&listed, &home.read("jobs.json"));
}

#[test]
fn release_0_2s_results_resume_and_its_framed_handler_answers() {
    let home = samples("0.2");
    home.script("tar -xzf results.tar.gz").assert(0, "");
    let run =
        "spadger run --resume --results results 'echo {} >> ran' ::: a b/c $(seq -s _ 100) new";
    home.script(&format!("{run} && cat ran")).assert(0, "new\n");
    home.script("spadger run -k --framed-handler 'echo=bash framed.sh' ::: a 'b c'")
        .assert(0, "a\nb c\n");
}

#[test]
fn a_store_of_format_1_has_its_results_and_its_pipeline_goes_on() {
    let home = samples("store-1");
    home.script("tar -xzf store.tar.gz").assert(0, "");
    let mut scheduler = home.start("scheduler --listen 127.0.0.1:0 --key fleet.key");
    let address = scheduler.address();
    let fleet = format!("export SPADGER_KEY=fleet.key SPADGER_{{JOIN,CONNECT}}={address};");
    let script = |script: &str| home.script(&format!("{fleet} {script}"));
    let mut keeper = home.start_script(&format!("{fleet} exec spadger keeper --dir k"));
    keeper.lines_until("keeping jobs");

    let (listed, sample) = (script("spadger jobs --all --json").json(), home.read("jobs.json"));
    assert_has_fields(&listed, &sample);
    let facts = |list: &Value| -> Vec<Value> {
        let fields = ["id", "name", "tenant", "key_id", "user", "host", "succeeded", "failed"];
        let jobs = list["jobs"].as_array().unwrap().iter();
        jobs.flat_map(|job| fields.map(|field| job[field].clone())).collect()
    };
    assert_eq!(facts(&listed), facts(&serde_json::from_str(&sample).unwrap()));
    script("spadger output done").assert(0, "a\tX\nb\tY\n").assert_says("b\terr");
    script("spadger fetch done && cat a.up b.up && wc -l < log").assert(0, "X\nY\n3\n");
    script("spadger output broken --failed").assert(0, "2 v\n").assert_says("exit status 1");
    script("spadger wait cancelled").assert(255, "").assert_says("cancelled by user@host");
    // Its keeper was killed while this ran.
    script("spadger output 5de68d53ed").assert(0, "begun\n");

    let offers = "--allow-commands --label zone=a --resource licence=1";
    let _worker = home.start_script(&format!("{fleet} IS_MENDED=1 exec spadger worker {offers}"));
    script("spadger retry broken > said && spadger wait each calls blocks").assert(0, "");
    script("for job in each calls blocks; do spadger output $job; done")
        .assert(0, "shared\nx\nshared\ny\np\nq r\n3\n");
}

#[test]
fn release_0_3s_keys_keep_their_rights_and_its_records_give_reports() {
    let home = samples("0.3");
    for line in home.read("keys.txt").lines() {
        let (file, fact) = line.split_once(' ').unwrap();
        let shown = home.run(&format!("keygen --show {file}")).stdout;
        assert!(shown.contains(fact), "{shown} lacks {fact}");
    }
    let trace = home.run("report run.json --timeline -").json();
    assert_has_fields(&trace, &home.read("timeline.json"));
    assert!(home.run("report run.json").stdout.starts_with("2 tasks in"));
}

#[test]
fn release_0_3s_notes_say_what_has_been_done() {
    let home = samples("0.3");
    home.script("tar -xzf results.tar.gz").assert(0, "");
    // The results move to their tasks' new numbers.
    let run = "spadger run --resume --results 'results/{#}/' 'echo {} >> ran; echo {}' ::: new a b";
    home.script(&format!("{run} > printed && cat ran results/3/stdout")).assert(0, "new\nb\n");
    home.run("run --retry-failed --joblog sent.log").assert_refused(255, &["--env"]);
}

#[test]
fn release_0_3s_store_has_its_results_and_its_gang_goes_on() {
    let home = samples("0.3");
    home.script("tar -xzf store.tar.gz").assert(0, "");
    let mut scheduler = home.start("scheduler --listen 127.0.0.1:0 --key fleet.key");
    let address = scheduler.address();
    let fleet = format!("export SPADGER_KEY=capped.key SPADGER_{{JOIN,CONNECT}}={address};");
    let script = |script: &str| home.script(&format!("{fleet} {script}"));
    let mut keeper =
        home.start_script(&format!("{fleet} exec spadger keeper --key fleet.key --dir k"));
    keeper.lines_until("keeping jobs");

    let jobs = wait_until("the keeper has joined", || {
        Some(script("spadger jobs --all --json").json()).filter(|all| all["jobs"][0].is_object())
    });
    assert_has_fields(&jobs, &home.read("jobs.json"));
    script("spadger output retried").assert(0, "a 1\nb 2\n");
    let report = script("spadger report retried").stdout;
    assert!(report.starts_with("2 tasks in") && report.contains("running in vain"), "{report}");

    let offers = "--key worker.key --allow-commands --slots 2 --label zone=a --trust-tenants";
    let _worker = home.start_script(&format!("{fleet} exec spadger worker {offers}"));
    script("spadger wait gang && spadger output gang | sort").assert(0, "0 x\n1 x\n");
}
