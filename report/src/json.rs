//! The JSON report. Fields are only ever added.

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::Engine;
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
use serde::Serialize;
use spadger_loadgen::{Latencies, Tally, Victim};

use crate::summary::Figure;
use crate::{Hardware, Run, Settings};

const SCHEMA: u32 = 1;

/// Writes the report of `command`. A simulation has no `hardware`, so that its bytes never vary.
pub fn write(
    mut output: impl Write,
    command: &str,
    hardware: Option<&Hardware>,
    runs: &[Run],
) -> io::Result<()> {
    let runs = runs.iter().map(RunReport::new).collect();
    serde_json::to_writer_pretty(
        &mut output,
        &Report { schema: SCHEMA, version: env!("CARGO_PKG_VERSION"), command, hardware, runs },
    )?;
    writeln!(output)
}

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    version: &'a str,
    command: &'a str,
    hardware: Option<&'a Hardware>,
    runs: Vec<RunReport<'a>>,
}

#[derive(Serialize)]
struct RunReport<'a> {
    policy: &'a str,
    seed: u64,
    valid: bool,
    problems: Vec<String>,
    limited_by: Option<&'a str>,
    measured_secs: f64,
    offered_tasks_per_sec: Option<f64>,
    tasks_per_sec: f64,
    peak_tasks_per_sec: Option<f64>,
    tasks: Tasks,
    job_response_us: Micros,
    job_delay_us: Micros,
    task_delay_us: Micros,
    ideal_response_us: Micros,
    generator_lag_us: Micros,
    slot_utilization: f64,
    cpu_utilization: Option<f64>,
    messages_per_task: Option<f64>,
    packets_per_task: Option<f64>,
    failovers: u64,
    faults: Vec<Fault>,
    settings: &'a Settings,
    /// In nanoseconds, as compressed V2 in Base64.
    histograms: BTreeMap<&'a str, String>,
}

#[derive(Serialize)]
struct Tasks {
    submitted: u64,
    succeeded: u64,
    failed: u64,
    lost: u64,
    rejected: u64,
    unfinished: u64,
    retries: u64,
}

#[derive(Serialize)]
struct Micros {
    count: u64,
    mean: Option<f64>,
    p50: Option<f64>,
    p90: Option<f64>,
    p99: Option<f64>,
    p999: Option<f64>,
    p9999: Option<f64>,
    max: Option<f64>,
}

/// Its times count from the start of the measured time.
#[derive(Serialize)]
struct Fault {
    role: &'static str,
    index: u32,
    killed_secs: f64,
    restarted_secs: f64,
}

impl<'a> RunReport<'a> {
    fn new(run: &'a Run) -> Self {
        let Run { settings, measurement, seen, .. } = run;
        let Tally { submitted, succeeded, failed, lost, rejected, unfinished, retries, .. } =
            measurement.tasks;
        let fault = |fault: &spadger_loadgen::Fault| {
            let (role, index) = match fault.victim {
                Victim::Scheduler(index) => ("scheduler", index),
                Victim::Worker(index) => ("worker", index),
            };
            let [killed_secs, restarted_secs] =
                [fault.at, fault.until].map(|at| at.as_secs_f64() - settings.warmup_secs);
            Fault { role, index, killed_secs, restarted_secs }
        };
        let problems = run.problems();
        Self {
            policy: &settings.policy,
            seed: settings.seed,
            valid: problems.is_empty(),
            problems,
            limited_by: run.limit().name(),
            measured_secs: measurement.window.as_secs_f64(),
            offered_tasks_per_sec: run.offered,
            tasks_per_sec: run.tasks_per_sec(),
            peak_tasks_per_sec: seen.peak_tasks_per_sec,
            tasks: Tasks { submitted, succeeded, failed, lost, rejected, unfinished, retries },
            job_response_us: Micros::new(&run.response),
            job_delay_us: Micros::new(&measurement.job_delay),
            task_delay_us: Micros::new(&measurement.task_delay),
            ideal_response_us: Micros::new(&run.ideal.response),
            generator_lag_us: Micros::new(&measurement.generator_lag),
            slot_utilization: run.slot_utilization(),
            cpu_utilization: seen.cpu.and_then(|cpu| cpu.machine),
            messages_per_task: run.per_task(seen.messages),
            packets_per_task: run.per_task(seen.packets),
            failovers: seen.failovers,
            faults: seen.faults.iter().map(fault).collect(),
            settings,
            histograms: run
                .histograms()
                .into_iter()
                .map(|(name, latencies)| (name, encode(latencies)))
                .collect(),
        }
    }
}

impl Micros {
    fn new(latencies: &Latencies) -> Self {
        let micros =
            |figure: Figure| (!latencies.is_empty()).then(|| figure.of(latencies).round() / 1e3);
        let [p50, p90, p99, p999, p9999] =
            [50.0, 90.0, 99.0, 99.9, 99.99].map(Figure::Percentile).map(micros);
        Self {
            count: latencies.len(),
            mean: micros(Figure::Mean),
            p50,
            p90,
            p99,
            p999,
            p9999,
            max: micros(Figure::Max),
        }
    }
}

fn encode(latencies: &Latencies) -> String {
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(latencies, &mut bytes).expect("counts fit the encoding");
    base64::engine::general_purpose::STANDARD.encode(bytes)
}
