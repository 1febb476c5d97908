//! Any bytes, in any of the formats, are a trace with jobs in it or an error on one line.

#![no_main]

use spadger_loadgen::trace::{Format, Trace};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in [Format::Tr, Format::Swf, Format::Csv] {
        match Trace::read(bytes, format, 1.0) {
            Ok(trace) => assert!(trace.jobs() >= 1 && trace.tasks() >= trace.jobs()),
            Err(error) => assert!(!error.to_string().contains(['\r', '\n'])),
        }
    }
});
