//! What the dashboard takes to serve its views, and what it costs the fleet.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use spadger_report::Table;
use spadger_report::figures::{rate, time};

use crate::Samples;
use crate::data::FRAMED;
use crate::support::{Dashboard, Home, Process, figure, memory_of};

const ROUNDS: usize = 7;
/// What each of ten browsers has open.
const WATCHED: [&str; 10] = [
    "/",
    "/",
    "/",
    "/",
    "/?window=600",
    "/?window=3600",
    "/workers",
    "/workers",
    "/tenants",
    "/jobs",
];

fn bench_with_dashboard(home: &Home, flags: &str) -> (Process, Dashboard) {
    let mut bench = home.start(&format!("bench {flags} --web=127.0.0.1:0"));
    let dashboard = Dashboard::announced_in(&bench.log_until(Dashboard::ANNOUNCEMENT));
    (bench, dashboard)
}

/// Asks for each of [`WATCHED`] once a second, as their pages do, for as long as `work` takes.
fn while_watched<T>(dashboard: &Dashboard, work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    scope(|threads| {
        for path in WATCHED {
            let is_over = &is_over;
            threads.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(dashboard.ask(&format!("GET {path}")).0, 200);
                    sleep(Duration::from_secs(1));
                }
            });
        }
        let result = work();
        is_over.store(true, Ordering::Relaxed);
        result
    })
}

/// A fleet of 1,000 workers under load, with 1,000 stored jobs, of which one has a million tasks.
pub(crate) fn views() {
    let home = Home::new();
    home.script("spadger keygen");
    std::fs::write(home.path("framed.py"), FRAMED).unwrap();
    let flags = "--workers 1000 --slots 4 --rate 2k --task sleep:exp:100ms --duration 30m --key spadger/fleet.key";
    let (_bench, dashboard) = bench_with_dashboard(&home, flags);
    dashboard.await_text("/", "1,000 workers");
    let status: Value = serde_json::from_str(&dashboard.ask("GET /api/status").1).unwrap();
    let scheduler = status["schedulers"][0]["address"].as_str().unwrap();
    let mut keeper = home.start(&format!("keeper --join {scheduler} --dir k --log-level warn"));
    keeper.lines_until("keeping jobs in");
    let handler = "--framed-handler echo='python3 framed.py' --slots 2 --log-level warn";
    let _worker = home.start_script(&format!("exec spadger worker --join {scheduler} {handler}"));
    let submit = format!(
        "set -e; export SPADGER_CONNECT={scheduler}
        for job in {{1..999}}; do spadger submit --handler echo ::: $job; done > ids
        seq 1000000 | spadger submit --name large --handler echo >> ids; spadger wait $(cat ids)"
    );
    home.script(&submit).assert(0, "");

    let mut table = Table::new(1);
    table.row(["", "first", "then: median (least to most)", "size"]);
    let large = [
        "/jobs/large",
        "/jobs/large?from=1000000000&to=1001000000",
        "/jobs/large/task?number=765432",
    ];
    for path in ["/", "/workers", "/tenants", "/jobs", "/api/status", "/api/jobs?all"]
        .into_iter()
        .chain(large)
    {
        let get = || {
            let began = Instant::now();
            let (status, page) = dashboard.ask(&format!("GET {path}"));
            assert_eq!(status, 200, "{path}");
            (began.elapsed().as_nanos() as f64, page)
        };
        let (first, mut page) = get();
        let mut whole = first;
        while page.contains("Still reading") {
            let (took, later) = get();
            (whole, page) = (whole + took, later);
        }
        let after_a_census = |_| {
            sleep(Duration::from_secs(1));
            get().0
        };
        let later: Samples = (0..ROUNDS).map(after_a_census).collect();
        let first = if whole > first {
            format!("{}, whole in {}", time(first), time(whole))
        } else {
            time(first)
        };
        table.row([path.into(), first, later.show(time), format!("{} kB", page.len() / 1000)]);
    }
    let began = Instant::now();
    let report = home.run(&format!("report large --connect {scheduler}"));
    assert!(report.stdout.starts_with("1,000,000 tasks"), "{}", report.stderr);
    table.row(["spadger report large".into(), time(began.elapsed().as_nanos() as f64)]);
    print!("{table}");
}

/// The peak of `bench`, with no dashboard and with one that ten browsers watch.
pub(crate) fn peak() {
    const PEAK: &str = "--in-flight 32768 --tasks-per-job 100 --duration 6s --json r.json";
    let [mut alone, mut watched, mut ratios] = <[Samples; 3]>::default();
    for _ in 0..ROUNDS {
        let home = Home::new();
        let read =
            || figure(&serde_json::from_str(&home.read("r.json")).unwrap(), "runs/0/tasks_per_sec");
        home.run(&format!("bench {PEAK}"));
        let without = read();
        let (bench, dashboard) = bench_with_dashboard(&home, PEAK);
        // They stop asking just before it ends.
        while_watched(&dashboard, || sleep(Duration::from_secs(6)));
        assert_eq!(bench.end().status, Some(0));
        alone.push(without);
        watched.push(read());
        ratios.push(read() / without);
    }
    let mut table = Table::new(1);
    table.row(["Tasks a second, with no dashboard".into(), alone.show(rate)]);
    table.row(["  with ten browsers".into(), watched.show(rate)]);
    table.row(["  the ratio in each round".into(), ratios.show(|ratio| format!("{ratio:.3}"))]);
    print!("{table}");
}

/// The memory of `spadger web` over an hour, while it is watched and jobs come and go.
pub(crate) fn memory() {
    let home = Home::new();
    let mut up = home.start("up --listen 127.0.0.1:0 --allow-commands --workers 4 --keep k");
    let advice = up.lines_until("spadger bench").pop().unwrap();
    let connect = advice.trim().trim_start_matches("spadger bench");
    let _load =
        home.start(&format!("bench {connect} --rate 50 --task sleep:exp:10ms --duration 2h"));
    let mut web = home.start(&format!("web {connect} --listen 127.0.0.1:0"));
    let dashboard = Dashboard::announced_in(&web.lines_until(Dashboard::ANNOUNCEMENT));
    while_watched(&dashboard, || {
        for minute in 1..=60 {
            home.script(&format!(
                "spadger wait {connect} $(seq 100 | spadger submit {connect} true)"
            ))
            .assert(0, "");
            dashboard.await_text("/jobs/last", "Timeline");
            sleep(Duration::from_secs(60));
            if minute % 10 == 0 || minute == 1 {
                println!("after {minute} min: {:.1} MB", memory_of(web.id()).unwrap().0);
            }
        }
    });
}
