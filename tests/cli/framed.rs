//! Framed handlers, and handlers that a client brings.

use crate::support::{Daemons, Ended, Home, Signal, wait_until};

/// A handler in bash that has `body` for each call's `$input`, and then answers with `$output`.
fn handler(body: &str) -> String {
    format!(
        r#"export LC_ALL=C; echo ready >&4
        while read -r id length <&3; do
            IFS= read -r -N "$length" input <&3; output=$input
            {body}
            printf "%s ok %s\n%s" "$id" "${{#output}}" "$output" >&4
        done"#
    )
}

fn handle(body: &str, flags: &str) -> Ended {
    Home::new().script(&format!("spadger run -k --framed-handler h='{}' {flags}", handler(body)))
}

#[test]
fn the_python_example_answers_and_reports_errors() {
    let run = r#"spadger run -k --framed-handler score="python3 '$EXAMPLES/handlers/framed.py'""#;
    let ended = Home::new().script(&format!("{run} ::: 9 x 2.25"));
    ended.assert(1, "3.0\n1.5\n").assert_says("task 2: could not convert");
}

#[test]
fn any_bytes_pass_and_standard_output_is_a_log() {
    let ended = handle("echo ok stray", r"::: $'a\nb' '' c");
    ended.assert(0, "a\nb\n\nc\n").assert_says("ok stray");
}

#[test]
fn a_fault_costs_only_the_oldest_of_the_calls_that_were_sent_ahead() {
    for (fault, cause) in [
        ("exit 3", "exited with status 3 before it answered"),
        ("kill -9 $$", "killed by signal 9"),
        ("sleep 600", "timed out"),
        ("echo 1 ok 0 >&4", "answered 1, where call"),
        ("echo oops >&4", "sent \"oops\" on descriptor 4"),
        ("echo $id ok 99999999999999 >&4", "where the limit is"),
        ("echo $id ok 5 >&4; exit", "before it answered"),
    ] {
        let home = Home::new();
        let body = format!("echo $input >> ran; [ $input != 700 ] || {{ {fault}; exit; }}");
        let run = format!("spadger run -k --timeout 1 --framed-handler h='{}'", handler(&body));
        let others: String = (1..=1500).filter(|&n| n != 700).map(|n| format!("{n}\n")).collect();
        home.script(&format!("seq 1500 | {run}")).assert(1, &others).assert_says(cause);
        assert_eq!(home.read("ran").lines().count(), 1500, "each call begins once");
    }
}

#[test]
fn a_handler_that_is_never_ready_says_why() {
    let home = Home::new();
    let ended = home.script("spadger run --framed-handler h='echo no model; exit 2' ::: a");
    ended
        .assert(1, "")
        .assert_says("before it was ready; its standard error ended with:\nno model");
    let ended = home.script("spadger run --framed-handler h='echo hello >&4; sleep 9' ::: a");
    ended.assert(1, "").assert_says("where `ready` comes first");
}

#[test]
fn values_and_answers_may_be_far_over_a_mebibyte() {
    let fleet = Daemons::with_flags(1, 1, "", "--allow-commands");
    let echo =
        r#"echo ready >&4; while read id n <&3; do echo $id ok $n; head -c $n <&3; done >&4"#;
    let script = format!(
        "{{ seq 2000000 | tr -d '\\n'; echo; }} > in; spadger run --framed-handler h='{echo}' < in | cmp - in"
    );
    fleet.script(&script).assert(0, "");
    let ended = fleet.script("echo short >> in; spadger run --handler h='sed -u s/^/ok\\ /' < in");
    ended.assert(1, "short\n").assert_says("takes lines of up to 1 MiB");
}

#[test]
fn a_workers_own_handler_is_called_by_name() {
    let fleet = Daemons::with_flags(1, 1, "", &format!("--framed-handler h='{}'", handler("")));
    fleet.script("spadger run -k --handler h ::: a b").assert(0, "a\nb\n");
    let ended = fleet.script("spadger run --wait-for-worker 0s --framed-handler h=true ::: a");
    assert_eq!(ended.status, Some(255));
    ended.assert_says("no worker allows commands");
}

#[test]
fn a_brought_handler_serves_its_client_alone_and_ends_when_that_leaves() {
    let fleet = Daemons::with_flags(2, 1, "", "--slots 1 --allow-commands");
    let client = Home::new();
    std::fs::write(client.path("h.sh"), handler("output=\"$$ $PWD\"")).unwrap();
    let run = format!(
        "cd {}; exec spadger run --basefile h.sh --framed-handler h='exec bash h.sh'",
        client.path("").display()
    );
    let mut first = fleet.start_script(&format!("{run} < <(echo a; exec sleep 60 2>&-)"));
    let held = first.lines_until("/").remove(0);
    let second = fleet.script(&format!("{run} ::: a b c")).stdout;
    let second: Vec<_> = second.lines().collect();
    assert!(second.len() == 3 && second.iter().all(|&line| line == second[0] && line != held));

    let has_ended = |answer: &str| {
        let (id, folder) = answer.split_once(' ').unwrap();
        [format!("/proc/{id}"), folder.into()].iter().all(|path| !std::fs::exists(path).unwrap())
    };
    wait_until("the second handler has ended", || has_ended(second[0]).then_some(()));
    assert!(!has_ended(&held));
    first.signal(Signal::INT);
    wait_until("the first handler has ended", || has_ended(&held).then_some(()));
}
