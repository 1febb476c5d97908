//! Reading traces: every way of saving one gives the same jobs, and every fault is named.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use spadger_core::Span;
use spadger_loadgen::trace::{MAX_LINE, Trace, TraceError, TraceFormat, TraceOptions};

const CLEAN: &str = "job,arrival,duration\na,0.5,0.25\na,0.5,1.5\nb,1234.5,2\n";

fn read(bytes: impl AsRef<[u8]>, format: TraceFormat) -> Result<Trace, TraceError> {
    Trace::read(bytes.as_ref(), format, &TraceOptions::default()).map(|(trace, _)| trace)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_trace_starts_at_its_first_arrival_and_speed_divides_its_times() {
    let trace = read(CLEAN, TraceFormat::Table).unwrap();
    assert_eq!((trace.jobs(), trace.tasks(), trace.last_arrival()), (2, 3, Span::secs(1234)));
    let halved = "job,arrival,duration\na,0,0.125\na,0,0.75\nb,617,1\n";
    let doubled = TraceOptions { speed: 2.0, ..TraceOptions::default() };
    let (trace, _) = Trace::read(CLEAN.as_bytes(), TraceFormat::Table, &doubled).unwrap();
    assert_eq!(Ok(trace), read(halved, TraceFormat::Table));
}

#[test]
fn files_as_people_save_them_give_the_same_jobs() {
    let utf16: Vec<u8> = format!("\u{feff}{}", CLEAN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,,\n"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('.', ","),
        CLEAN.replace(',', " , ").trim_end().to_owned(),
        format!("sep=,\nJobs of \"March, by arrival\n\n{CLEAN}# the end\n"),
        "Duration (ms),Note,Job ID,ARRIVAL_TIME\n2000,,b,\"1,234.5\"\n1.5s,\"two\nlines\",a,500ms\n250,5\" disk,a,0.5\n".into(),
        "job;arrival;duration_ms\na;0,5;250\na;0,50;1.500\nb;1.234,5;2 000\n".into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(CLEAN.as_bytes())]) {
        assert_eq!(
            read(&bytes, TraceFormat::Table),
            read(CLEAN, TraceFormat::Table),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    for tr in [
        "1234.5 1 2 2\n0.5  2 0.875  1.5 0.25 \n",
        "Two jobs\r\n0,5;2;0,875;0,25;1,5\r\n\r\n1234,5\t1\t2\t2",
    ] {
        assert_eq!(read(tr, TraceFormat::Tr), read(CLEAN, TraceFormat::Table), "{tr}");
    }
}

#[test]
fn a_latin1_trace_keeps_its_units_and_tells_its_jobs_apart() {
    let latin1 = b"job,arrival,duration\n\xe9,0,250\xb5s\n\xe8,0,1\xa0000\xb5s\n";
    let plain = read("job,arrival,duration\na,0,250us\nb,0,1ms\n", TraceFormat::Table).unwrap();
    assert_eq!(read(latin1, TraceFormat::Table), Ok(plain));
}

#[test]
fn grouped_nanoseconds_keep_their_digits_and_a_checksum_is_no_total() {
    let csv =
        |rows: &str| read(format!("job,arrival,duration_ns\n{rows}"), TraceFormat::Table).unwrap();
    assert_eq!(csv("a,0,\"1,499\"\nb,1,\"1,000,000\""), csv("a,0,1499\nb,1,1000000"));
    assert_eq!(csv("a,0,1000\nb,0,1000\nchecksum,1,2000").tasks(), 3);
}

#[test]
fn swf_rows_that_are_unknown_or_partial_are_skipped_and_counted() {
    let row = |submit: i32, run: i32, allocated: i32, requested: i32, status: i32| {
        format!(
            "0 {submit} -1 {run} {allocated} -1 -1 {requested} -1 -1 {status} 1 1 -1 -1 -1 -1 -1\n"
        )
    };
    let rows = [
        row(9, 0, 2, 8, 1),
        row(3, 5, -1, 3, -1),
        row(-1, 5, 1, 1, 1),
        row(4, -1, 1, 1, 5),
        row(4, 5, -1, -1, 1),
        row(4, 5, 1, 1, 2),
    ];
    let text = format!("; MaxJobs: 99\n{}", rows.concat());
    let (trace, reading) =
        Trace::read(text.as_bytes(), TraceFormat::Swf, &TraceOptions::default()).unwrap();
    assert_eq!(
        (trace.jobs(), trace.tasks(), reading.skipped_rows, trace.last_arrival()),
        (2, 5, 4, Span::secs(6))
    );
}

#[test]
fn a_fault_is_refused_with_its_line_and_cause() {
    let csv = |rows: &str| (format!("job,arrival,duration\r\n\r\n{rows}"), TraceFormat::Table);
    for ((text, format), message) in [
        (csv("a,0,soon"), "line 3: the duration `soon` is not a number"),
        (csv("a,0,NaN"), "line 3: the duration `NaN` is not a number"),
        (csv("a,0,-1"), "line 3: the duration `-1` is negative"),
        (csv("a,0"), "line 3: the duration is missing"),
        (csv("a,0,1,5"), "line 3: the row has 4 fields"),
        (csv("a,0,\"1,250\""), "line 3: the comma in `1,250` may mark decimals or thousands"),
        (csv("a,0.5,\"1,5\""), "line 3: the duration `1,5` has another decimal mark"),
        (csv("a,0,\"1\nb,0,1"), "line 3: a quote is never closed"),
        (csv("a,0,1e9"), "line 3: a task lasts over the limit of ten years"),
        (csv("a,0,1\nb,1e9,1"), "it lasts over the limit of ten years"),
        (csv("a,0,1\nb,1,2\nTotal,1,3"), "line 5: the row adds up those above it"),
        (csv(""), "it has no jobs"),
        (
            ("job,arrival,length\n".into(), TraceFormat::Table),
            "its header is not one that Spadger knows",
        ),
        (("0 2 1 1\n".into(), TraceFormat::Tr), "line 1: the job claims 2 tasks, and lists 1"),
        (
            ("0 2000000 1 1\n".into(), TraceFormat::Tr),
            "line 1: a job has over the limit of 1000000 tasks",
        ),
        (("1 0 0 5 1\n".into(), TraceFormat::Swf), "line 1: a job has 18 fields, and this has 5"),
        (
            ("0".repeat(MAX_LINE + 1), TraceFormat::Tr),
            "line 1: the line is over the limit of 32 MiB",
        ),
    ] {
        let error = read(text, format).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
    let archive = gzip(CLEAN.as_bytes());
    assert!(
        read(&archive[..archive.len() - 4], TraceFormat::Table)
            .unwrap_err()
            .cause
            .contains("cannot read on")
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default() })]

    #[test]
    fn the_three_formats_agree_in_any_order(jobs in vec((0..5_000u32, 0..5_000u32, 1..5usize), 1..20), seed: u64) {
        let seconds = |millis: u32| f64::from(millis) / 1e3;
        let (mut csv, mut tr, mut swf) = (Vec::new(), String::new(), String::new());
        for (job, &(arrival, length, width)) in jobs.iter().enumerate() {
            csv.extend(vec![format!("{job},{arrival}ms,{}\n", seconds(length)); width]);
            let [arrival, length] = [arrival, length].map(seconds);
            tr += &format!("{arrival} {width} {length}{}\n", format!(" {length}").repeat(width));
            swf += &format!("{job} {arrival} -1 {length} {width}{}\n", " -1".repeat(13));
        }
        rand::seq::SliceRandom::shuffle(&mut csv[..], &mut spadger_core::seeded(seed, 0));
        let expected = Ok(read(format!("job,arrival,duration\n{}", csv.concat()), TraceFormat::Table).unwrap());
        prop_assert_eq!(&read(tr, TraceFormat::Tr), &expected);
        prop_assert_eq!(&read(swf, TraceFormat::Swf), &expected);
    }

    #[test]
    fn any_text_is_a_trace_or_an_error_on_one_line(text in "(job,arrival,duration\n)?[-0-9.,;\" \t\r\nesµ#]{0,80}") {
        for format in [TraceFormat::Tr, TraceFormat::Swf, TraceFormat::Table] {
            match read(&text, format) {
                Ok(trace) => prop_assert!(trace.jobs() >= 1 && trace.tasks() >= trace.jobs()),
                Err(error) => prop_assert!(!error.to_string().contains(['\r', '\n'])),
            }
        }
    }
}
