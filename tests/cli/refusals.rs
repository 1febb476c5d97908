//! Bad input gets one line and exit status 2, before anything starts.

use crate::support::Home;

#[test]
fn bad_input_is_refused_with_its_cause() {
    let home = Home::new();
    std::fs::write(home.path("bad.csv"), "job,arrival,duration\n1,0,soon\n").unwrap();
    for (line, cause) in [
        ("bench --workers 0", "from 1 to"),
        ("bench --rate -5k", "positive"),
        ("bench --rate NaN", "positive"),
        ("bench --rate 1k --load 0.5", "cannot be used with"),
        ("bench --load 0.8", "noop tasks take none"),
        ("bench --task sleep:gauss:1ms", "unknown distribution `gauss`"),
        ("bench --duration 5", "not a time"),
        ("bench --policy fastest", "unknown policy"),
        ("bench --probe-ratio 0.5", "from 1 to 64"),
        ("bench --payload 2MiB", "to 1MiB"),
        ("bench --in-flight 5 --tasks-per-job 10", "no room"),
        ("bench --schedulers 1000 --workers 60000", "too large for this machine"),
        ("bench --json nowhere/r.json", "cannot write nowhere/r.json"),
        ("bench --hlog .", "cannot write ."),
        ("bench --json r --hlog ./r", "names it twice"),
        ("bench --connect 127.0.0.1", "host:port"),
        ("bench --connect 127.0.0.1:1 --workers 2", "cannot be used with"),
        ("bench --connect 127.0.0.1:1", "there is no key"),
        ("bench --wrokers 2", "--workers"),
        ("sim --trace bad.csv", "bad.csv: line 2: the duration `soon`"),
        ("sim --trace absent.tr", "absent.tr"),
        ("sim --speed 2", "--trace"),
        ("sim --task noop --in-flight 1 --rtt 0", "never move the clock"),
        ("up --slots 0", "from 1 to"),
        ("worker --label gpu", "KEY=VALUE"),
    ] {
        home.run(line).assert_refused(2, &[cause]);
    }
}

#[test]
fn a_refused_run_leaves_files_as_they_were() {
    let home = Home::new();
    let trace = "job,arrival,duration\n1,0,1\n";
    for name in ["old.json", "t.csv"] {
        std::fs::write(home.path(name), trace).unwrap();
    }
    home.run("sim --json old.json --hlog nowhere/r.hlog").assert_refused(2, &["nowhere"]);
    home.run("sim --json new.json --trace t.csv --hlog t.csv")
        .assert_refused(2, &["names it twice"]);
    assert_eq!(
        ["old.json", "t.csv"].map(|name| std::fs::read_to_string(home.path(name)).unwrap()),
        [trace, trace]
    );
    assert!(!home.path("new.json").exists());
}

#[test]
fn every_command_takes_an_empty_variable_for_no_fleet() {
    let home = Home::new();
    let bench = "spadger bench --workers 1 --rate 100 --warmup 0 --duration 100ms > /dev/null";
    home.script(&format!("SPADGER_CONNECT= {bench}")).assert(0, "");
    home.script("SPADGER_CONNECT= spadger status").assert_says("there is no key");
}
