//! What each shipped scenario is meant to show. The tests and the benchmarks both read it here.

use serde_json::Value;

use crate::support::{Home, figure};

/// A figure, and the range that it must be in.
pub(crate) struct Reading {
    pub(crate) what: &'static str,
    pub(crate) value: f64,
    pub(crate) target: std::ops::RangeInclusive<f64>,
}

/// The streams of a run of the scenario `name`, once `edit` has had its way with the file.
fn streams((command, width): (&str, u32), name: &str, edit: impl Fn(&str) -> String) -> Vec<Value> {
    let path = format!("{}/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path)
        .unwrap()
        .replace("tasks_per_job = 10", &format!("tasks_per_job = {width}"));
    let home = Home::new();
    std::fs::write(home.path("s.toml"), edit(&text)).unwrap();
    let run = home.report(&format!("{command} --scenario s.toml"));
    assert_eq!(run["valid"], true, "{name}: {}", run["problems"]);
    run["streams"].as_array().unwrap().clone()
}

fn without(key: &str) -> impl Fn(&str) -> String {
    move |text| text.lines().filter(|line| !line.starts_with(key)).collect::<Vec<_>>().join("\n")
}

fn ratio(of: &str, stream: &Value, baseline: &Value) -> f64 {
    let path = format!("job_response_us/{of}");
    figure(stream, &path) / figure(baseline, &path)
}

/// Runs every scenario with `command`, which is `sim` or `bench` and any flags.
///
/// Jobs of ten tasks get `width` instead.
pub(crate) fn read(command: &str, width: u32) -> Vec<Reading> {
    let streams =
        |command: &str, name, edit: &dyn Fn(&str) -> String| streams((command, width), name, edit);
    let shipped = |name| streams(command, name, &str::to_owned);
    let fair = shipped("fair-shares");
    let arriving = streams(
        &format!("{command} --warmup 2.5s --duration 500ms"),
        "fair-shares",
        &str::to_owned,
    );
    let alone =
        streams(command, "priorities", &|text| text[..text.rfind("[[stream]]").unwrap()].into());
    let (constrained, free) =
        (shipped("constraints"), streams(command, "constraints", &without("require")));
    let (local, anywhere) = (shipped("locality"), streams(command, "locality", &without("prefer")));
    let longer = streams(&format!("{command} --duration 80s"), "wide-tasks", &str::to_owned);
    [
        (
            "fair-shares: the share of the tenant of weight 3",
            figure(&fair[1], "slot_share"),
            0.72..=0.78,
        ),
        ("  from 0.5 to 1 s after it arrives", figure(&arriving[1], "slot_share"), 0.72..=0.78),
        (
            "priorities: the urgent median, over that alone",
            ratio("p50", &shipped("priorities")[0], &alone[0]),
            0.0..=1.25,
        ),
        ("preemption: the same", ratio("p50", &shipped("preemption")[0], &alone[0]), 0.0..=1.05),
        ("constraints: tasks misplaced", figure(&constrained[0], "misplaced"), 0.0..=0.0),
        (
            "  their median, over that unconstrained",
            ratio("p50", &constrained[0], &free[0]),
            0.0..=1.3,
        ),
        ("  the others' median", ratio("p50", &constrained[1], &free[1]), 0.0..=1.05),
        (
            "locality: the share that ran where preferred",
            figure(&local[0], "preferred_share"),
            0.9..=1.0,
        ),
        (
            "  the median, over that without preferences",
            ratio("p50", &local[0], &anywhere[0]),
            0.0..=1.2,
        ),
        (
            "wide-tasks: their p99 over 80 s, over that over 20 s",
            ratio("p99", &longer[0], &shipped("wide-tasks")[0]),
            0.0..=1.2,
        ),
    ]
    .into_iter()
    .map(|(what, value, target)| Reading { what, value, target })
    .collect()
}

/// Runs the scenarios that have resources with `command`, on `workers` workers.
pub(crate) fn read_resources(command: &str, workers: u32) -> Vec<Reading> {
    let run = |flags: &str, name, edit: &dyn Fn(&str) -> String| {
        streams((&format!("{command} {flags}"), 1), name, edit)
    };
    let fleet = format!("--workers {workers}");
    let shipped = |name| run(&fleet, name, &str::to_owned);
    // A stream's tasks that run on a worker, on average.
    let running = |stream: &Value| {
        let slots = figure(stream, "settings/total_slots") / figure(stream, "settings/workers");
        figure(stream, "slot_utilization") * slots / figure(stream, "settings/slots_per_task")
    };
    let (one, many) =
        (run("--workers 1", "dominant-shares", &str::to_owned), shipped("dominant-shares"));
    let mixed = shipped("mixed-needs");
    let (cores, memory) = (running(&mixed[0]), running(&mixed[1]));
    let scarcer = f64::max((4.0 * cores + memory) / 16.0, (2.0 * cores + 12.0 * memory) / 64.0);
    let alone = run(&fleet, "gpus", &|text| text[..text.rfind("[[stream]]").unwrap()].into());
    let gpus = shipped("gpus");
    let longer = run(&format!("{fleet} --duration 80s"), "whole-workers", &str::to_owned);
    [
        ("dominant-shares: Ann's tasks on a lone worker", running(&one[0]), 2.7..=3.3),
        ("  Bob's", running(&one[1]), 1.8..=2.2),
        ("  Ann's on each of many", running(&many[0]), 2.7..=3.3),
        ("  Bob's", running(&many[1]), 1.8..=2.2),
        ("mixed-needs: the use of the scarcer resource", scarcer, 0.9..=1.01),
        ("gpus: the others' median, over that alone", ratio("p50", &gpus[0], &alone[0]), 0.0..=1.1),
        ("  the use of the GPUs", running(&gpus[1]), 0.9..=1.01),
        (
            "whole-workers: their p99 over 80 s, over that over 20 s",
            ratio("p99", &longer[0], &shipped("whole-workers")[0]),
            0.0..=1.2,
        ),
    ]
    .into_iter()
    .map(|(what, value, target)| Reading { what, value, target })
    .collect()
}

/// Runs the scenarios of quotas, gangs, slow hosts and overcommit with `command`, on `workers` workers.
pub(crate) fn read_fleet_wide(command: &str, workers: u32) -> Vec<Reading> {
    let run = |flags: &str, name| streams((&format!("{command} {flags}"), 10), name, str::to_owned);
    let fleet = format!("--workers {workers}");
    let sum = |streams: &[Value], of| streams.iter().filter_map(|it| it[of].as_f64()).sum::<f64>();
    let running = |streams: &[Value]| {
        sum(streams, "slot_utilization") * figure(&streams[0], "settings/total_slots")
    };
    let (gangs, longer) = (run(&fleet, "gangs"), run(&format!("{fleet} --duration 80s"), "gangs"));
    let slow = run(&fleet, "slow-hosts");
    let memory = run(&fleet, "overcommit");
    let gigabytes = (running(&memory[..1]) + running(&memory[1..]) / 2.0) / f64::from(workers);
    [
        (
            "quota: the tenant's slots, over its cap",
            running(&run("", "quota")[1..]) / 20.0,
            0.95..=1.01,
        ),
        ("gangs: the slots' time that is held idle", sum(&gangs, "held_slot_share"), 0.0..=0.1),
        (
            "  the widest's p99 over 80 s, over that over 20 s",
            ratio("p99", &longer[5], &gangs[5]),
            0.0..=1.5,
        ),
        ("slow-hosts: p99 in ms", figure(&slow[0], "job_response_us/p99") / 1e3, 100.0..=150.0),
        ("overcommit: the memory in use", gigabytes / 16.0, 0.85..=0.94),
        ("  ordinary tasks stopped", figure(&memory[0], "preemptions"), 0.0..=0.0),
    ]
    .into_iter()
    .map(|(what, value, target)| Reading { what, value, target })
    .collect()
}
