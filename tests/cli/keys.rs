//! Key files, and what each kind of key may do.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Daemons, Home, all_succeeded};

#[test]
fn a_key_is_private_and_never_overwritten_or_shown() {
    let home = Home::new();
    let written = home.run("keygen k");
    let key = fs::read_to_string(home.path("k")).unwrap();
    assert_eq!(
        (written.status, fs::metadata(home.path("k")).unwrap().permissions().mode() & 0o777),
        (Some(0), 0o600)
    );
    assert!(!(written.stdout + &written.stderr).contains(key.lines().nth(1).unwrap()));

    home.run("keygen k").assert_refused(2, &["never overwritten"]);
    assert_eq!(fs::read_to_string(home.path("k")).unwrap(), key);
    fs::set_permissions(home.path("k"), Permissions::from_mode(0o644)).unwrap();
    home.run("keygen t --key k --tenant ann").assert_refused(2, &["chmod 600"]);
}

#[test]
fn a_key_survives_an_editor_and_anything_else_is_named() {
    let home = Home::new();
    home.run("keygen k");
    let key = fs::read_to_string(home.path("k")).unwrap();
    fs::write(
        home.path("k"),
        format!("\u{feff}our fleet\r\n\r\n  {}", key.replace('\n', " \r\n  ")),
    )
    .unwrap();
    assert_eq!(home.run("keygen t --key k --tenant ann").status, Some(0));
    fs::write(home.path("k"), &key[..60]).unwrap();
    home.run("keygen u --key k --tenant ann").assert_refused(2, &["not a Spadger key"]);
}

#[test]
fn a_submit_only_key_submits_and_does_nothing_else() {
    let fleet = Daemons::start(1, 1, 4, "");
    assert_eq!(fleet.home.run("keygen ann.key --tenant ann").status, Some(0));
    all_succeeded(
        &fleet.bench("--key ann.key --in-flight 10 --warmup 0 --duration 100ms").end().run(),
    );
    for line in [
        "worker --join 127.0.0.1:1",
        "scheduler --listen 127.0.0.1:0",
        "keygen more.key --tenant bob",
    ] {
        fleet.home.run(&format!("{line} --key ann.key")).assert_refused(2, &["submit-only"]);
    }
}

#[test]
fn another_fleets_key_is_turned_away() {
    let fleet = Daemons::start(1, 1, 1, "");
    fleet.home.run("keygen other.key");
    fleet.bench("--key other.key --rate 1").end().assert_refused(1, &[&fleet.addresses(), "key"]);
}
