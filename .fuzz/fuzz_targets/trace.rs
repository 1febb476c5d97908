//! Any bytes, in any of the formats, are a trace with jobs in it or an error on one line.

#![no_main]

use spadger_loadgen::trace::{Format, Options, Trace};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let by_header = [Format::Tr, Format::Swf, Format::Table].map(|format| (format, None));
    let by_choice = ["start=1,end=2,tasks=3", "job=a,end=b,duration=c:ms", "tasks=n"]
        .map(|columns| (Format::Table, columns.parse().ok()));
    for (format, columns) in by_header.into_iter().chain(by_choice) {
        for skip_bad_rows in [false, true] {
            let columns = columns.clone().unwrap_or_default();
            match Trace::read(bytes, format, &Options { speed: 1.0, columns, skip_bad_rows }) {
                Ok((trace, _)) => assert!(trace.jobs() >= 1 && trace.tasks() >= trace.jobs()),
                Err(error) => assert!(!error.to_string().contains(['\r', '\n'])),
            }
        }
    }
});
