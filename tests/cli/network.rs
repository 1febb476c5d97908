//! Addresses of every kind, and paths that misbehave.

use std::net::UdpSocket;
use std::time::Duration;

use crate::relay::Relay;
use crate::support::{Daemons, Home, Signal, all_succeeded, figure, wait_until};

/// One scheduler that is reached only through a relay, and one worker with four slots.
fn behind_a_relay(buffer: usize) -> (Daemons, Relay) {
    let (mut fleet, relay) = (Daemons::start(1, 0, 4, ""), Relay::new(buffer));
    fleet.schedulers.clear();
    let (process, address) = fleet.scheduler(&format!("127.0.0.1:0 --advertise {}", relay.address));
    relay.lead_to(address.parse().unwrap());
    fleet.schedulers.push((process, relay.address.to_string()));
    fleet.workers.push(fleet.worker());
    fleet.await_whole();
    (fleet, relay)
}

#[test]
fn one_scheduler_under_several_names_counts_once() {
    let mut fleet = Daemons::start(1, 1, 1, "");
    let address = &mut fleet.schedulers[0].1;
    *address = format!("{address},{address},{}", address.replace("127.0.0.1", "localhost"));
    let status = fleet.status();
    assert_eq!(
        (status.status, status.json()["schedulers"].as_array().unwrap().len()),
        (Some(0), 1)
    );
    assert_eq!(
        figure(
            &fleet.bench("--in-flight 1 --warmup 0 --duration 10ms").end().run(),
            "settings/schedulers"
        ),
        1.0
    );
}

#[test]
fn ipv6_works_beside_ipv4_or_its_absence_is_named() {
    let mut fleet = Daemons::start(1, 1, 1, "");
    if UdpSocket::bind("[::1]:0").is_err() {
        return fleet.home.run("scheduler --listen [::1]:0").assert_refused(1, &["[::1]:0"]);
    }
    fleet.schedulers.push(fleet.scheduler("[::1]:0"));
    fleet.await_whole();
    fleet.schedulers.reverse();
    let run = fleet.bench("--in-flight 10 --warmup 0 --duration 50ms").end().run();
    assert_eq!((all_succeeded(&run), figure(&run, "settings/schedulers")), (0.0, 2.0));
}

#[test]
fn a_silent_address_and_a_taken_port_are_named() {
    let (home, taken) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    home.run("keygen k");
    home.run(&format!("bench --key k --connect {address}"))
        .assert_refused(1, &[&address, "nothing answers"]);
    home.run(&format!("scheduler --key k --listen {address}"))
        .assert_refused(1, &[&address, "in use"]);
    home.run(&format!("up --key k --listen {address}")).assert_refused(1, &[&address, "in use"]);
}

#[test]
fn a_fleet_without_workers_is_named() {
    Daemons::start(1, 0, 1, "").bench("--rate 1").end().assert_refused(1, &["no workers"]);
}

#[test]
fn large_tasks_finish_through_a_tiny_buffer_and_a_shrinking_mtu() {
    let (fleet, relay) = behind_a_relay(16 << 10);
    let bench = fleet.bench(
        "--in-flight 2 --payload 1MiB --task sleep:200ms --warmup 0 --duration 3s --drain 60s",
    );
    fleet.await_running(1);
    relay.set_mtu(1200);
    all_succeeded(&bench.end().run());
}

#[test]
fn every_slot_works_after_the_path_is_cut_five_times() {
    let (fleet, relay) = behind_a_relay(1 << 20);
    let bench = fleet
        .bench("--in-flight 8 --task sleep:20ms --retries 9 --warmup 0 --duration 3s --drain 60s");
    fleet.await_running(1);
    // The long cuts end the worker's connection, so the short ones fall in its next handshake.
    for (cut, whole) in [(900, 30), (50, 5), (900, 20), (5, 300), (700, 0)] {
        for (mtu, millis) in [(0, cut), (usize::MAX, whole)] {
            relay.set_mtu(mtu);
            std::thread::sleep(Duration::from_millis(millis));
        }
    }
    all_succeeded(&bench.end().run());
    let _filling = fleet.bench("--in-flight 4 --task sleep:1h --warmup 0 --duration 1h");
    fleet.await_running(4);
}

#[test]
fn heartbeats_and_cancels_pass_a_link_that_is_full_of_large_tasks() {
    let fleet = Daemons::start(1, 1, 4, "");
    let benches = ["--in-flight 10000", "--in-flight 100 --payload 1MiB"].map(|flags| {
        fleet.bench(&format!("{flags} --task sleep:1h --policy random --warmup 0 --duration 1h"))
    });
    let queued = || fleet.status().json()["workers"][0]["queued"].as_u64();
    wait_until("the tasks are at the worker", || queued().filter(|&queued| queued > 10_050));
    for bench in benches {
        bench.signal(Signal::INT);
        assert_eq!(figure(&bench.end().run(), "tasks/retries"), 0.0);
    }
    wait_until("all are cancelled", || queued().filter(|&queued| queued == 0));
}
