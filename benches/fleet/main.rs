//! The benchmarks behind the manual's figures. They run the release binary as a user would.
//!
//! `cargo bench` runs them all, and `cargo bench -- speed failover` those that are named.
//! `benches/peers.sh` first fetches the programs that some of them compare with.

#![allow(clippy::disallowed_methods, reason = "benchmarks read the clock")]

mod dashboard;
mod data;
mod footprint;
mod growth;
mod nats;
mod order;
mod placement;
mod real;
mod resilience;
#[path = "../../tests/cli/scenarios.rs"]
mod scenarios;
mod speed;
mod stored;
#[path = "../../tests/cli/support.rs"]
mod support;
mod timed;
mod up;
mod watching;
mod ways;
mod zeromq;

use std::process::ExitCode;

const BENCHMARKS: [(&str, fn()); 45] = [
    ("ways/bench", ways::bench),
    ("ways/rust", ways::rust),
    ("ways/framed", ways::framed_handler),
    ("ways/lines", ways::line_handler),
    ("ways/commands", ways::commands),
    ("ways/python", ways::python),
    ("zeromq", zeromq::beside_zeromq),
    ("speed", speed::beside_nats),
    ("tails", speed::tails),
    ("efficiency", timed::efficiency),
    ("cliffs", timed::cliffs),
    ("soak", footprint::soak),
    ("scale", footprint::scale),
    ("affinity", growth::affinity),
    ("cells", growth::cells),
    ("cells-failover", growth::failover),
    ("roles", footprint::roles),
    ("watching", watching::cost),
    ("jobs", watching::jobs),
    ("web/views", dashboard::views),
    ("web/peak", dashboard::peak),
    ("web/memory", dashboard::memory),
    ("commands", real::commands),
    ("pipe", real::pipe),
    ("batches", real::batches),
    ("handlers", real::handlers),
    ("echo", real::echo),
    ("framed", data::framed),
    ("transfer", data::transfer),
    ("input", real::long_input),
    ("stored/rates", stored::rates),
    ("stored/chain", stored::chain),
    ("stored/million", stored::million),
    ("stored/large", stored::large),
    ("placement", placement::targets),
    ("order", order::small_behind_large),
    ("reference", placement::reference),
    ("live", placement::live),
    ("sharing", placement::sharing),
    ("resources", placement::resources),
    ("fleet-wide", placement::fleet_wide),
    ("simulator", placement::simulator),
    ("models", placement::models),
    ("failover", resilience::failover),
    ("overload", resilience::overload),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // Some benchmarks start this program again, as a process of their fleet.
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--worker", addresses, key] => timed::serve(addresses, key),
        ["--length-worker", addresses, key] => ways::serve(addresses, key),
        ["--responder", address] => nats::serve(address),
        _ => return run(&arguments),
    }
    ExitCode::SUCCESS
}

fn run(arguments: &[String]) -> ExitCode {
    if !arguments.iter().any(|argument| argument == "--bench") {
        eprintln!("these take minutes, and only `cargo bench` runs them");
        return ExitCode::SUCCESS;
    }
    let wanted: Vec<&String> =
        arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) =
        wanted.iter().find(|name| !BENCHMARKS.iter().any(|(known, _)| selects(name, known)))
    {
        eprintln!(
            "there is no benchmark `{unknown}`: choose from {}",
            BENCHMARKS.map(|(name, _)| name).join(", ")
        );
        return ExitCode::from(2);
    }
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| selects(wanted, name)) {
            println!("\n== {name}");
            run();
        }
    }
    ExitCode::SUCCESS
}

/// A group's name, such as `ways`, selects all of it.
fn selects(wanted: &str, name: &str) -> bool {
    name == wanted || name.split_once('/').is_some_and(|(group, _)| group == wanted)
}

/// The number that a script prints.
fn printed_figure(home: &support::Home, script: &str) -> f64 {
    let ended = home.script(script);
    ended.stdout.trim().parse().unwrap_or_else(|_| panic!("{script}: {}", ended.stderr))
}

/// Repeated measurements of one thing.
#[derive(Clone, Debug, Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    fn quantile(&self, share: f64) -> f64 {
        self.0[(share * self.0.len() as f64) as usize]
    }

    /// The median, then the least and the most.
    fn show(&self, figure: impl Fn(f64) -> String) -> String {
        format!(
            "{} ({} to {})",
            figure(self.median()),
            figure(self.0[0]),
            figure(self.0[self.0.len() - 1])
        )
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut all = Vec::from_iter(samples);
        all.sort_by(f64::total_cmp);
        Self(all)
    }
}

fn micros(micros: f64) -> String {
    spadger_report::figures::time(micros * 1e3)
}

/// The most megabytes that a process is seen to hold before it ends.
fn peak_memory(mut process: support::Process) -> f64 {
    let mut peak = 0.0;
    while process.is_running() {
        peak = support::memory_of(process.id()).map_or(peak, |(_, most)| most);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    peak
}

/// The first run that `line` reports, and its process's peak memory.
fn run_with_peak_memory(home: &support::Home, line: &str) -> (serde_json::Value, f64) {
    let peak = peak_memory(home.start(&format!("{line} --json r.json")));
    let report = std::fs::read(home.path("r.json")).expect("the report was written");
    (
        serde_json::from_slice::<serde_json::Value>(&report).expect("it is JSON")["runs"][0].take(),
        peak,
    )
}
