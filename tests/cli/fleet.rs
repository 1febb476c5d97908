//! `up`, `status`, and how daemons find each other.

use rustix::process::{Pid, test_kill_process};

use crate::support::{Daemons, Home, Signal, all_succeeded, figure, wait_until};

#[test]
fn up_prints_a_line_that_works_and_takes_its_processes_with_it() {
    for (signal, status) in [(Signal::INT, Some(0)), (Signal::KILL, None)] {
        let home = Home::new();
        let mut up = home.start("up --schedulers 2 --workers 3 --slots 4 --listen 127.0.0.1:0");
        let lines = up.lines_until("--connect");
        let run = home.report(&format!(
            "{} --in-flight 10 --warmup 0 --duration 100ms",
            lines.last().unwrap().replace("spadger", "")
        ));
        all_succeeded(&run);
        assert_eq!(
            [figure(&run, "settings/schedulers"), figure(&run, "settings/total_slots")],
            [2.0, 12.0]
        );

        let children: Vec<_> = lines
            .iter()
            .filter_map(|line| Pid::from_raw(line.split_once("pid ")?.1.parse().ok()?))
            .collect();
        up.signal(signal);
        // The children share its standard error, so this also waits until they have all closed that.
        assert_eq!((up.end().status, children.len()), (status, 5));
        assert!(
            status.is_none() || children.iter().all(|&child| test_kill_process(child).is_err())
        );
    }
}

#[test]
fn a_crowd_of_local_workers_gives_way_to_the_schedulers() {
    use rustix::process::getpriority_process;

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let core = allowed.split(['-', ',', '\n']).next().unwrap();
    let home = Home::new();
    let mut up = home.start_script(&format!(
        "exec taskset -c {core} spadger up --schedulers 1 --workers 129 --listen 127.0.0.1:0"
    ));
    let niceness: Vec<_> = (up.lines_until("--connect").iter())
        .filter_map(|line| Pid::from_raw(line.split_once("pid ")?.1.parse().ok()?))
        .map(|child| getpriority_process(Some(child)).unwrap())
        .collect();
    assert_eq!(niceness[0], getpriority_process(None).unwrap());
    assert_eq!(niceness[1..], [19; 129]);
}

#[test]
fn nodes_start_in_any_order_and_one_address_leads_to_all() {
    let mut fleet = Daemons::start(1, 0, 2, "");
    let (first, address) = fleet.schedulers.pop().unwrap();
    drop(first);
    fleet.workers.push(
        fleet.home.start(&format!("worker --join {address} --slots 3 --name early --label zone=a")),
    );
    let mut second = fleet.home.start(&format!("scheduler --listen 127.0.0.1:0 --join {address}"));
    second.log_until("no connection");
    fleet.schedulers.push(fleet.scheduler(&address));

    let worker = wait_until("the worker has both schedulers", || {
        fleet.status().json()["workers"].get(0).cloned().filter(|worker| worker["schedulers"] == 2)
    });
    assert_eq!((&worker["name"], &worker["labels"]["zone"]), (&"early".into(), &"a".into()));
    assert_eq!(["slots", "running", "queued"].map(|field| figure(&worker, field)), [3.0, 0.0, 0.0]);
}

#[test]
fn status_names_what_it_cannot_reach() {
    let mut fleet = Daemons::start(2, 2, 1, "--worker-timeout 60s");
    assert_eq!(fleet.status().status, Some(0));

    fleet.workers[0].signal(Signal::STOP);
    let frozen = fleet.status();
    assert_eq!(
        (frozen.status, &frozen.json()["unreachable"][0]["role"]),
        (Some(1), &"worker".into())
    );
    fleet.workers[0].signal(Signal::CONT);

    fleet.schedulers[1].0.signal(Signal::KILL);
    wait_until("it has died", || (!fleet.schedulers[1].0.is_running()).then_some(()));
    fleet.status().assert_refused(1, &[&fleet.schedulers[1].1, "nothing answers"]);
}

#[test]
fn a_client_that_leaves_frees_its_slots() {
    let fleet = Daemons::start(2, 2, 2, "");
    let bench = fleet.bench("--in-flight 50 --task sleep:1h --warmup 0 --duration 1h");
    fleet.await_running(4);
    bench.signal(Signal::INT);
    assert_eq!(figure(&bench.end().run(), "tasks/unfinished"), 50.0);
    all_succeeded(&fleet.bench("--in-flight 4 --warmup 0 --duration 50ms --drain 30s").end().run());
}

#[test]
fn status_waits_for_a_restarted_worker_and_succeeds() {
    let fleet = Daemons::start(1, 0, 1, "");
    let wait = "spadger status --wait-for-workers 1 > /dev/null";
    let mut worker = fleet.worker_with("--name a");
    fleet.script(wait).assert(0, "");
    for (flags, then) in [("--name a", "spadger status > /dev/null"), ("", "true")] {
        drop(worker);
        worker = fleet.worker_with(flags);
        fleet.script(&format!("{wait} && {then}")).assert(0, "");
    }
}
