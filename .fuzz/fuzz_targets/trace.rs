//! Any bytes, in any of the formats, are a trace with jobs in it or an error on one line.

#![no_main]

use spadger_loadgen::trace::{Trace, TraceFormat, TraceOptions};

/// Each format, with the value of `--columns` if there is one.
const FORMS: [(TraceFormat, Option<&str>); 6] = [
    (TraceFormat::Tr, None),
    (TraceFormat::Swf, None),
    (TraceFormat::Table, None),
    (TraceFormat::Table, Some("start=1,end=2,tasks=3")),
    (TraceFormat::Table, Some("job=a,end=b,duration=c:ms")),
    (TraceFormat::Table, Some("tasks=n")),
];

// The last byte chooses one form, since an instrumented CSV reader is slow to build.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_last() else { return };
    let (format, columns) = FORMS[usize::from(choice / 2) % FORMS.len()];
    let skip_bad_rows = choice % 2 == 1;
    let columns = columns.map(|text| text.parse().expect("they are valid")).unwrap_or_default();
    match Trace::read(bytes, format, &TraceOptions { speed: 1.0, columns, skip_bad_rows }) {
        Ok((trace, _)) => assert!(trace.jobs() >= 1 && trace.tasks() >= trace.jobs()),
        Err(error) => assert!(!error.to_string().contains(['\r', '\n'])),
    }
});
