//! What the dashboard takes to serve its views, and what it costs the fleet.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::Value;
use spadger_report::Table;
use spadger_report::figures::{rate, time};

use crate::Samples;
use crate::data::FRAMED;
use crate::support::{Daemons, Dashboard, Home, Signal, figure, memory_of};

const ROUNDS: usize = 7;
const SECOND: Duration = Duration::from_secs(1);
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

/// Asks for each of [`WATCHED`] once a second, as their pages do, for as long as `work` takes.
fn while_watched<T>(dashboard: &Dashboard, work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    scope(|threads| {
        for path in WATCHED {
            let is_over = &is_over;
            threads.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(dashboard.ask(&format!("GET {path}")).0, 200);
                    sleep(SECOND);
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
    home.script("mkdir spadger && spadger keygen spadger/fleet.key");
    std::fs::write(home.path("framed.py"), FRAMED).unwrap();
    let flags = "--workers 1000 --slots 4 --rate 2k --task sleep:exp:100ms --duration 30m --key spadger/fleet.key";
    let mut bench = home.start(&format!("bench {flags} --web=127.0.0.1:0"));
    let dashboard = Dashboard::announced_in(&bench.log_until(Dashboard::ANNOUNCEMENT));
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
            sleep(SECOND);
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

/// The peak of a fleet of processes, in seconds with and without a dashboard that ten browsers watch.
///
/// The machine's speed drifts by more than the dashboard costs, so the two take turns within one run.
pub(crate) fn peak() {
    const TURNS: u32 = 30;
    let fleet = Daemons::start(2, 8, 1024, "--log-level warn");
    let mut web = fleet.start_script("exec spadger web --listen 127.0.0.1:0");
    let dashboard = Dashboard::announced_in(&web.lines_until(Dashboard::ANNOUNCEMENT));
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let [mut alone, mut watched, mut ratios] = <[Samples; 3]>::default();
    for _ in 0..3 {
        let load = format!(
            "--in-flight 32768 --tasks-per-job 100 --warmup 1s --duration {}s",
            2 * TURNS + 2
        );
        let bench = fleet.bench(&load);
        sleep(2 * SECOND);
        let turn = |_| {
            let stopped_at = now();
            web.signal(Signal::STOP);
            sleep(SECOND);
            let continued_at = now();
            web.signal(Signal::CONT);
            while_watched(&dashboard, || sleep(SECOND.mul_f64(0.9)));
            [stopped_at..continued_at, continued_at..now()]
        };
        let turns: Vec<_> = (0..TURNS).map(turn).collect();
        let run = bench.end().run();
        let [without, with] = [0, 1].map(|side| {
            turns.iter().map(|turn| rate_during(&run, &turn[side])).sum::<f64>() / f64::from(TURNS)
        });
        alone.push(without);
        watched.push(with);
        ratios.push(with / without);
    }
    let mut table = Table::new(1);
    table.row(["Tasks a second, with the dashboard suspended".into(), alone.show(rate)]);
    table.row(["  with ten browsers".into(), watched.show(rate)]);
    table.row(["  the ratio".into(), ratios.show(|ratio| format!("{ratio:.3}"))]);
    print!("{table}");
}

/// A run's tasks a second in a `period` of seconds since 1970.
fn rate_during(run: &Value, period: &Range<f64>) -> f64 {
    let tasks_in = |moment: &Value| {
        let start = figure(run, "started_unix_secs") + figure(moment, "start_secs");
        let overlap =
            (start + figure(moment, "length_secs")).min(period.end) - start.max(period.start);
        overlap.max(0.0) * figure(moment, "tasks_per_sec")
    };
    run["timeline"].as_array().unwrap().iter().map(tasks_in).sum::<f64>()
        / (period.end - period.start)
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
            sleep(60 * SECOND);
            if minute % 10 == 0 || minute == 1 {
                println!("after {minute} min: {:.1} MB", memory_of(web.id()).unwrap().0);
            }
        }
    });
}
