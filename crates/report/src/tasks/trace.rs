//! A job's attempts in Chrome's trace format: a process for each worker, and a thread for each lane.

use serde::Serialize;
use spadger_core::Span;

use super::{TaskReport, in_lanes};

const START: &str = "{\"otherData\":{\"writer\":\"spadger\"},\"traceEvents\":[";

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Event<'a> {
    #[serde(rename = "M")]
    Metadata { name: &'a str, pid: u32, args: Name<'a> },
    /// Its times are in microseconds.
    #[serde(rename = "X")]
    Complete {
        name: String,
        cat: &'a str,
        pid: u32,
        tid: u32,
        ts: f64,
        dur: f64,
        args: Details<'a>,
    },
}

#[derive(Serialize)]
struct Name<'a> {
    name: &'a str,
}

#[derive(Serialize)]
struct Details<'a> {
    task: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
    ending: &'a str,
    wait_time_us: f64,
    files_in_us: f64,
    run_time_us: f64,
    files_out_us: f64,
}

/// Whether a file that starts with `text` is such a trace.
pub fn starts_trace(text: &str) -> bool {
    text.starts_with(START)
}

pub(super) fn write(report: &TaskReport) -> String {
    let log = &report.log;
    let mut by_worker = vec![Vec::new(); log.workers.count() + 1];
    for attempt in &log.attempts {
        // One that has run counts even if its worker is not known.
        match attempt.worker {
            Some(worker) => by_worker[worker as usize].push(attempt),
            None if attempt.ran > Span::ZERO => by_worker[log.workers.count()].push(attempt),
            None => {}
        }
    }

    let (mut text, mut separator) = (String::from(START), "\n");
    let mut add = |event: Event<'_>| {
        text += std::mem::replace(&mut separator, ",\n");
        text += &serde_json::to_string(&event).expect("an event always encodes");
    };
    let micros = |span: Span| span.0 as f64 / 1e3;
    for (pid, attempts) in (1..).zip(by_worker).filter(|(_, attempts)| !attempts.is_empty()) {
        let name =
            attempts[0].worker.map_or("an unknown worker", |worker| log.workers.text(worker));
        add(Event::Metadata { name: "process_name", pid, args: Name { name } });
        for (lane, attempt) in in_lanes(attempts) {
            let cat = match attempt.cause {
                None => "succeeded",
                Some(_) if attempt.is_repeated => "repeated",
                Some(_) => "failed",
            };
            let args = Details {
                task: attempt.task,
                command: log.command(attempt.task),
                ending: attempt.cause.map_or("succeeded", |cause| log.causes.text(cause)),
                wait_time_us: micros(attempt.waited),
                files_in_us: micros(attempt.files_in),
                run_time_us: micros(attempt.ran),
                files_out_us: micros(attempt.files_out),
            };
            let (ts, dur) =
                (micros(attempt.placed() - report.period.start), micros(attempt.took()));
            add(Event::Complete {
                name: format!("task {}", attempt.task),
                cat,
                pid,
                tid: lane + 1,
                ts,
                dur,
                args,
            });
        }
    }
    text + "\n]}\n"
}
