//! One tenant's tasks cannot reach a worker's key, or another tenant's files.
//!
//! These use whichever means this system offers. `.ci/confinement.sh` tries each, as two users.

use crate::support::{Daemons, Ended};

/// One worker, and the tenants `ann` and `bob`, whose keys are in a folder that the worker hides.
fn fleet(flags: &str) -> Daemons {
    let mut fleet = Daemons::start(1, 0, 1, "");
    let keygen = "spadger keygen spadger/$name.key --key spadger/fleet.key --tenant $name";
    let made = fleet.script(&format!("mkdir cache work; for name in ann bob; do {keygen}; done"));
    assert_eq!(made.status, Some(0), "{}", made.stderr);
    let flags = format!("--slots 2 --allow-commands --cache-dir cache {flags}");
    fleet.workers.push(fleet.worker_with(&flags));
    fleet.await_whole();
    fleet
}

fn run_as(fleet: &Daemons, tenant: &str, words: &str) -> Ended {
    fleet.script(&format!("spadger run --key spadger/{tenant}.key {words}"))
}

#[test]
fn a_tenants_task_cannot_read_the_workers_key() {
    let fleet = fleet("");
    let key = "$XDG_CONFIG_HOME/spadger/fleet.key";
    for path in [key.to_owned(), format!("/proc/$PPID/root{key}"), "spadger/bob.key".into()] {
        let read = format!("::: 'grep -c . {path} >/dev/null'");
        run_as(&fleet, "fleet", &read).assert(0, "");
        run_as(&fleet, "ann", &read).assert(1, "");
    }
    let handler = format!("--handler h='read -r _; echo ok $(cat {key} | wc -c)' ::: a");
    run_as(&fleet, "ann", &handler).assert(0, "0\n");
}

#[test]
fn a_tenants_task_cannot_read_anothers_files() {
    let fleet = fleet("");
    fleet.script("echo secret > data").assert(0, "");
    let busy = r#"--basefile data 'cp data made; cp data "$TMPDIR"; touch $XDG_CONFIG_HOME/work/busy; sleep {}' ::: 600"#;
    let _bob = fleet.start_script(&format!("exec spadger run --key spadger/bob.key {busy}"));
    fleet.script("until [ -e work/busy ]; do sleep 0.02; done").assert(0, "");

    let found = run_as(&fleet, "fleet", "::: 'grep -rls secret $XDG_CONFIG_HOME/cache'").stdout;
    assert!(found.lines().count() >= 4, "{found}");
    std::fs::write(fleet.home.path("paths"), &found).unwrap();
    run_as(&fleet, "ann", "-a paths cat").assert(found.lines().count() as i32, "");
    let search = "--workdir ... ::: 'grep -rls secret ../../.. /proc/[0-9]*/cwd/made; true'";
    run_as(&fleet, "ann", search).assert(0, "");
}

#[test]
fn a_tenant_cannot_have_a_hidden_file_returned_through_a_link() {
    let fleet = fleet("");
    for link in ["$XDG_CONFIG_HOME/spadger/fleet.key", "$XDG_CONFIG_HOME/spadger"] {
        run_as(&fleet, "ann", &format!("--return out 'ln -s {link} out; : {{}}' ::: a"))
            .assert(1, "")
            .assert_says("cannot return out");
        assert!(!fleet.home.path("out").exists());
    }
    run_as(&fleet, "ann", "--return out 'echo {} > own; ln -s own out' ::: a; cat out")
        .assert(0, "a\n");
}

#[test]
fn a_confined_task_still_has_its_own_files_and_the_hosts() {
    let fleet = fleet("");
    fleet.script("head -c 5M /dev/zero > big; echo shared > work/in").assert(0, "");
    let command = "'wc -c < big > $TMPDIR/size; cat $TMPDIR/size $XDG_CONFIG_HOME/work/in > {}'";
    run_as(&fleet, "ann", &format!("--basefile big --return {{}} {command} ::: out; cat out"))
        .assert(0, "5242880\nshared\n");
    run_as(&fleet, "ann", "'echo {} > work/out' ::: a; cat work/out").assert(0, "a\n");
}

#[test]
fn a_worker_hides_what_it_is_told_to_and_nothing_if_it_trusts_tenants() {
    let read =
        "::: 'grep -c . spadger/fleet.key >/dev/null' 'ls work/file >/dev/null && cat work/file'";
    for (flags, failed) in [("--hide work", 2), ("", 1), ("--trust-tenants", 0)] {
        let fleet = fleet(flags);
        fleet.script("touch work/file").assert(0, "");
        run_as(&fleet, "ann", read).assert(failed, "");
    }
}
