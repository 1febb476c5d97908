//! `--metrics`, and the daemons' logs.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::{Daemons, Home, Signal, all_succeeded, figure, http_get, wait_until};

/// Every series and its value. None may come twice, and no histogram's buckets may fall.
fn scrape(address: &str) -> BTreeMap<String, f64> {
    let (mut series, mut bucket) = (BTreeMap::new(), 0.0);
    for line in http_get(address, "/metrics").1.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) =
            line.rsplit_once(' ').map(|(name, value)| (name, value.parse().unwrap())).unwrap();
        assert!(
            series.insert(name.to_owned(), value).is_none()
                && (value >= bucket || !name.contains("_bucket")),
            "{line}"
        );
        bucket = if name.contains("_bucket") { value } else { 0.0 };
    }
    series
}

#[test]
fn metrics_count_what_bench_does_by_tenant() {
    let mut fleet =
        Daemons::with_flags(1, 1, "--metrics 127.0.0.1:0", "--slots 4 --metrics 127.0.0.1:0");
    let [scheduler, worker] =
        [&mut fleet.schedulers[0].0, &mut fleet.workers[0]].map(|daemon| daemon.metrics_address());
    fleet.home.run("keygen ann.key --tenant ann");
    let run = fleet
        .bench("--key ann.key --in-flight 8 --task sleep:2ms --warmup 0 --duration 300ms")
        .end()
        .run();
    assert_eq!(all_succeeded(&run), 0.0);

    let (tasks, at_scheduler, at_worker) =
        (figure(&run, "tasks/succeeded"), scrape(&scheduler), scrape(&worker));
    assert_eq!(
        at_scheduler[r#"spadger_scheduler_tasks_total{tenant="ann",status="succeeded"}"#],
        tasks
    );
    assert_eq!(at_worker[r#"spadger_worker_tasks_total{status="succeeded"}"#], tasks);
    assert_eq!(at_worker["spadger_worker_wait_seconds_count"], tasks);
    assert!(at_scheduler["spadger_scheduler_wait_seconds_count"] >= tasks);
    assert!(at_scheduler[r#"spadger_scheduler_slot_seconds_total{tenant="ann"}"#] >= 0.002 * tasks);
    assert_eq!(
        (at_scheduler["spadger_scheduler_slots"], at_worker["spadger_worker_used_slots"]),
        (4.0, 0.0)
    );
    assert_eq!(http_get(&worker, "/other").0, 404);
}

#[test]
fn a_worker_is_ready_only_while_it_has_a_scheduler_and_is_not_draining() {
    let mut fleet = Daemons::with_flags(1, 1, "", "--allow-commands --metrics 127.0.0.1:0");
    let worker = fleet.workers[0].metrics_address();
    let await_state = |state: &str| {
        wait_until(state, || (http_get(&worker, "/readyz").1.trim() == state).then_some(()))
    };
    await_state("ok");
    let (_, address) = fleet.schedulers.remove(0);
    await_state("no scheduler is connected");
    assert_eq!([http_get(&worker, "/healthz").0, http_get(&worker, "/readyz").0], [200, 503]);

    fleet.schedulers.push(fleet.scheduler(&address));
    await_state("ok");
    let _run = fleet.start_script("exec spadger run sleep ::: 600");
    fleet.await_running(1);
    fleet.workers[0].signal(Signal::TERM);
    await_state("draining");
    fleet.home.run(&format!("worker --metrics {worker}")).assert_refused(1, &[&worker, "in use"]);
}

#[test]
fn logs_can_be_json_and_have_nothing_for_each_task() {
    let mut fleet = Daemons::with_flags(1, 1, "--log-format json", "--name 'a \"b\"'");
    all_succeeded(&fleet.bench("--in-flight 100 --warmup 0 --duration 200ms").end().run());
    let (scheduler, _) = fleet.schedulers.remove(0);
    scheduler.signal(Signal::TERM);
    let lines: Vec<serde_json::Value> =
        scheduler.end().stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let messages = lines.iter().map(|line| line["message"].as_str().unwrap());
    let others: Vec<_> = messages.filter(|message| !message.contains("\"status\"")).collect();
    assert!(others.len() < 15 && others.iter().any(|line| line.contains("joined")), "{others:?}");
}

#[test]
fn top_says_that_it_needs_a_terminal() {
    Home::new().run("top").assert_refused(2, &["terminal", "status"]);
}

#[test]
fn idle_connections_make_way_and_a_scraper_may_half_close() {
    let mut fleet = Daemons::with_flags(1, 0, "--metrics 127.0.0.1:0", "");
    let address = fleet.schedulers[0].0.metrics_address();
    let connect = || TcpStream::connect(&address).unwrap();
    let mut idle: Vec<_> = (0..100).map(|_| connect()).collect();
    assert_eq!(http_get(&address, "/healthz").0, 200);

    // The answer did not wait for any to time out, or the 64th would be closed by now.
    for mut stream in [idle.remove(63)].into_iter().chain((0..20).map(|_| connect())) {
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 200"));
    }
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}
