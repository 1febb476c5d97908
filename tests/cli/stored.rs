//! `submit` with no fleet: the keeper that starts by itself, and `run`'s flags on stored jobs.

use rustix::process::kill_process;

use crate::support::{Home, Signal, wait_until};

/// What a job prints, once it has ended with this exit status.
fn output_of(home: &Home, submit: &str, status: i32) -> String {
    let script =
        format!("id=$({submit}) || exit 99; spadger wait $id; s=$?; spadger output $id; exit $s");
    let ended = home.script(&script);
    assert_eq!(ended.status, Some(status), "{submit}: {}", ended.stderr);
    ended.stdout
}

#[test]
fn a_stored_job_prints_what_the_same_run_does() {
    let home = Home::new();
    home.script("printf 'a,b\\n1,\"x y\"\\n2,z\\n' > t.csv; seq 1000 > n; echo shared > base")
        .assert(0, "");
    for (flags, status) in [
        ("echo ::: a 'b c' '$d' ::: 1 2", 0),
        ("--tag -v 'echo {}; printf {#}; exit {}' ::: 0 3 0 4", 2),
        ("--csv --header : echo {b} {a} :::: t.csv", 0),
        ("-n 300 'echo {} | wc -w' :::: n", 0),
        ("--pipe --block 1k wc -l < n", 0),
        ("--pipepart -a n --block 1k 'head -1'", 0),
        ("--basefile base --transferfile {} 'cat base; wc -l < {}' ::: n t.csv", 0),
        ("--env V=x --workdir sub/{} 'echo $V $SPADGER_TASK ${PWD##*/}' ::: p q", 0),
        ("-j 1 echo {%} {} ::: a b", 0),
        ("--handler up='while read -r x; do echo ok ${x^^}; done' ::: a b", 0),
        ("--timeout 100ms 'echo {}; exec sleep {}' ::: 0 60", 1),
        ("-j 1 --halt soon,fail=1 'echo {}; exit {}' ::: 0 7 0", 7),
        ("--retries 3 'test $SPADGER_ATTEMPT = 3 && echo {}' ::: a", 0),
        ("seq ::: 400000", 0),
        ("echo {} < /dev/null", 0),
    ] {
        let run = home.script(&format!("spadger run -k {flags}"));
        assert_eq!(run.status, Some(status), "{flags}: {}", run.stderr);
        assert!(
            output_of(&home, &format!("spadger submit {flags}"), status) == run.stdout,
            "{flags}"
        );
    }
}

#[test]
fn a_command_with_no_input_runs_once_unless_that_is_an_empty_pipe() {
    let home = Home::new();
    assert_eq!(output_of(&home, "spadger submit 'echo once'", 0), "once\n");
    assert_eq!(output_of(&home, "true | spadger submit 'echo never'", 0), "");
    home.script("true | spadger submit echo > id").assert(0, "").assert_says("has no tasks");
}

#[test]
fn each_job_has_the_folder_and_the_environment_that_it_was_submitted_from() {
    let home = Home::new();
    let show = "'echo ${PWD##*/} ${A-none} ${B-none} $(umask)'";
    let first =
        output_of(&home, &format!("mkdir one; cd one; umask 027; A=a spadger submit {show}"), 0);
    let second =
        output_of(&home, &format!("mkdir two; cd two; umask 077; B=b spadger submit {show}"), 0);
    assert_eq!([first, second], ["one a none 0027\n", "two none b 0077\n"]);
    let handler =
        "--handler h='while read -r _; do echo ok ${PWD##*/} ${A-none} ${B-none}; done' ::: x";
    assert_eq!(
        output_of(&home, &format!("cd two; B=c spadger submit {handler}"), 0),
        "two none c\n"
    );
}

#[test]
fn fetch_writes_returned_files_results_and_the_log_and_spares_later_edits() {
    let home = Home::new();
    let submit = "spadger submit --trc {}.up --results res/{} --joblog log --json j 'tr a-z A-Z < {} | tee {}.up' ::: a b";
    home.script(&format!("echo x > a; echo y > b; {submit} > id; rm a b; spadger wait last"))
        .assert(0, "");
    assert!(!home.path("a.up").exists() && !home.path("log").exists());
    home.run("fetch last").assert(0, "");
    assert_eq!(["a.up", "b.up", "res/b"].map(|name| home.read(name)), ["X\n", "Y\n", "Y\n"]);
    assert_eq!([home.read("log").lines().count(), home.read("j").lines().count()], [3, 2]);

    let again =
        home.script("rm a.up; echo mine > b.up; touch -d '1 minute' b.up; spadger fetch last");
    again.assert(1, "").assert_says("will not replace b.up");
    assert_eq!([home.read("a.up"), home.read("b.up")], ["X\n", "mine\n"]);
}

#[test]
fn fetch_brings_what_there_is_and_fails_if_that_is_not_all() {
    let home = Home::new();
    let submit = "spadger submit --return {} 'echo x > {}; test {} = a' ::: a b > id";
    home.script(&format!("{submit}; spadger wait last")).assert(1, "");
    home.run("fetch last").assert_refused(1, &["incomplete: 1 task did not succeed"]);
    assert!(home.path("a").exists() && !home.path("b").exists());
}

#[test]
fn a_job_whose_folder_has_been_moved_fails_until_that_is_back() {
    let home = Home::new();
    let script = "exec > said; spadger submit --name gate test -e go; spadger wait gate
        mkdir lab; touch lab/data; (cd lab; spadger submit --after gate ls)
        mv lab moved; touch go; spadger retry gate; spadger wait last";
    home.script(script).assert(1, "").assert_says("cannot work in");
    assert!(!home.path("lab").exists());
    home.script("mv moved lab; spadger retry last > said; spadger wait last; spadger output last")
        .assert(0, "data\n");
}

