//! `spadger run`'s output: as it comes, tagged, and in files.

use crate::run::{assert_everywhere, script};
use crate::support::{Daemons, Home, memory_of, wait_until};

/// A script in which tasks can wait until the run has printed some text.
fn watched(line: &str) -> String {
    let seen = r#"seen() { until grep -qs "$1" out; do sleep 0.02; done; }; export -f seen"#;
    format!("{seen}; run --env seen -j2 {line} > out; cat out")
}

#[test]
fn output_is_printed_while_its_task_runs() {
    let first = "'printf half; touch half; seen other; echo -line; seen line; printf end'";
    let second = "'until [ -e half ]; do sleep 0.02; done; echo other'";
    assert_everywhere(&[
        (
            &watched(&format!("--lb --tagstring {{#}} ::: {first} {second}")),
            "2\tother\n1\thalf-line\n1\tend",
        ),
        (&watched("-u ::: 'printf a; seen b; printf c' 'seen a; printf b'"), "abc"),
        (
            &watched(
                "--lb -k ::: 'echo a; seen a; until [ -e c ]; do sleep 0.02; done; echo b' 'echo c; touch c; seen c'",
            ),
            "a\nb\nc\n",
        ),
        ("run --lb ::: 'echo e >&2' 2>&1 > /dev/null | grep -x e", "e\n"),
        (
            "run --lb --json j --joblog log echo ::: abc; cut -f6 log; grep -c 'stdout\":\"abc' j",
            "abc\nReceive\n4\n1\n",
        ),
    ]);
}

#[test]
fn long_lines_do_not_mix() {
    let task = r#"'for _ in 1 2 3; do head -c 700000 /dev/zero | tr "\0" {}; echo; done'"#;
    assert_everywhere(&[(
        &format!("run -j2 --lb {task} ::: a b | tr -s ab | sort | xargs"),
        "a a a b b b\n",
    )]);
}

#[test]
fn live_output_says_that_an_attempt_is_retried() {
    let line = "run --lb --retries 2 'printf try$SPADGER_ATTEMPT; [ $SPADGER_ATTEMPT = {} ]' ::: 2 2>&1 | grep -v UDP";
    let note = "spadger: task 1 failed, and starts over: its output may repeat";
    assert_everywhere(&[(line, &format!("try1\n{note}\ntry2\n"))]);
    script("spadger run -u --retries 2 --timeout 1 'echo {}; [ $SPADGER_ATTEMPT = 2 ] || sleep 600' ::: a")
        .assert(0, "a\na\n")
        .assert_says("task 1 timed out, and starts over");
}

#[test]
fn live_output_is_printed_once_across_a_failover() {
    let mut fleet = Daemons::with_flags(1, 1, "--worker-timeout 5s", "--allow-commands");
    let task = "seq 1000; until [ -e go ]; do sleep 0.02; done; seq 1001 2000";
    let run =
        fleet.start_script(&format!("spadger run --lb ::: '{task}' > out && seq 2000 | cmp - out"));
    wait_until("half is out", || fleet.home.read("out").ends_with("1000\n").then_some(()));
    fleet.schedulers.push(fleet.scheduler("127.0.0.1:0"));
    fleet.await_whole();
    drop(fleet.schedulers.remove(0));
    std::fs::write(fleet.home.path("go"), "").unwrap();
    run.end().assert(0, "");
}

#[test]
fn endless_live_output_waits_for_its_reader_and_ends_with_it() {
    let home = Home::new();
    // Were the output spooled, the limit on a file's size would end the run.
    let run = home.start_script("mkfifo out; ulimit -f 1; exec spadger run -u yes ::: y > out");
    wait_until("the pipe is there", || home.path("out").exists().then_some(()));
    let mut out = std::io::Read::take(std::fs::File::open(home.path("out")).unwrap(), 200 << 20);
    assert_eq!(std::io::copy(&mut out, &mut std::io::sink()).unwrap(), 200 << 20);
    let (_, peak) = memory_of(run.id()).unwrap();
    assert!(peak < 150.0, "{peak} MB");
    drop(out);
    run.end().assert(141, "");
}

#[test]
fn commands_are_shown_on_either_stream() {
    assert_everywhere(&[
        ("run -k -t echo ::: a 'b c' 2> err; grep echo err", "a\nb c\necho a\necho 'b c'\n"),
        (r"run -v --tagstring '{.}\t-' echo ::: a.b", "a\t-\techo a.b\na\t-\ta.b\n"),
        ("run -v -k --lb echo ::: a b", "echo a\na\necho b\nb\n"),
    ]);
}

#[test]
fn outputs_are_saved_in_files() {
    assert_everywhere(&[
        (
            "run --results r --header : 'echo {}; echo e >&2' ::: z a/b ::: k 1; grep -r '' r | sort",
            "r/k/1/z/a\\_b/seq:1\nr/k/1/z/a\\_b/stderr:e\nr/k/1/z/a\\_b/stdout:a/b 1\n",
        ),
        (
            "run --results 'r/{.}.out' echo ::: d/a.c; ls r/d; cat r/d/a.out",
            "a.out\na.out.err\na.out.seq\nd/a.c\n",
        ),
        ("seq 2 | run --pipe -N1 --results r cat; cat r/2/stdout", "2\n"),
        (
            "run --results r.csv echo ::: a,b; sed '2s/,.*,0,4,/,/' r.csv",
            "Seq,Host,Starttime,JobRuntime,Send,Receive,Exitval,Signal,Command,V1,Stdout,Stderr\n\
             1,0,0,\"echo 'a,b'\",\"a,b\",\"a,b\n\",\n",
        ),
        ("mkdir t; run -k --files --tmpdir t echo ::: a b | xargs cat; ls t | wc -l", "a\nb\n2\n"),
        (
            "for more in '' b; do run --resume --results r 'echo {} >> ran' ::: a $more; done; cat ran",
            "a\nb\n",
        ),
    ]);
}

#[test]
fn results_stay_in_their_folder_whatever_the_values() {
    let values =
        r#".. ../.. . '' "$PWD/x" a/../../../x '\..' "$(printf %0300d 1)" "$(printf %0300d 2)""#;
    for results in ["r", "r/{}/", "r/.{}/x", "r/{}{#}.out", "r/{//}/{#}"] {
        let run = format!("spadger run -j1 --results {results} echo ::: {values}");
        let ended = script(&format!(
            "mkdir -p a/b; cd a/b; {run} 2> r.log; cd ../..; find . | grep -v '^./a/b/r'"
        ));
        assert_eq!((&*ended.stdout, &*ended.stderr), (".\n./a\n./a/b\n", ""), "{results}");
    }
    script(&format!("spadger run --results r echo ::: {values}; find r -name seq | wc -l"))
        .assert(0, "9\n");
    script(
        "mkdir a; cd a; spadger run --results {}.out echo ::: /x ../y; find . -name '*.out' | sort",
    )
    .assert(0, "./\\../y.out\n./x.out\n");
}
