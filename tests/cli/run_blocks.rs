//! `spadger run --pipe` and `--pipepart`.

use crate::run::{assert_everywhere, script, small_fleet};
use crate::support::{Daemons, Home, memory_of, wait_until};

#[test]
fn a_stream_is_cut_between_records() {
    assert_everywhere(&[
        ("seq 10 | run -k --pipe --block 7 xargs", "1 2 3\n4 5 6\n7 8 9\n10\n"),
        (r"printf 'a\nlonger\nb\nc' | run -k --pipe --block 4 xargs", "a\nlonger\nb c\n"),
        ("seq 5 | run -k --pipe -N2 --header : xargs", "1 2 3\n1 4 5\n"),
        ("seq 8 | run -k --pipe -L2 --block 11 xargs", "1 2 3 4\n5 6 7 8\n"),
        (
            r"printf '#a\n#b\n1\n2\n' | run -k --pipe -N1 --header '(#.*\n)*' xargs",
            "#a #b 1\n#a #b 2\n",
        ),
        (
            r"printf '>a\n1>\n>b\n' | run -k --pipe -N1 --recstart '>' --recend '\n' xargs",
            ">a 1>\n>b\n",
        ),
        ("printf abcde | run -k --pipe --recend '' --block 2 xargs", "ab\ncd\ne\n"),
        ("run --pipe echo ran; echo only | run --pipe --header : echo ran", ""),
        ("seq 300000 | run -k --pipe head -1", "1\n165669\n"),
    ]);
}

#[test]
fn a_file_is_cut_after_each_blocks_last_record() {
    assert_everywhere(&[
        (
            "seq 10 > f; run -k --pipepart -a f --block 6 --header 1 xargs",
            "1 2 3 4 5\n1 6 7 8 9\n1 10\n",
        ),
        ("seq 9 > f; run -k -j2 --pipepart --block -1 xargs < f", "1 2 3 4 5 6\n7 8 9\n"),
        (
            "(printf %40000s; echo; echo a) > f; run -k --pipepart --block 1 wc -c :::: f",
            "40001\n2\n",
        ),
    ]);
}

#[test]
fn blocks_of_any_bytes_and_of_ordinary_sizes_arrive_whole() {
    let copy =
        |flags: &str| format!("head -c 24M /dev/urandom > f; run -k {flags} cat < f | cmp - f");
    let copies = ["--pipe", "--pipe --block 10M", "--pipepart --block 5M"].map(copy);
    assert_everywhere(&copies.each_ref().map(|copy| (&**copy, "")));
}

#[test]
fn a_block_over_a_fleets_limit_is_refused_and_runs_locally() {
    let fleet = small_fleet();
    fleet
        .script(
            "truncate -s 33M f; head -c 32M f | spadger run --pipe --recend '' --block 32M wc -c",
        )
        .assert(0, "33554432\n");
    for line in ["--pipe --block 33M wc -c < f", "--pipe wc -c < f", "--pipepart -a f wc -c"] {
        fleet
            .script(&format!("spadger run {line}"))
            .assert(255, "")
            .assert_refused(255, &["32 MiB"]);
        fleet.script(&format!("SPADGER_CONNECT= spadger run {line}")).assert(0, "34603008\n");
    }
}

#[test]
fn a_block_is_sent_again_for_a_retry_and_after_a_failover() {
    assert_everywhere(&[(
        "seq 3 | run --pipe --retries 2 'xargs; [ $SPADGER_ATTEMPT = 2 ]'",
        "1 2 3\n",
    )]);

    let mut fleet = Daemons::with_flags(2, 1, "--worker-timeout 5s", "--slots 2 --allow-commands");
    let task = "touch began; until [ -e go ]; do sleep 0.02; done; cat";
    let run = fleet.start_script(&format!(
        "seq 2000000 | spadger run -k --pipe '{task}' | cmp - <(seq 2000000)"
    ));
    wait_until("a block is being read", || fleet.home.path("began").exists().then_some(()));
    drop(fleet.schedulers.remove(0));
    std::fs::write(fleet.home.path("go"), "").unwrap();
    run.end().assert(0, "");
}

#[test]
fn a_record_is_run_while_the_stream_is_still_open() {
    script("mkfifo done; (echo a; cat done) | spadger run --pipe -N1 'cat; : > done'")
        .assert(0, "a\n");
}

#[test]
fn a_long_stream_takes_little_memory() {
    let home = Home::new();
    let task = "cat > /dev/null; [ {#} != 300 ] || { touch far; sleep 600; }";
    let run = home.start_script(&format!(
        "exec spadger run -j2 --pipe --recend '' '{task}' < <(head -c 400M /dev/zero)"
    ));
    wait_until("most of it is read", || home.path("far").exists().then_some(()));
    let (_, peak) = memory_of(run.id()).unwrap();
    assert!(peak < 150.0, "{peak} MB");
}

#[test]
fn a_file_that_becomes_shorter_fails_its_task() {
    script("seq 10 > f; spadger run -j1 --halt soon,fail=1 --pipepart -a f --block 9 'cat > /dev/null; : > f'")
        .assert(1, "")
        .assert_says("f has become shorter");
}

#[test]
fn a_stream_resumes_unless_its_blocks_have_changed() {
    let home = Home::new();
    let run = "spadger run -k --pipe -N2 --joblog log";
    home.script(&format!("seq 4 | {run} 'grep 1'")).assert(1, "1\n");
    home.script(&format!("seq 9 12 | {run} --resume 'grep 1'"))
        .assert_refused(255, &["changed", "another block"]);
    home.script("spadger run --retry-failed --joblog log")
        .assert_refused(255, &["task 2", "--resume-failed"]);
    home.script(&format!("(seq 4; echo 15) | {run} --resume 'grep 1'")).assert(1, "15\n");
}

#[test]
fn the_manuals_line_for_fasta_keeps_a_header_whole() {
    let flags = r"--recstart '>' --recend '\n'";
    assert!(include_str!("../../docs/tasks.md").contains(&format!("For FASTA, give `{flags}`")));
    for source in ["--pipe -N1 < f", "--pipepart -a f --block 1"] {
        let line = format!("spadger run -k {flags} {source} head -1");
        script(&format!(r"printf '>a c.7A>G\nAC\n>b 5->3\nGT\n' > f; {line}"))
            .assert(0, ">a c.7A>G\n>b 5->3\n");
    }
}

#[test]
fn a_record_without_end_is_refused_under_a_memory_limit() {
    script("ulimit -v 1500000; spadger run -j1 --pipe wc -c < /dev/zero")
        .assert_refused(255, &["ulimit -v", "2 GiB"]);
}
