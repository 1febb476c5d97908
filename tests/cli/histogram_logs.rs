//! `spadger report` on histogram logs as other tools write them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::Home;

const LENGTHS: &str = "\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Histogram\"";
const ENDS: &str = "\"StartTimestamp\",\"EndTimestamp\",\"Interval_Max\",\"Histogram\"";

/// A V1 or V2 histogram of one significant figure, which has a count for each value up to 31.
fn plain(cookie: u32, offset: u32, ratio: f64, counts: &[u8]) -> Vec<u8> {
    let words = [cookie, counts.len() as u32, offset, 1].map(u32::to_be_bytes).concat();
    let bounds = [1u64, 1000].map(u64::to_be_bytes).concat();
    [&words[..], &bounds, &ratio.to_be_bytes(), counts].concat()
}

/// The values 2, 2, 2 and 5 in V2.
fn v2(offset: u32, ratio: f64) -> Vec<u8> {
    plain(0x1c84_9313, offset, ratio, &[3, 6, 3, 2])
}

/// `plain` under its compressed cookie, as one stored block of zlib.
fn compress(plain: &[u8]) -> Vec<u8> {
    let cookie = u32::from_be_bytes(*plain.first_chunk().unwrap()) + 1;
    let (low, high) = plain.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u32::from(byte)) % 65_521;
        (low, (high + low) % 65_521)
    });
    let length = plain.len() as u16;
    let lengths = [length, !length].map(u16::to_le_bytes).concat();
    let zlib = [&[0x78, 1, 1][..], &lengths, plain, &(high << 16 | low).to_be_bytes()].concat();
    [&cookie.to_be_bytes()[..], &(zlib.len() as u32).to_be_bytes(), &zlib].concat()
}

fn write_log(home: &Home, legend: &str, times: &[&str], histogram: &[u8]) {
    let encoded = STANDARD.encode(histogram);
    let lines: String = times.iter().map(|times| format!("{times},0.0,{encoded}\n")).collect();
    std::fs::write(home.path("t.hlog"), format!("{legend}\n{lines}")).unwrap();
}

/// The cells of the table's first row, after its label: count, rate, mean and percentiles.
#[track_caller]
fn figures(home: &Home, arguments: &str) -> String {
    let ended = home.run(&format!("report {arguments}"));
    let row = ended.stdout.lines().nth(1).expect(&ended.stderr);
    row.split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .skip(1)
        .collect::<Vec<_>>()
        .join("|")
}

#[test]
fn every_encoding_gives_the_same_values() {
    let home = Home::new();
    let counts = [0u16, 0, 3, 0, 0, 1];
    let shorts = counts.map(u16::to_be_bytes).concat();
    let longs = counts.map(|count| u64::from(count).to_be_bytes()).concat();
    let v0_header = [0x1c84_9388_0000_0001u64, 1, 1000, 4].map(u64::to_be_bytes).concat();
    for histogram in [
        v2(0, 1.0),
        // Go's offset, and Python's ratio.
        v2(1, 1.0),
        v2(0, f64::from_bits(1)),
        plain(0x1c84_9321, 0, 1.0, &shorts),
        plain(0x1c84_9381, 0, 1.0, &longs),
        [v0_header, longs.clone()].concat(),
    ] {
        write_log(&home, LENGTHS, &["0,2"], &compress(&histogram));
        let figures = figures(&home, "t.hlog");
        assert!(figures.starts_with("4|2.00|2.75 ns|2.00 ns|5.00 ns|"), "{figures}");
    }
    for damaged in [plain(0x1c84_9381, 0, 1.0, &shorts), plain(0x1c84_9301, 0, 1.0, &longs)] {
        write_log(&home, LENGTHS, &["0,2"], &compress(&damaged));
        home.run("report t.hlog").assert_refused(2, &["line 2", "damaged"]);
    }
}

#[test]
fn doubles_are_read_once_their_unit_is_given() {
    let home = Home::new();
    let header = [0x0c72_124f_0000_0001u64, 2].map(u64::to_be_bytes).concat();
    write_log(&home, LENGTHS, &["0,1"], &[header, compress(&v2(0, 0.125))].concat());
    home.run("report t.hlog").assert_refused(2, &["doubles", "--unit"]);
    assert!(figures(&home, "t.hlog --unit ms").contains("|250 µs|625 µs|"));
}

#[test]
fn the_second_column_is_a_length_or_an_end_as_its_numbers_show() {
    let home = Home::new();
    for (legend, times, rate) in [
        (ENDS, &["700.0,702.0"][..], "2.00"),
        (ENDS, &["0.0,2.0", "2.0,4.0"], "2.00"),
        (ENDS, &["0.0,2.0", "1.999,2.001"], "2.00"),
        (ENDS, &["0.1,2.0", "2.1,2.0", "4.1,2.0"], "2.00"),
        (LENGTHS, &["0,1", "1,3"], "2.00"),
        (LENGTHS, &["-2,2", "0,2"], "2.00"),
        (LENGTHS, &["1717200000000,1717200002000"], "2.00"),
        (LENGTHS, &["0,0"], "-"),
        (LENGTHS, &["9223372036854776.000,-9223372036854776.000"], "-"),
    ] {
        write_log(&home, legend, times, &compress(&v2(0, 1.0)));
        let figures = figures(&home, "t.hlog --html t.html");
        assert_eq!(figures.split('|').nth(1), Some(rate), "{times:?}");
    }
}

#[test]
fn our_tagged_lines_have_the_rate_of_the_untagged() {
    let home = Home::new();
    home.run("sim --workers 50 --task sleep:500ms --rate 100 --duration 1s --hlog t.hlog");
    // The first release began them at zero. Other tools read the lines as they stand.
    let edits = "sed -E 's/^(Tag=[^,]*),[^,]*,[^,]*/\\1,0,1.5/' t.hlog > old.hlog
        grep -v Spadger t.hlog > foreign.hlog";
    home.script(edits).assert(0, "");
    let rate = |arguments: &str| figures(&home, arguments).split('|').nth(1).unwrap().to_owned();
    for file in ["t.hlog", "old.hlog", "foreign.hlog"] {
        assert_eq!(rate(&format!("{file} --only job_delay")), rate("t.hlog --only 1"), "{file}");
    }
}
