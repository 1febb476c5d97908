//! A run's JSON or job log is refused, or gives a report in every form.

#![no_main]

use spadger_report::tasks::TaskReport;
use spadger_run::RecordKind;

const HEADER: &str = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n";

/// A task's number, worker and exit status, and when it was submitted, when it started and how long it ran.
type Task = (u64, u8, i8, [f32; 3]);

fn as_json(&(seq, worker, exit, [submitted, started, ran]): &Task) -> String {
    let status = if exit == 0 { "succeeded" } else { "failed" };
    format!(
        r#"{{"seq":{seq},"command":"a","status":"{status}","exit_code":{exit},"worker":"w{worker}",
        "submitted_unix_secs":{submitted},"started_unix_secs":{started},"run_time_us":{ran}}}"#
    )
}

fn as_line(&(seq, worker, exit, [_, started, ran]): &Task) -> String {
    format!("{seq}\tw{worker}\t{started}\t{ran}\t0\t0\t{exit}\t0\ta\n")
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Task>, &[u8])| {
    let (is_json, tasks, rest) = input;
    let (kind, start) = if is_json {
        (RecordKind::Json, tasks.iter().map(as_json).collect())
    } else {
        (RecordKind::JobLog, tasks.iter().map(as_line).fold(HEADER.to_owned(), |all, it| all + &it))
    };
    if let Ok((log, _)) = kind.read(&[start.as_bytes(), rest].concat()[..]) {
        let report = TaskReport::new(log);
        let _ = (report.text(), report.page("job"), report.trace());
    }
});