#[test]
fn output_picks_tasks_and_follows_those_that_run() {
    let home = Home::new();
    let task =
        "'echo out {}; echo err {} >&2; until [ -e go ]; do sleep 0.02; done; echo end; exit {}'";
    home.script(&format!("spadger submit -j 1 {task} ::: 0 5 > id")).assert(0, "");
    let mut follower = home.start("output last --follow");
    follower.lines_until("out 0");
    home.run("output last").assert(0, "out 0\n").assert_says("is not over: 0 of its 2 tasks");
    home.script("touch go; spadger wait last").assert(1, "").assert_says("1 × exit status 5");
    follower.end().assert(0, "end\nout 5\nend\n");
    home.run("output last --failed")
        .assert(0, "out 5\nend\n")
        .assert_says("err 5\nspadger: task 2: exit status 5");
    home.run("output last --task 1").assert(0, "out 0\nend\n");
    assert_eq!(home.run("output last --task 2 --json").json()["exit_code"], 5);
    home.run("output last --task 3").assert_refused(2, &["has 2 tasks"]);
}

#[test]
fn a_job_that_could_not_run_is_not_stored() {
    let home = Home::new();
    home.run("wait last").assert_refused(255, &["no job has been submitted"]);
    for (flags, cause) in [
        ("--transfer cat ::: missing", "task 1: cannot send missing"),
        ("--resume echo ::: a", "spadger retry"),
        ("--name last echo ::: a", "another --name"),
        ("--require n={%} echo ::: a", "leave {%} out"),
        ("--after nothing echo ::: a", "`nothing`"),
        ("--handler h ::: a", "has no command"),
    ] {
        home.run(&format!("submit {flags}")).assert(2, "").assert_says(cause);
    }
    // Most of its input has reached the keeper by then.
    let late = home.script("{ seq 400000; echo 1,2; } | spadger submit --csv --header : echo");
    late.assert(2, "").assert_says("row 400000");
    home.run("jobs --all").assert(0, "There are no jobs.\n");
}

#[test]
fn tasks_that_turn_out_to_be_long_keep_no_other_job_waiting() {
    let home = Home::new();
    // So many quick ones have the worker fetch the slow ones ahead. Each ends once it is let go.
    let task = "'test {} -le 1000 || { echo {} >> started; until [ -e go{} -o -e go ]; do sleep 0.02; done; }'";
    home.script(&format!("seq 2000 | spadger submit {task} > id")).assert(0, "");
    wait_until("a slow one has started", || home.read("started").lines().next().map(drop));
    home.script("spadger submit --name other touch go > id").assert(0, "");
    wait_until("the other job has run", || {
        home.script("sleep 1; touch go$(tail -1 started); sleep 0.2");
        home.path("go").exists().then_some(())
    });
    home.script("spadger wait other && ls go?* | wc -l > turns").assert(0, "");
    assert!(home.read("turns").trim().parse::<u32>().unwrap() <= 3, "{}", home.read("turns"));
}

/// The keeper that is a child of this local fleet.
fn keeper_of(home: &Home) -> Option<rustix::process::Pid> {
    let fleet = home.local_fleet()?;
    let children = std::fs::read_to_string(format!("/proc/{fleet}/task/{fleet}/children")).ok()?;
    let is_keeper = |child: &&str| {
        let words = std::fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default();
        words.split('\0').nth(1) == Some("keeper")
    };
    rustix::process::Pid::from_raw(children.split_whitespace().find(is_keeper)?.parse().ok()?)
}

const GATED: &str =
    "'echo {} >> started; echo before; until [ -e go ]; do sleep 0.02; done; echo after'";

#[test]
fn the_tasks_of_a_keeper_that_is_killed_run_on() {
    let home = Home::new();
    home.script(&format!("spadger submit {GATED} ::: 1 2 3 > id")).assert(0, "");
    wait_until("a task has printed", || {
        home.run("output last").stdout.contains("before").then_some(())
    });
    kill_process(keeper_of(&home).unwrap(), Signal::KILL).unwrap();
    home.script("touch go; spadger wait last && spadger output last")
        .assert(0, &"before\nafter\n".repeat(3));
    home.script("sort started").assert(0, "1\n2\n3\n");
}

#[test]
fn after_a_reboot_the_next_command_resumes_and_repeats_nothing() {
    let home = Home::new();
    home.script(&format!("spadger submit -j 1 {GATED} ::: 1 2 3 > id")).assert(0, "");
    wait_until("a task has started", || (home.read("started") == "1\n").then_some(()));
    let (keeper, fleet) = (keeper_of(&home).unwrap(), home.local_fleet().unwrap());
    kill_process(fleet, Signal::STOP).unwrap();
    [keeper, fleet].into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
    wait_until("its task has gone too", || home.local_fleet().is_none().then_some(()));

    home.script("touch go; spadger wait last").assert(1, "").assert_says("may have run");
    assert_eq!(home.read("started"), "1\n2\n3\n");
    home.script("spadger retry last > said; spadger wait last").assert(0, "");
    assert_eq!(home.read("started"), "1\n2\n3\n1\n");
}

#[test]
fn the_keeper_outlives_its_session_and_leaves_once_it_is_idle() {
    let home = Home::new();
    let session = format!("spadger submit {GATED} ::: 1 > id; kill -HUP 0");
    std::fs::write(home.path("session.sh"), session).unwrap();
    home.script("setsid --wait bash session.sh; touch go");
    wait_until("it has left", || home.local_fleet().is_none().then_some(()));
    assert_eq!(home.read("started"), "1\n");
    home.run("output last").assert(0, "before\nafter\n");
}
