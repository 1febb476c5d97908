//! The dashboard's server. `.ci/web.py` opens its pages in a browser.

use serde_json::Value;

use crate::support::{Daemons, Dashboard, Home, Process, http, http_get};

fn open(fleet: &Daemons, flags: &str) -> (Process, Dashboard) {
    let mut web = fleet.start_script(&format!("exec spadger web --listen 127.0.0.1:0 {flags}"));
    let dashboard = Dashboard::announced_in(&web.lines_until(Dashboard::ANNOUNCEMENT));
    (web, dashboard)
}

fn with_commands() -> Daemons {
    Daemons::with_flags(1, 2, "", "--slots 2 --allow-commands")
}

fn json(dashboard: &Dashboard, path: &str) -> Value {
    serde_json::from_str(&dashboard.ask(&format!("GET {path}")).1).unwrap()
}

#[test]
fn nothing_is_shown_or_done_without_the_token() {
    let fleet = with_commands();
    let _keeper = fleet.keeper("store", "");
    let id = fleet.script("spadger submit sleep ::: 600").stdout.trim().to_owned();
    let (_web, dashboard) = open(&fleet, "");
    let Dashboard { address, token } = &dashboard;
    let cancel = format!("POST /jobs/{id}/cancel");
    for request in
        ["GET /", "GET /api/status", "GET /api/jobs", "GET /live.js", "GET /absent", &cancel]
    {
        for query in
            ["", "?token=", &format!("?token={}", &token[1..]), &format!("?token={token}0")]
        {
            let (status, _, body) =
                http(address, &format!("{request}{query}"), &format!("Cookie: token={token}\r\n"));
            assert_eq!(status, 401, "{request}{query}");
            assert!(!body.contains(&id) && !body.contains(token));
        }
    }
    // A link that is followed gives no order.
    assert_eq!(http_get(address, &format!("/jobs/{id}/cancel?token={token}")).0, 404);
    fleet.script(&format!("spadger jobs --status {id}")).assert(0, "running\n");

    let (status, head, _) =
        http(address, &format!("GET /?token={token}"), "Origin: http://localhost:1\r\n");
    assert_eq!(status, 200);
    assert!(head.contains("frame-ancestors 'none'") && head.contains("no-referrer"), "{head}");
    assert!(!head.contains("access-control") && !head.contains("set-cookie"), "{head}");
}

#[test]
fn its_json_is_that_of_the_commands() {
    let fleet = with_commands();
    let _run = fleet.start_script("exec spadger run --name nap sleep ::: 600");
    let printed = fleet.await_job("nap", |job| job["running"] == 1);
    let (_web, dashboard) = open(&fleet, "");
    let fields = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    let served = &json(&dashboard, "/api/jobs")["jobs"][0];
    assert_eq!((fields(served), &served["id"]), (fields(&printed), &printed["id"]));
    let (served, printed) = (json(&dashboard, "/api/status"), fleet.status().json());
    assert_eq!(fields(&served["workers"][1]), fields(&printed["workers"][1]));
    assert_eq!(served["schedulers"][0]["id"], printed["schedulers"][0]["id"]);
}

#[test]
fn a_stored_job_shows_its_failures_and_output_as_text_and_can_be_retried() {
    let fleet = with_commands();
    let _keeper = fleet.keeper("store", "");
    let command = r#""echo '<i>'{}; test {} != 2 -o -e $PWD/mended || exit 7""#;
    let script = format!("spadger submit --name '<b>old' {command} ::: 1 2 3; spadger wait last");
    let id = fleet.script(&script).stdout.trim().to_owned();
    let (_web, dashboard) = open(&fleet, "");

    let job = dashboard.await_text(&format!("/jobs/{id}"), "exit status 7");
    let task = dashboard.await_text(&format!("/jobs/{id}/task?number=2"), "&lt;i&gt;2\n");
    let list = dashboard.await_text("/jobs?q=OLD", "&lt;b&gt;old");
    for page in [&job, &task, &list] {
        assert!(!page.contains("<b>old") && !page.contains("<i>2"));
    }
    assert_eq!(job.matches("<title>task ").count(), 3);
    for absent in
        [format!("/jobs/{id}/task?number=4"), format!("/jobs/{id}/task?number=x"), "/jobs/0".into()]
    {
        assert_eq!(dashboard.ask(&format!("GET {absent}")).0, 404, "{absent}");
    }
    for zoom in ["from=9&to=1", "from=0&to=18446744073709551615", "from=5&to=6", "from=-1&to=x"] {
        assert_eq!(dashboard.ask(&format!("GET /jobs/{id}?{zoom}")).0, 200, "{zoom}");
    }

    std::fs::write(fleet.home.path("mended"), "").unwrap();
    assert_eq!(dashboard.ask(&format!("POST /jobs/{id}/retry")).0, 303);
    fleet.script("spadger wait last").assert(0, "");
    let job = dashboard.await_text(&format!("/jobs/{id}"), "<title>task 2 ");
    assert!(!job.contains("exit status 7"));
}

