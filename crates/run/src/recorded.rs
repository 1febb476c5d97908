//! Reading the attempts of a run back from its JSON or its job log.

use std::collections::BTreeMap;
use std::io::BufRead;

use serde::Deserialize;
use spadger_core::Span;
use spadger_jobs::{Attempt, AttemptLog};
use spadger_wire::Status;
use spadger_wire::task_io::{Exit, describe_ending};

use crate::ended::since_1970;
use crate::joblog::{NO_HOST, reader};
use crate::output::json::JsonAttempt;

/// The files in which a run records its tasks.
#[derive(Clone, Copy, Debug)]
pub enum RecordKind {
    /// That of `--json`.
    Json,
    /// That of `--joblog`, or of GNU parallel's.
    JobLog,
}

/// The fields of a line that are read. The first release had only some of them.
#[derive(Deserialize)]
struct JsonTask {
    seq: u64,
    #[serde(default)]
    command: String,
    status: String,
    exit_code: Option<i32>,
    signal: Option<i32>,
    error: Option<String>,
    worker: Option<String>,
    submitted_unix_secs: Option<f64>,
    started_unix_secs: f64,
    run_time_us: f64,
    files_in_us: Option<f64>,
    files_out_us: Option<f64>,
    #[serde(default)]
    earlier_attempts: Vec<JsonAttempt>,
}

/// The place in a log of each task's last attempt, if that has failed. A resumed run may try it again.
#[derive(Default)]
struct Failures(BTreeMap<u64, usize>);

impl Failures {
    /// Takes the log's last attempt as its task's latest.
    fn note_last(&mut self, log: &mut AttemptLog) {
        let place = log.attempts.len() - 1;
        let Attempt { task, cause, .. } = log.attempts[place];
        if let Some(earlier) = self.0.remove(&task) {
            log.attempts[earlier].is_repeated = true;
        }
        self.0.extend(cause.map(|_| (task, place)));
    }
}

impl RecordKind {
    /// That of a file which starts with `text`, if it is either.
    pub fn of(text: &str) -> Option<Self> {
        let text = text.trim_start();
        let has = |field: &str| text.contains(&format!("\"{field}\":"));
        if text.starts_with('{') {
            // Once the fields have been sorted, `args` comes first, and `seq` may be far off.
            ((has("seq") || has("args")) && !has("schema")).then_some(Self::Json)
        } else {
            (!text.is_empty() && reader::starts_log(text)).then_some(Self::JobLog)
        }
    }

    /// Reads a file. It also says whether the last line was cut short, and has been left out.
    pub fn read(self, file: impl BufRead) -> Result<(AttemptLog, bool), String> {
        let mut log = AttemptLog::default();
        log.lacks_files = true;
        let is_torn = match self {
            Self::Json => read_json(file, &mut log)?,
            Self::JobLog => read_job_log(file, &mut log)?,
        };
        if log.lacks_waits {
            count_waits_from_first_start(&mut log);
        }
        Ok((log, is_torn))
    }
}

fn read_json(file: impl BufRead, log: &mut AttemptLog) -> Result<bool, String> {
    let mut failures = Failures::default();
    for task in serde_json::Deserializer::from_reader(file).into_iter::<JsonTask>() {
        let task = match task {
            Ok(task) => task,
            Err(cause) if cause.is_eof() => return Ok(true),
            Err(cause) => return Err(format!("it is not the JSON of a run: {cause}")),
        };
        let time =
            |secs: f64| span(secs).ok_or(format!("task {} has an impossible time", task.seq));
        let mut attempts = Vec::new();
        for earlier in &task.earlier_attempts {
            attempts.push(Attempt {
                task: task.seq,
                worker: earlier.worker.as_ref().map(|name| log.workers.number(name)),
                cause: Some(log.causes.number(&earlier.cause)),
                is_repeated: true,
                started: time(earlier.started_unix_secs)?,
                ran: time(earlier.run_time_us / 1e6)?,
                ..Attempt::default()
            });
        }
        let status = match task.status.as_str() {
            "succeeded" => Status::Succeeded,
            "timed_out" => Status::TimedOut,
            "lost" => Status::Lost,
            _ => Status::Failed,
        };
        let exit = task.exit_code.map(Exit::Code).or(task.signal.map(Exit::Signal));
        let cause = || log.causes.number(&describe_ending(status, exit, task.error.as_deref()));
        let cause = (status != Status::Succeeded).then(cause);
        attempts.push(Attempt {
            task: task.seq,
            worker: task.worker.as_ref().map(|name| log.workers.number(name)),
            cause,
            started: time(task.started_unix_secs)?,
            files_in: time(task.files_in_us.unwrap_or(0.0) / 1e6)?,
            ran: time(task.run_time_us / 1e6)?,
            files_out: time(task.files_out_us.unwrap_or(0.0) / 1e6)?,
            ..Attempt::default()
        });
        log.lacks_waits |= task.submitted_unix_secs.is_none();
        log.lacks_files &= task.submitted_unix_secs.is_none();
        log.add_task(time(task.submitted_unix_secs.unwrap_or(0.0))?, attempts);
        failures.note_last(log);
        log.set_command(task.seq, task.command.as_bytes());
    }
    Ok(false)
}

fn read_job_log(file: impl BufRead, log: &mut AttemptLog) -> Result<bool, String> {
    let mut is_torn = false;
    let mut failures = Failures::default();
    log.lacks_waits = true;
    let read = reader::read(file, |line, _| {
        let Some(line) = line else {
            is_torn = true;
            return Ok(());
        };
        let started = line.started.and_then(|at| span(since_1970(at).as_secs_f64()));
        let ran = line.ran.and_then(|ran| span(ran.as_secs_f64()));
        let (started, ran) =
            started.zip(ran).ok_or(format!("task {} has an impossible time", line.task))?;
        let host = String::from_utf8_lossy(line.host);
        let cause = match line.exit {
            (0, 0) => None,
            _ if host == NO_HOST => Some("it never reached a worker".into()),
            (-1, 0) => Some(describe_ending(Status::Lost, None, None)),
            (-1, _) => Some(describe_ending(Status::TimedOut, None, None)),
            (code, 0) => Some(describe_ending(Status::Failed, Some(Exit::Code(code as i32)), None)),
            (_, signal) => {
                Some(describe_ending(Status::Failed, Some(Exit::Signal(signal as i32)), None))
            }
        };
        log.attempts.push(Attempt {
            task: line.task,
            worker: (host != NO_HOST && host != "?").then(|| log.workers.number(&host)),
            cause: cause.map(|cause| log.causes.number(&cause)),
            started,
            ran,
            ..Attempt::default()
        });
        failures.note_last(log);
        log.set_command(line.task, line.command);
        Ok(())
    });
    read.map(|()| is_torn).map_err(|cause| cause.to_string())
}

fn count_waits_from_first_start(log: &mut AttemptLog) {
    let first = log.attempts.iter().map(|attempt| attempt.started).min().unwrap_or_default();
    let mut ready = BTreeMap::new();
    for attempt in &mut log.attempts {
        attempt.waited = attempt.placed() - ready.remove(&attempt.task).unwrap_or(first);
        ready.extend(attempt.is_repeated.then_some((attempt.task, attempt.ended())));
    }
}

/// A time that is neither negative, nor so long that adding a few such could overflow.
fn span(secs: f64) -> Option<Span> {
    (0.0..4e9).contains(&secs).then(|| Span::micros((secs * 1e6).round() as u64))
}
