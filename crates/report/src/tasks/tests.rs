use rand::RngExt;
use serde_json::Value;
use spadger_core::{Span, seeded};
use spadger_jobs::{Attempt, AttemptLog};

use super::TaskReport;

const START: Span = Span::secs(1_800_000_000);

/// Tasks that were all submitted at once. Each goes to whichever of the one-slot `workers` is free first.
fn run(tasks: u64, workers: usize, mut length: impl FnMut(u64, usize) -> Span) -> AttemptLog {
    let (mut log, mut free_at) = (AttemptLog::default(), vec![START; workers]);
    for task in 1..=tasks {
        let index = (0..workers).min_by_key(|&index| free_at[index]).unwrap();
        let (worker, ran) = (Some(log.workers.number(&format!("w{index}"))), length(task, index));
        log.add_task(
            START,
            [Attempt { task, worker, started: free_at[index], ran, ..Attempt::default() }],
        );
        free_at[index] += ran;
    }
    log
}

fn slow_workers(report: &TaskReport) -> Vec<&str> {
    let slow = report.workers.iter().filter(|it| it.slow_against.is_some());
    slow.map(|it| report.log.workers.text(it.worker)).collect()
}

#[test]
fn a_slow_worker_and_a_straggler_are_named() {
    let length = |task, worker| {
        Span::millis(if task == 31 {
            900
        } else if worker == 2 {
            250
        } else {
            100
        })
    };
    let mut report = TaskReport::new(run(60, 4, length));
    assert_eq!(report.unnamed_tasks(), [31]);
    report.set_command(31, b"convert \x1b[2J31.png");
    let text = report.text();
    assert_eq!(slow_workers(&report), ["w2"]);
    assert!(
        text.contains("w2 is slow: its tasks took a median of 250 ms, and the others' 100 ms."),
        "{text}"
    );
    assert!(text.contains("1 task took far longer than the median of 100 ms."), "{text}");
    assert!(text.contains("900 ms  convert  [2J31.png"), "{text}");
}

#[test]
fn workers_that_only_drew_long_tasks_are_seldom_called_slow() {
    let alarms = (0..300).filter(|&seed| {
        let mut rng = seeded(seed, 0);
        let length = |_, _| Span::from_secs_f64(-rng.random::<f64>().ln());
        !slow_workers(&TaskReport::new(run(20 + seed, 8, length))).is_empty()
    });
    assert!(alarms.count() <= 3);
}

#[test]
fn a_worker_is_found_slow_among_tasks_of_all_lengths() {
    let mut rng = seeded(1, 0);
    let length = |_, worker| {
        Span::from_secs_f64(-rng.random::<f64>().ln() * if worker == 5 { 4.0 } else { 1.0 })
    };
    assert_eq!(slow_workers(&TaskReport::new(run(2000, 8, length))), ["w5"]);
}

fn retried_task() -> TaskReport {
    let mut log = AttemptLog::default();
    let at = |secs| START + Span::secs(secs);
    let first = Attempt {
        task: 1,
        worker: Some(log.workers.number("<a>")),
        cause: Some(log.causes.number("exit status 3")),
        is_repeated: true,
        started: at(1),
        ran: Span::secs(2),
        ..Attempt::default()
    };
    let second = Attempt {
        task: 1,
        worker: Some(log.workers.number("b")),
        started: at(7),
        files_in: Span::secs(3),
        ran: Span::secs(1),
        files_out: Span::secs(2),
        ..Attempt::default()
    };
    log.add_task(START, [first, second]);
    TaskReport::new(log)
}

#[test]
fn the_parts_add_up_to_a_task_s_whole_time() {
    let report = retried_task();
    let parts = [report.waiting, report.files, report.running, report.in_vain];
    assert_eq!(parts.map(|part| part.seconds), [2.0, 5.0, 1.0, 2.0]);
    assert_eq!(report.headline(), "1 task in 10.0 s, on 2 workers: none failed");
    assert!(report.text().contains("time went in moving files"));
    assert!(!report.page("x").contains("<a>"));
}

#[test]
fn a_trace_has_an_event_for_each_attempt_and_a_process_for_each_worker() {
    let trace: Value = serde_json::from_str(&retried_task().trace()).unwrap();
    let brief = |event: &Value| match event["ph"].as_str().unwrap() {
        "M" => format!("{} is {}", event["pid"], event["args"]["name"]),
        _ => {
            format!("{}: {} from {} for {}", event["pid"], event["cat"], event["ts"], event["dur"])
        }
    };
    let events: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().map(brief).collect();
    let expected = [
        r#"1 is "<a>""#,
        r#"1: "repeated" from 1000000.0 for 2000000.0"#,
        r#"2 is "b""#,
        r#"2: "succeeded" from 4000000.0 for 6000000.0"#,
    ];
    assert_eq!(events, expected);
}

#[test]
fn causes_that_differ_only_in_what_they_quote_are_one() {
    let mut log = run(4, 1, |_, _| Span::millis(1));
    let causes = ["exit status 1", r#"it printed "a""#, "exit status 2", r#"it printed "b""#];
    for (attempt, cause) in log.attempts.iter_mut().zip(causes) {
        attempt.cause = Some(log.causes.number(cause));
    }
    let groups = TaskReport::new(log).failures;
    assert_eq!(
        Vec::from_iter(groups.iter().map(|it| (it.cause, it.tasks))),
        [(1, 2), (0, 1), (2, 1)]
    );
}

#[test]
fn attempts_that_overlap_get_lanes_of_their_own() {
    let attempts = [(0, 5), (1, 1), (2, 9), (5, 1)].map(|(started, ran)| Attempt {
        started: Span(started),
        ran: Span(ran),
        ..Attempt::default()
    });
    let lanes = super::in_lanes(attempts.iter().collect()).into_iter().map(|(lane, _)| lane);
    assert_eq!(Vec::from_iter(lanes), [0, 1, 1, 0]);
}

#[test]
fn a_large_job_s_page_is_small() {
    let report = TaskReport::new(run(50_000, 200, |task, _| Span::micros(task % 977)));
    assert!(report.page("large").len() < 200_000);
    assert_eq!(
        TaskReport::new(AttemptLog::default()).headline(),
        "0 tasks in 0, on 0 workers: none failed"
    );
}