#[test]
fn a_long_output_shows_both_its_ends() {
    let fleet = with_commands();
    let _keeper = fleet.keeper("store", "");
    fleet
        .script("spadger wait $(spadger submit 'seq {}; echo over >&2' ::: 2000000)")
        .assert(0, "");
    let (_web, dashboard) = open(&fleet, "");
    let page = dashboard.await_text("/jobs/last/task?number=1", "Some is left out");
    assert!(page.contains("\n1\n2\n") && page.contains("\n2000000\n") && page.contains("over\n"));
    assert!(page.len() < 300_000);
}

#[test]
fn a_tenant_sees_and_cancels_only_its_own_jobs() {
    let fleet = with_commands();
    let _keeper = fleet.keeper("store", "");
    fleet.home.run("keygen ann.key --tenant ann --max-slots 1");
    fleet.home.run("keygen bob.key --tenant bobby");
    let stored = fleet.script("spadger submit --key bob.key --name secret sleep ::: 600").stdout;
    let _bobs = fleet.start_script("exec spadger run --key bob.key --name hidden sleep ::: 600");
    let anns = fleet.start_script("exec spadger run --key ann.key --name own sleep ::: 600 600");
    let id_of =
        |name| fleet.await_job(name, |job| job["running"] == 1)["id"].as_str().unwrap().to_owned();
    let (hidden, own) = (id_of("hidden"), id_of("own"));

    let (_web, dashboard) = open(&fleet, "--key ann.key");
    dashboard.await_text("/jobs", "ann is at its quota of 1 slot");
    dashboard.await_text("/tenants", "1 slot");
    for path in ["/", "/jobs", "/tenants", "/workers", "/api/jobs?all"] {
        let page = dashboard.ask(&format!("GET {path}")).1;
        assert!(
            !page.contains("bobby") && !page.contains("secret") && !page.contains(&hidden),
            "{path}"
        );
    }
    for id in [stored.trim(), &hidden] {
        for request in [
            format!("GET /jobs/{id}"),
            format!("GET /jobs/{id}/task?number=1"),
            format!("POST /jobs/{id}/cancel"),
        ] {
            assert_eq!(dashboard.ask(&request).0, 404, "{request}");
        }
    }
    assert_eq!(dashboard.ask(&format!("POST /jobs/{own}/cancel")).0, 303);
    anns.end().assert_says("cancelled");
    assert_eq!(id_of("hidden"), hidden);
}

#[test]
fn it_says_when_it_has_lost_the_fleet_and_finds_it_again() {
    let mut fleet = Daemons::start(1, 1, 1, "");
    let (_web, dashboard) = open(&fleet, "");
    dashboard.await_text("/", "1 scheduler and 1 worker");
    let (scheduler, address) = fleet.schedulers.remove(0);
    drop(scheduler);
    dashboard.await_text("/jobs", "The fleet has been lost");
    let _again = fleet.scheduler(&address);
    assert!(!dashboard.await_text("/", "1 scheduler and 1 worker").contains("has been lost"));
}

#[test]
fn up_and_bench_serve_their_own_fleets() {
    let home = Home::new();
    let mut up = home.start("up --workers 3 --listen 127.0.0.1:0 --web=127.0.0.1:0");
    Dashboard::announced_in(&up.lines_until(Dashboard::ANNOUNCEMENT))
        .await_text("/workers", "worker-3");

    let mut bench = home
        .start("bench --workers 2 --rate 200 --task sleep:25ms --duration 10m --web=127.0.0.1:0");
    let dashboard = Dashboard::announced_in(&bench.log_until(Dashboard::ANNOUNCEMENT));
    let page = dashboard.await_text("/", "Latency over time");
    // No task is quicker than its sleep.
    let median = page.split("<dt>p50</dt><dd>≤ ").nth(1).unwrap().split(" ms").next().unwrap();
    assert!(median.parse::<f64>().unwrap() >= 30.0, "{median}");
}

#[test]
fn with_no_fleet_it_shows_this_machine_s_stored_jobs() {
    let home = Home::new();
    home.run("web").assert_refused(2, &["there is no key"]);
    home.script("spadger wait $(spadger submit --name mine echo ::: a)").assert(0, "");
    let mut web = home.start("web --listen 127.0.0.1:0");
    let dashboard = Dashboard::announced_in(&web.lines_until(Dashboard::ANNOUNCEMENT));
    dashboard.await_text("/jobs", "mine");
    home.run(&format!("web --listen {}", dashboard.address))
        .assert_refused(1, &["cannot serve the dashboard"]);
}
