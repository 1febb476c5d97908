//! Sharing a fleet: scenarios, tenants' keys, and the flags of `run`.

use crate::scenarios::{self, Reading};
use crate::support::{Daemons, Home, all_succeeded, figure, wait_until};

const MIXED: &str = r#"
    warmup = "0s"
    duration = "600ms"
    schedulers = 2

    [[workers]]
    count = 2
    slots = 2

    [[workers]]
    name = "fast"
    count = 1
    slots = 4
    speed = 4
    labels = { gpu = true }

    [[stream]]
    name = "gpu"
    tenant = "ann"
    weight = 2
    priority = 3
    require = ["gpu=true"]
    slots_per_task = 2
    task = "sleep:40ms"
    in_flight = 1

    [[stream]]
    rate = 100
    arrivals = "even"
    prefer_random = 1
    start = "100ms"
    stop = "300ms"
"#;

fn with_scenario(text: impl AsRef<[u8]>) -> Home {
    let home = Home::new();
    std::fs::write(home.path("s.toml"), text).unwrap();
    home
}

#[test]
fn the_shipped_scenarios_reach_their_targets_in_the_simulator() {
    for Reading { what, value, target } in scenarios::read("sim", 10) {
        assert!(target.contains(&value), "{what}: {value}");
    }
}

#[test]
fn so_do_those_with_resources() {
    for Reading { what, value, target } in scenarios::read_resources("sim", 20) {
        assert!(target.contains(&value), "{what}: {value}");
    }
}

#[test]
fn so_do_those_with_quotas_gangs_slow_hosts_and_overcommit() {
    for Reading { what, value, target } in scenarios::read_fleet_wide("sim", 40) {
        assert!(target.contains(&value), "{what}: {value}");
    }
}

#[test]
fn one_clients_wide_tasks_leave_a_small_fleet_room_for_anothers_narrow_ones() {
    let home = with_scenario(include_str!("../../scenarios/wide-tasks.toml"));
    let run =
        home.report("sim --workers 20 --schedulers 2 --rtt 200us --duration 80s --scenario s.toml");
    let narrow_mean = figure(&run["streams"][1], "job_response_us/mean");
    assert!(narrow_mean < 200_000.0, "tasks of 100 ms took {narrow_mean} µs");
}

#[test]
fn a_scenario_runs_everywhere_and_is_reported_by_stream() {
    let home = with_scenario(MIXED);
    for command in ["sim", "sim --chaos --chaos-every 300ms", "bench", "bench --processes"] {
        let run = home.report(&format!("{command} --scenario s.toml"));
        all_succeeded(&run);
        let [gpu, other] = &run["streams"].as_array().unwrap()[..] else { panic!("{run}") };
        assert_eq!(
            (&gpu["settings"]["tenant"], &other["settings"]["stream"]),
            (&"ann".into(), &"stream-2".into())
        );
        assert_eq!((figure(gpu, "misplaced"), figure(other, "tasks/submitted")), (0.0, 20.0));
        assert!(figure(gpu, "slot_share") == 1.0 && figure(other, "preferred_share") > 0.0);
    }
    let run = home.report("sim --scenario s.toml");
    assert_eq!(figure(&run, "streams/0/task_time_us/running"), 10_000.0);
    assert!(
        home.run("sim --scenario s.toml --policy sparrow,random")
            .stdout
            .contains("random stream-2")
    );
}

#[test]
fn a_scenario_reads_as_windows_saves_it() {
    let windows = format!("\u{feff}{}", MIXED.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let [clean, windows, wide] = [MIXED.as_bytes(), windows.as_bytes(), &wide]
        .map(|text| with_scenario(text).report("sim --scenario s.toml"));
    assert!(clean == windows && clean == wide);
}

#[test]
fn a_bad_scenario_is_refused_with_its_line() {
    for (from, to, causes) in [
        ("speed = 4", "sped = 4", &["s.toml, line 14", "sped"][..]),
        ("slots = 2", "slots = 0", &["line 8", "from 1 to"]),
        ("\"sleep:40ms\"", "\"sleep:40\"", &["line 24", "not a time"]),
        ("priority = 3", "priority = [3]", &["line 21", "array"]),
        ("\"ann\"", "\"Ann\"", &["line 19", "lower-case"]),
        ("rate = 100", "rate = 100\nload = 1", &["line 27", "exactly one"]),
        ("rate = 100", "load = 1", &["line 27", "take none"]),
        ("rate = 100", "rate = 1\ntenant = 'ann'\nweight = 5", &["line 30", "weight 2"]),
        ("\"300ms\"", "\"50ms\"", &["line 32", "after `start`"]),
        ("duration = \"600ms\"", "duration = \"600ms", &["line 3"]),
        ("gpu=true", "gpu=yes", &["no worker has gpu=yes", "`gpu`"]),
        ("slots_per_task = 2", "slots_per_task = 8", &["has 8 slots"]),
    ] {
        with_scenario(MIXED.replacen(from, to, 1))
            .run("sim --scenario s.toml")
            .assert_refused(2, causes);
    }
    with_scenario(MIXED)
        .run("sim --scenario s.toml --priority 1")
        .assert_refused(2, &["--priority"]);
    with_scenario("").run("bench --scenario s.toml").assert_refused(2, &["[[stream]]"]);
    Home::new().run("bench --require gpu=yes").assert_refused(2, &["no worker has gpu=yes"]);
}

#[test]
fn fast_workers_and_streams_that_take_turns_are_not_overloaded() {
    let stream = |when| format!("[[stream]]\nrate = 1200\ntask = 'sleep:10ms'\n{when} = '3s'\n");
    let workers = "[[workers]]\ncount = 10\nslots = 1\nspeed = 2\n";
    let home = with_scenario([workers.into(), stream("stop"), stream("start")].concat());
    let run = home.report("sim --scenario s.toml --rtt 0");
    assert!(
        run["valid"] == true && run["limited_by"].is_null(),
        "{} {}",
        run["problems"],
        run["limited_by"]
    );
}

#[test]
fn the_sharing_flags_work_without_a_scenario() {
    let run = Home::new().report("sim --workers 4 --load 5% --slots-per-task 2 --prefer name=worker-1 --priority -3 --duration 60s");
    assert!(
        figure(&run, "preferred_share") > 0.9
            && (figure(&run, "slot_utilization") - 0.05).abs() < 0.01
    );
}

#[test]
fn a_key_caps_its_tenants_priority_and_a_higher_one_preempts_a_command() {
    let fleet = Daemons::with_flags(1, 1, "", "--slots 2 --allow-commands --name w");
    fleet.home.run("keygen ann.key --tenant ann --weight 3 --max-priority 2").assert(0, "");
    fleet
        .script("spadger run --key ann.key --priority 3 echo ::: a")
        .assert_refused(255, &["highest, 2"]);
    fleet.script("spadger bench --key ann.key --priority 3").assert_refused(2, &["highest, 2"]);

    let low = fleet.start_script("spadger run --preemptible --slots-per-task 2 'echo $SPADGER_ATTEMPT; echo >> starts; [ -e {} ] || sleep 600' ::: done");
    wait_until("it runs", || fleet.home.path("starts").exists().then_some(()));
    let high =
        fleet.script("spadger run --key ann.key --priority 2 --prefer name=w touch ::: done");
    high.assert(0, "").assert_says("1 of 1 task ran on a preferred worker");
    low.end().assert(0, "1\n");
    assert_eq!(fleet.home.read("starts"), "\n\n");
}
