//! Fleets over ssh. A script stands in for ssh, and runs each host's shell here. `.ci/ssh.sh` uses the real one.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Home, Signal, wait_until};

/// A host's name says what is wrong with it. All share one cache, so the program is copied once.
const SSH: &str = r#"#!/bin/bash
export HOST=$1 HOME=$PWD/homes/$1 XDG_CACHE_HOME=$PWD/cache
mkdir -p "$HOME" && cd "$HOME"
[ ! -e down ] || { echo "ssh: connect to host $1 port 22: No route to host" >&2; exit 255; }
echo $$ > pid
case $1 in
refuses) echo "ann@$1: Permission denied (publickey)." >&2; exit 255 ;;
chatty) printf 'Welcome\e[2J\nno newline' ;;
arm) uname() { echo Linux sparc64; }; export -f uname; PATH=/usr/bin:/bin exec bash ;;
full) export XDG_CACHE_HOME=/dev/null TMPDIR=/dev/null PATH=/usr/bin:/bin ;;
late) until [ -e ../../go ]; do sleep 0.05; done ;;
# No machine can bind these addresses, since they name no interface.
walled) export SSH_CONNECTION='fe80::1 50000 fe80::2 22' ;;
esac
exec "$2"
"#;

fn hosts() -> Home {
    let home = Home::new();
    std::fs::write(home.path("ssh"), SSH).unwrap();
    std::fs::set_permissions(home.path("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    home
}

fn is_gone(home: &Home, pid_file: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", home.read(pid_file).trim()));
    !stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn every_host_works_in_this_folder_and_the_program_is_kept() {
    let home = hosts();
    // Each task waits for all the others, so every slot must be in use.
    let task = "'touch {}; until [ $(ls t? | wc -l) = 3 ]; do sleep 0.05; done; echo $HOST'";
    let ended =
        home.script(&format!("spadger run --ssh ./ssh -S 1/a,2/b {task} ::: t1 t2 t3 | sort"));
    assert_eq!(ended.assert(0, "a\nb\nb\n").stderr, "");
    assert!(is_gone(&home, "homes/a/pid") && is_gone(&home, "homes/b/pid"));

    let inode = "stat -c %i cache/spadger/programs/*/spadger";
    let again = format!(
        "before=$({inode}); spadger run --ssh ./ssh -S a echo ::: x; [ $before = $({inode}) ]"
    );
    home.script(&again).assert(0, "x\n");
    home.script("! grep -rl 'PRIVATE KEY' . --exclude spadger").assert(0, "");
}

#[test]
fn a_host_that_cannot_be_used_is_named_with_what_to_do() {
    let home = hosts();
    let ended = home.script(
        "mkdir -p homes/off; touch homes/off/down
         spadger run --ssh ./ssh -S off,refuses,arm,full,chatty --exclude name=x echo ::: done",
    );
    ended.assert(0, "done\n");
    for said in [
        "cannot use off: ssh: connect to host off port 22: No route to host",
        "cannot use refuses: ann@refuses: Permission denied (publickey): ssh must log in without asking",
        "cannot use arm: it is Linux sparc64, and this program is for Linux",
        "cannot use full: neither /dev/null/spadger nor",
        "the login script of chatty prints \"Welcome [2J\", which is ignored",
    ] {
        ended.assert_says(said);
    }
    home.script("spadger run --ssh ./ssh -S off,refuses echo ::: x")
        .assert(255, "")
        .assert_says("none of the hosts can be used");
}

#[test]
fn a_task_that_only_a_slow_host_can_run_waits_for_it() {
    let home = hosts();
    let mut run = home.start_script(
        "spadger run --ssh ./ssh -S 1/a,2/late --slots-per-task 2 'echo $HOST' ::: x",
    );
    run.log_until("waiting up to 35s");
    home.script("touch go");
    run.end().assert(0, "late x\n");
}

#[test]
fn bad_hosts_and_flags_are_refused_before_ssh_runs() {
    let home = hosts();
    for (line, status, cause) in [
        ("run -S -oProxyCommand=x echo ::: a", 255, "is no host"),
        ("run -S 'a;touch b' echo ::: a", 255, "is no host"),
        ("run -S 2/a --slf <(echo a) echo ::: a", 255, "a is listed twice"),
        ("run -S , echo ::: a", 255, "the list of hosts is empty"),
        ("run --slf missing echo ::: a", 255, "missing: No such file"),
        ("run -S a --connect b:1 echo ::: a", 255, "leave out --connect"),
        ("run -S a echo :::: missing", 255, "missing"),
        ("submit -S a echo ::: a", 2, "spadger up -S"),
        ("bench -S a --chaos", 2, "cannot be used with"),
        ("up -S a --workers 3", 2, "cannot be used with"),
    ] {
        home.script(&format!("SPADGER_SSH=./ssh spadger {line}")).assert_refused(status, &[cause]);
    }
    assert!(!home.path("homes").exists());
}

#[test]
fn without_udp_tasks_and_files_go_through_ssh() {
    let ended = hosts().script(
        "head -c 20M /dev/urandom > big
         spadger run --ssh ./ssh -S walled --trc {}.out 'cp {} {}.out' ::: big && cmp big big.out",
    );
    ended.assert(0, "").assert_says("UDP is blocked between walled and the schedulers");
}

#[test]
fn a_worker_that_sshd_has_started_runs_no_bashrc_for_its_tasks() {
    let script = "echo 'echo Welcome' > .bashrc
        env -u SHLVL SSH_CLIENT='127.0.0.1 50000 22' HOME=$PWD spadger run 'echo {}; true' ::: a";
    Home::new().script(script).assert(0, "a\n");
}

#[test]
fn nothing_outlives_a_run_that_is_killed() {
    let home = hosts();
    let run =
        home.start_script("exec spadger run --ssh ./ssh -S a 'echo $$ > task; sleep {}' ::: 600");
    wait_until("it has begun", || home.read("task").ends_with('\n').then_some(()));
    run.signal(Signal::KILL);
    wait_until("all is gone", || {
        (is_gone(&home, "task") && is_gone(&home, "homes/a/pid")).then_some(())
    });
}

#[test]
fn bench_measures_the_hosts() {
    let line = "spadger bench --ssh ./ssh -S a,3/b --slots 5 --rate 1k --warmup 0 --duration 200ms --json -";
    let run = hosts().script(line).run();
    crate::support::all_succeeded(&run);
    assert_eq!(
        (&run["settings"]["workers"], &run["settings"]["schedulers"]),
        (&2.into(), &2.into()),
        "{run:#}"
    );
}

#[test]
fn up_mends_its_fleet_and_follows_its_list() {
    let home = hosts();
    let mut up = home.start_script(
        "printf 'a\\nb\\n' > list; exec spadger up --ssh ./ssh --slf list --listen 127.0.0.1:0 --allow-commands",
    );
    let line = up.lines_until("spadger bench").pop().unwrap();
    let client = |line_rest: &str| {
        let address = line.rsplit(' ').next().unwrap();
        home.start_script(&format!("export SPADGER_CONNECT={address}; {line_rest}"))
    };

    client("touch homes/a/down; kill -KILL $(< homes/a/pid)").end();
    up.log_until("a is down");
    client("rm homes/a/down").end();
    up.log_until("a is in use");

    let waits = "spadger run --require name=b 'touch began; until [ -e go ]; do sleep 0.05; done; echo {}' ::: x";
    let run = client(waits);
    wait_until("it has begun", || home.path("began").exists().then_some(()));
    client("echo 'not a host' > list").end();
    up.log_until("the hosts stay as they were");
    client("printf 'a\\nc\\n' > list").end();
    client("spadger run --require name=c --wait-for-worker 60s touch ::: go").end().assert(0, "");
    run.end().assert(0, "x\n");
    up.log_until("b has drained and left");
    wait_until("b is gone", || is_gone(&home, "homes/b/pid").then_some(()));

    up.signal(Signal::INT);
    assert_eq!(up.end().status, Some(0));
    assert!(is_gone(&home, "homes/a/pid") && is_gone(&home, "homes/c/pid"));
}
