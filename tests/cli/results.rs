//! No result replaces another, and no flag destroys a file.

use crate::support::{Home, Signal, wait_until};

fn script(lines: &str) -> crate::support::Ended {
    Home::new().script(lines)
}

#[test]
fn only_what_a_task_has_changed_comes_back() {
    let lines =
        "mkdir res; for i in 1 2 3; do echo old > res/$i; done; head -c 5M /dev/zero > res/big
        spadger run --basefile res --return res 'echo new > res/{}' ::: 1 2 3 && cat res/?";
    script(lines).assert(0, "new\nnew\nnew\n");
    script("echo a > f; spadger run --trc {} : ::: f && cat f").assert(0, "a\n");
    script("echo a > f; spadger run --trc copy/./{} : ::: f && cat copy/f").assert(0, "a\n");
}

#[test]
fn a_task_whose_result_would_replace_anothers_fails_and_names_it() {
    for (run, result) in [
        ("--return res.txt 'echo {} > res.txt' ::: s.csv s.tsv", "res.txt"),
        ("--trc {.}.out 'echo {} > {.}.out' ::: s.csv s.tsv", "s.out"),
        ("--return res 'mkdir res; echo {} > res/all' ::: s.csv s.tsv", "res/all"),
        ("--results 'out/{.}.txt' echo ::: s.csv s.tsv", "out/s.txt"),
        ("--results 'out/{.}/' echo ::: s.csv s.tsv", "out/s/stdout"),
        ("--results 'out/{}' echo ::: s.csv s.csv.err", "out/s.csv"),
        ("--results out echo ::: s.csv s.csv", "out/1/s.csv/stdout"),
    ] {
        let home = Home::new();
        home.script("touch s.csv s.tsv");
        let resumes = ["", "--resume-failed", "--resume-failed"];
        for (log, resume) in ["--joblog log"; 2].into_iter().chain([""]).zip(resumes) {
            if log.is_empty() && !run.contains("--results") {
                continue;
            }
            let ended = home.script(&format!("spadger run -j1 {log} {resume} {run}"));
            ended.assert(1, "").assert_says("the result of task 1");
            assert_eq!(home.read(result), "s.csv\n", "{run}");
        }
    }
    script("spadger run --return same 'echo x > same; : {}' ::: a b; cat same").assert(0, "x\n");
}

#[test]
fn a_returned_file_keeps_its_mode_and_its_link() {
    let lines = "echo a > secret; chmod 600 secret; mkdir d; echo b > d/real; ln -s d/real link
        spadger run --trc {} 'echo more >> {}' ::: secret link
        stat -c %a secret; readlink link; cat secret d/real; ls -A";
    script(lines).assert(0, "600\nd/real\na\nmore\nb\nmore\nd\nlink\nsecret\n");
}

#[test]
fn a_file_that_is_edited_during_the_run_is_not_replaced() {
    for flags in ["--trc {}", "--basefile d --return d", "--return {}"] {
        let home = Home::new();
        let run = format!(
            r#"spadger run {flags} "echo edit >> $PWD/{{}}; mkdir -p d; echo new > {{}}" ::: d/f"#
        );
        home.script(&format!("mkdir d; echo a > d/f; {run}"))
            .assert(1, "")
            .assert_says("changed here");
        assert_eq!(home.read("d/f"), "a\nedit\n");
    }
}

#[test]
fn no_flag_writes_over_another_kind_of_file() {
    let home = Home::new();
    home.script("spadger sim --duration 10ms --json report.json");
    let run = |flag: &str| format!("run {flag} echo ::: mine");
    let mut lines = [
        "--json mine.csv",
        "--joblog mine.csv",
        "--joblog +mine.csv",
        "--results mine.csv",
        "--results {}.csv",
    ]
    .map(run)
    .to_vec();
    for flag in ["json", "hlog", "html"] {
        lines.extend(["sim", "bench"].map(|command| format!("{command} --{flag} mine.csv")));
    }
    lines.extend(
        ["html", "svg", "csv", "hgrm"].map(|flag| format!("report report.json --{flag} mine.csv")),
    );
    lines.push("keygen mine.csv".into());
    for line in lines {
        let ended = home.script(&format!("echo 'a,b' > mine.csv; spadger {line}"));
        assert!(
            ended.status != Some(0) && ended.stderr.contains("mine.csv"),
            "{line}: {}",
            ended.stderr
        );
        assert_eq!(home.read("mine.csv"), "a,b\n", "{line}");
    }
    let forms = "spadger report report.json --html h --svg s --csv c --hgrm g > /dev/null";
    home.script(&format!("touch h; {forms} && {forms} --merge")).assert(0, "");
}

#[test]
fn the_record_of_an_earlier_run_is_kept() {
    let home = Home::new();
    for value in ["one", "two", "three"] {
        home.script(&format!("spadger run --joblog log --json j --results t.csv echo ::: {value}"))
            .assert(0, "");
    }
    for file in ["log", "j", "t.csv"] {
        for (ending, value) in [(".~1~", "one"), (".~2~", "two"), ("", "three")] {
            assert!(home.read(&format!("{file}{ending}")).contains(&format!("echo {value}")));
        }
    }
    let sim = "spadger sim --duration 10ms --json r --seed";
    home.script(&format!("({sim} 1; cp r first; {sim} 2) > /dev/null; cmp first r.~1~"))
        .assert(0, "");
}

#[test]
fn files_that_are_over_a_limit_are_refused_before_they_are_read() {
    script("spadger run --return big 'truncate -s 65G big; : {}' ::: a")
        .assert(1, "")
        .assert_says("limit of 64 GiB");
    for (flag, status) in [("--transfer", 1), ("--basefile big", 255)] {
        script(&format!("truncate -s 17G big; spadger run {flag} wc ::: big"))
            .assert(status, "")
            .assert_says("16384 MiB of the largest --cache-size");
    }
}

#[test]
fn a_draft_that_a_killed_run_has_left_is_removed() {
    let home = Home::new();
    let holder = "mkdir -p .spadger-{gone12,used12,mine12}; touch .spadger-{gone12,used12}/result .spadger-mine12/notes
        exec 3> .spadger-used12/lock; flock 3; touch held; exec sleep 600";
    let holder = home.start_script(holder);
    wait_until("the lock is held", || home.path("held").exists().then_some(()));
    home.script("spadger run --return {} touch ::: a; echo .spadger-*")
        .assert(0, ".spadger-mine12 .spadger-used12\n");
    holder.signal(Signal::KILL);
}

#[test]
fn a_result_whose_time_is_just_before_its_tasks_start_is_not_replaced_on_resuming() {
    let home = Home::new();
    let run = |flags| {
        let command = "--return res 'mkdir res; echo {} > res/all' ::: first second";
        home.script(&format!("spadger run -j1 --joblog log {flags} {command}"))
    };
    run("").assert(1, "");
    home.script("touch -d @$(awk 'NR == 2 { printf \"%.3f\", $3 - 1 }' log) res/all").assert(0, "");
    run("--resume-failed").assert(1, "").assert_says("the result of task 1");
    assert_eq!(home.read("res/all"), "first\n");
}
