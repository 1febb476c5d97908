//! Fleets of several cells, which their users see as one.

use serde_json::Value;

use crate::support::{Daemons, Home, Signal, all_succeeded, figure, wait_until};

const WORKER: &str = "--allow-commands --slots 2";

/// A scheduler in each of the `cells`, each of which joins only the one before it.
fn schedulers(cells: &[&str]) -> Daemons {
    let mut fleet = Daemons::start(1, 0, 1, "--cell a");
    cells.iter().for_each(|cell| add_cell(&mut fleet, cell));
    fleet
}

fn add_cell(fleet: &mut Daemons, cell: &str) {
    let join = &fleet.schedulers.last().unwrap().1;
    let mut process =
        fleet.home.start(&format!("scheduler --listen 127.0.0.1:0 --cell {cell} --join {join}"));
    let address = process.address();
    fleet.schedulers.push((process, address));
}

/// The cells `a`, `b` and `c`, each with a worker that is named after it. Only that of `c` has a GPU.
fn three_cells() -> Daemons {
    let mut fleet = schedulers(&["b", "c"]);
    for (cell, more) in [("a", ""), ("b", ""), ("c", "--label disk=ssd --resource gpus=1")] {
        let worker = fleet.worker_with(&format!("{WORKER} --cell {cell} --name w{cell} {more}"));
        fleet.workers.push(worker);
    }
    await_sizes(&fleet, &[1, 1, 1]);
    fleet
}

/// Waits until each scheduler leads to all of them, and they have so many workers, in the order of
/// their cells.
fn await_sizes(fleet: &Daemons, sizes: &[u64]) {
    for (_, address) in &fleet.schedulers {
        wait_until(&format!("the cells have {sizes:?} workers"), || {
            let status = fleet.home.run(&format!("status --json --connect {address}")).json();
            let actual = status["schedulers"].as_array()?.iter().map(|one| one["workers"].as_u64());
            actual.eq(sizes.iter().map(|&size| Some(size))).then_some(())
        });
    }
}

/// Runs a script whose clients are given only the first scheduler's address.
fn through_first(fleet: &Daemons, script: &str) -> crate::support::Ended {
    fleet.script(&format!("export SPADGER_CONNECT={}\n{script}", fleet.schedulers[0].1))
}

/// A command that ends only once `count` such commands run at once.
fn meeting(count: usize) -> String {
    format!(
        "'touch at-{{}}; until [ $(ls at-* | wc -l) = {count} ]; do sleep 0.05; done' ::: $(seq {count})"
    )
}

#[test]
fn one_address_reaches_every_cell_and_one_job_fills_them() {
    let fleet = three_cells();
    through_first(&fleet, &format!("spadger run {}", meeting(6))).assert(0, "");
    for flag in ["--require disk=ssd", "--need gpus=1", "--require name=wc"] {
        let script =
            format!("echo hello > in; spadger run {flag} --basefile in --json - cat ::: in");
        let outcome = through_first(&fleet, &script).json();
        assert_eq!((&outcome["worker"], &outcome["stdout"]), (&"wc".into(), &"hello\n".into()));
    }
    let status = through_first(&fleet, "spadger status --wait-for-workers 3 --json").json();
    let cells = |of: &str| {
        status[of].as_array().unwrap().iter().map(|it| it["cell"].clone()).collect::<Value>()
    };
    assert_eq!(
        [cells("schedulers"), cells("workers")],
        [(); 2].map(|()| Value::from(["a", "b", "c"]))
    );
}

#[test]
fn jobs_cancel_and_drain_span_the_cells() {
    let mut fleet = three_cells();
    let run = fleet.start_script("exec spadger run --name wide sleep ::: $(seq 100 109)");
    let job = fleet.await_job("wide", |job| job["running"] == 6 && job["waiting"] == 4);
    through_first(&fleet, &format!("spadger cancel {}", job["id"].as_str().unwrap()));
    run.end().assert_says("cancelled");
    through_first(&fleet, "spadger drain --wait wc").assert(0, "draining wc\nwc has left\n");
    fleet.workers.pop().unwrap().end().assert(0, "");
}

#[test]
fn a_drain_does_not_take_the_loss_of_a_cell_for_its_worker_leaving() {
    let mut fleet = three_cells();
    let _run = fleet.start_script("exec spadger run --require name=wc sleep ::: 100");
    fleet.await_running(1);
    let mut drain = fleet.start_script("exec spadger drain --wait wc");
    drain.lines_until("draining wc");
    fleet.schedulers.pop().unwrap().0.signal(Signal::KILL);
    drain.end().assert(1, "").assert_says("may still be draining");
}

#[test]
fn a_task_that_waits_moves_to_a_cell_that_joins() {
    let mut fleet = schedulers(&[]);
    fleet.workers.push(fleet.worker_with(WORKER));
    let run = fleet.start_script(&format!("exec spadger run {}", meeting(4)));
    fleet.await_running(2);
    add_cell(&mut fleet, "b");
    await_sizes(&fleet, &[1, 0]);
    // It names no cell, and is given the one that is short of workers.
    fleet.workers.push(fleet.worker_with(WORKER));
    run.end().assert(0, "");
    await_sizes(&fleet, &[1, 1]);
}

#[test]
fn the_workers_of_a_cell_that_loses_its_schedulers_move_and_come_back() {
    let mut fleet = three_cells();
    let command = "'echo {} >> started; until [ -e go ]; do sleep 0.05; done' ::: $(seq 12)";
    let run = fleet.start_script(&format!("exec spadger run {command}"));
    fleet.await_running(6);
    fleet.schedulers.remove(1).0.signal(Signal::KILL);
    await_sizes(&fleet, &[1, 2]);
    fleet.script("touch go");
    run.end().assert(0, "");
    assert_eq!(fleet.home.read("started").lines().count(), 12);

    add_cell(&mut fleet, "b");
    await_sizes(&fleet, &[1, 1, 1]);
}

#[test]
fn bench_and_sim_divide_their_totals_among_cells() {
    let home = Home::new();
    for command in [
        "bench",
        "bench --processes",
        "sim",
        "sim --clients 1",
        "sim --chaos schedulers --chaos-every 400ms",
    ] {
        let flags = "--cells 10 --workers 20 --slots 4 --task sleep:20ms --load 0.5 --warmup 0 --duration 1s";
        let run = home.report(&format!("{command} {flags}"));
        all_succeeded(&run);
        let size =
            ["cells", "schedulers", "workers"].map(|of| figure(&run, &format!("settings/{of}")));
        assert_eq!(size, [10.0, 20.0, 20.0], "{command}");
    }
}

#[test]
fn tenants_that_fill_several_cells_get_their_shares() {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/dominant-shares.toml");
    let run = Home::new().report(&format!("sim --scenario {scenario} --cells 4 --duration 3s"));
    let [ann, bob] = [0, 1].map(|stream| figure(&run, &format!("streams/{stream}/tasks_per_sec")));
    assert!((1.4..1.6).contains(&(ann / bob)), "{ann} and {bob}");
}

#[test]
fn sizes_and_names_that_cannot_be_are_refused() {
    let home = Home::new();
    home.run("sim --cells 4 --schedulers 3")
        .assert_refused(2, &["each of 4 cells needs a scheduler"]);
    home.run("sim --workers 100000").assert_refused(2, &["need --cells 2 or more"]);
    home.run("up --cells 3 --schedulers 2")
        .assert_refused(2, &["each of 3 cells needs a scheduler"]);
    home.run("worker --cell a/b").assert_refused(2, &["a cell's name is"]);
}
