//! Whatever Slurm's commands print, the allocator reads it without a panic.

#![no_main]

use spadger_allocate::{Cluster, Grants, ListedJob, Request};
use spadger_wire::Profile;

const OPTIONS: [&str; 11] = [
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "gpus",
    "gpus-per-task",
    "gres",
    "ntasks",
    "time",
    "constraint",
    "exclusive",
    "partition",
];

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, &str)>, &str, [&str; 8], [&str; 2])| {
    let (options, said, node, settings) = input;
    let _ = (ListedJob::parse(said), Request::parse(said, "own"));

    let line = |&(option, value): &(u8, &str)| {
        format!("{}: {value}\n", OPTIONS[usize::from(option) % OPTIONS.len()])
    };
    let lines: String = options.iter().map(line).collect();
    let said = format!("defined options\njob-name: own\n{lines}end of defined options\n{said}");
    let Ok(request) = Request::parse(&said, "own") else { return };
    let cluster = Cluster { nodes: &node.join("|"), settings, listed: None, excluded: "" };
    Grants::estimate(&request, &cluster, &Profile::plain("worker", 1), false);
});
