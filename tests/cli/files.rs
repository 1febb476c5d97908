//! Files that travel with tasks.

use crate::support::{Daemons, Ended, Home, Signal, http_get, wait_until};

/// A fleet whose workers keep their files in `cache`, and a client with a folder of its own.
struct Apart {
    fleet: Daemons,
    client: Home,
}

impl Apart {
    fn start(schedulers: usize, flags: &str) -> Self {
        let flags = format!("--allow-commands --cache-dir cache --metrics 127.0.0.1:0 {flags}");
        Self { fleet: Daemons::with_flags(schedulers, 1, "", &flags), client: Home::new() }
    }

    fn in_folder(&self, script: &str) -> String {
        format!("cd {}\n{script}", self.client.path("").display())
    }

    fn script(&self, script: &str) -> Ended {
        self.fleet.script(&self.in_folder(script))
    }

    fn scratch_folders(&self) -> String {
        self.fleet.home.script("find cache -path '*/tasks/*' -prune").stdout
    }
}

fn fetched_bytes(metrics: &str) -> u64 {
    let page = http_get(metrics, "/metrics").1;
    let line = page.lines().find(|line| line.starts_with("spadger_worker_fetched_bytes_total"));
    line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_script_and_its_data_go_out_and_results_come_back() {
    let mut apart = Apart::start(2, "--slots 2");
    let metrics = apart.fleet.workers[0].metrics_address();
    let set_up = r#"mkdir -p bin data/empty in; seq 1000000 > data/big; echo a > 'in/a b'; echo c > in/c
        printf '#!/bin/sh\nmkdir out; cat "$1" data/big > "out/${1#in/}"; ls -d data/empty' > bin/go
        chmod +x bin/go"#;
    apart.script(set_up).assert(0, "");
    let run = "spadger run --basefile bin/go --bf data --trc out/{/} bin/go ::: in/*";
    apart.script(run).assert(0, "data/empty\ndata/empty\n");
    apart.script("cat 'in/a b' data/big | cmp - 'out/a b'; ls -A out").assert(0, "a b\nc\n");
    let fetched = fetched_bytes(&metrics);
    assert!((6_888_896..6_900_000).contains(&fetched), "{fetched}");
    apart.script(run).assert(0, "data/empty\ndata/empty\n");
    assert_eq!((fetched_bytes(&metrics), apart.scratch_folders()), (fetched, String::new()));
}

#[test]
fn the_same_line_works_locally_with_folders_run_bits_and_several_values() {
    let home = Home::new();
    let script = r#"mkdir d; echo 1 > d/a; echo 2 > d/b; mkdir out; echo kept > out/old
        spadger run -X -j1 --transfer --return out 'mkdir -p out/sub; cat {} > out/sub/all; chmod +x out/sub/all' ::: d/a d/b
        test -x out/sub/all && cat out/old out/sub/all
        spadger run --tf "$PWD/d/./{}" --return "$PWD/d/./{}.gz" gzip ::: a; zcat d/a.gz
        spadger run --wd ... 'ls -A; : {}' ::: x"#;
    home.script(script).assert(0, "kept\n1\n2\n1\n");
}

#[test]
fn what_goes_wrong_with_one_tasks_files_fails_only_that_task() {
    let apart = Apart::start(1, "--cache-size 5MiB");
    apart
        .script("touch good silent failing; mkfifo pipe; head -c 6M /dev/zero > huge")
        .assert(0, "");
    let ended = apart.script(
        "spadger run --joblog log --trc {}.out 'test {} = silent || echo x > {}.out; test {} != failing' \
         ::: good absent silent failing pipe huge ../up /etc/hostname",
    );
    for cause in [
        "task 2: cannot send absent: No such file",
        "task 3: cannot return silent.out: No such file",
        "task 5: cannot send pipe: it is neither a file nor a folder",
        "task 6: cannot send huge: with it, the files are over the 5 MiB of the largest --cache-size",
        "../up.out: a task has only its own folder",
        "/etc/hostname.out: a task has only its own folder",
    ] {
        ended.assert(7, "").assert_says(cause);
    }
    apart
        .script("ls -A | grep -e out -e spadger; cut -f7 log | grep -cx 0")
        .assert(0, "good.out\n1\n");
    assert_eq!(apart.scratch_folders(), "");
}

#[test]
fn bad_names_are_refused_before_anything_runs() {
    let home = Home::new();
    for (flags, cause) in [
        ("--basefile absent", "--basefile absent: No such file"),
        ("--basefile /etc/hostname", "give a relative path"),
        ("--return ../x", "give a relative path"),
        ("--transfer --workdir x", "leave --workdir out"),
    ] {
        home.run(&format!("run {flags} true ::: a")).assert_refused(255, &[cause]);
    }
    home.run("run --handler h --basefile . ::: a").assert_refused(255, &["bring yours"]);
}

#[test]
fn a_missing_program_that_is_here_gets_a_hint() {
    let apart = Apart::start(1, "");
    let ended = apart.script("echo 'echo $1' > go.sh; chmod +x go.sh; spadger run ./go.sh ::: a");
    ended.assert(1, "").assert_says("send it with --basefile ./go.sh");
    apart.script("spadger run bash go.sh ::: a").assert(1, "").assert_says("--basefile go.sh");
    assert!(!apart.script("spadger run 'exit 1; cat go.sh' ::: a").stderr.contains("--basefile"));
    apart.script("spadger run --basefile ./go.sh ./go.sh ::: a").assert(0, "a\n");
}

#[test]
fn no_task_can_alter_a_file_for_later_ones() {
    let apart = Apart::start(1, "--slots 1");
    apart.script("echo 1 > small; head -c 5M /dev/zero > large").assert(0, "");
    let run = |file| {
        apart.script(&format!("spadger run --bf {file} 'wc -c < {file}; chmod u+w {file}; echo {{}} >> {file}' ::: a b"))
    };
    run("small").assert(0, "2\n2\n");
    run("large").assert(2, "5242880\n5242880\n").assert_says("large was changed while it ran");
}

#[test]
fn a_file_that_changes_before_it_is_sent_fails_its_tasks() {
    let apart = Apart::start(1, "");
    let ended = apart.script(
        "head -c 5M /dev/zero > large; mkfifo in
        spadger run --joblog log --bf large true < in & exec 3> in
        until [ -s log ]; do sleep 0.02; done; echo more >> large; echo a >&3; exec 3>&-; wait $!",
    );
    ended.assert(1, "").assert_says("large: it has changed since it was first read");
}

#[test]
fn a_schedulers_death_in_the_middle_of_a_transfer_loses_nothing() {
    let mut apart = Apart::start(1, "--slots 2");
    let metrics = apart.fleet.workers[0].metrics_address();
    apart.script("seq 12000000 > large").assert(0, "");
    let expected = apart.script("cksum large").stdout.repeat(4);
    let run = apart
        .fleet
        .start_script(&apart.in_folder("spadger run --bf large -N0 cksum large ::: 1 2 3 4"));
    wait_until("the transfer has begun", || (fetched_bytes(&metrics) > 0).then_some(()));
    let (scheduler, address) = apart.fleet.schedulers.remove(0);
    drop(scheduler);
    let _scheduler = apart.fleet.scheduler(&address);
    run.end().assert(0, &expected);
    let size = apart.client.path("large").metadata().unwrap().len();
    assert!(fetched_bytes(&metrics) < size + (8 << 20), "it goes on from where it was");
}

#[test]
fn a_scratch_folder_goes_however_its_task_or_its_worker_ends() {
    let apart = Apart::start(1, "");
    let stubborn = "'mkdir -p a/b; chmod 0 a/b a; sleep 600; : {}' ::: a";
    apart.script(&format!("spadger run --wd ... --timeout 0.2 {stubborn}")).assert(1, "");
    assert_eq!(apart.scratch_folders(), "");
    let _run = apart.fleet.start_script(&format!("exec spadger run --wd ... {stubborn}"));
    wait_until("it has started", || (!apart.scratch_folders().is_empty()).then_some(()));
    apart.fleet.workers[0].signal(Signal::KILL);
    wait_until("the worker's folder is gone", || {
        apart.fleet.home.script("ls -A cache").stdout.is_empty().then_some(())
    });
}
