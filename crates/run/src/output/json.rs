//! `--json`: a line for each task. Outputs are streamed, since they may be larger than memory.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read, Write};
use std::time::Duration;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer};
use spadger_core::Span;
use spadger_library::{Output, Status};
use spadger_os::overwrite::FileKind;

use crate::ended::{Ended, since_1970};

pub(crate) const KIND: FileKind =
    FileKind { name: "the JSON of a run", starts: |text| text.starts_with(r#"{"seq":"#) };

/// Bytes read at once. It is a multiple of three, so that the parts' Base64 can be joined.
const PART: u64 = 3 << 14;

#[derive(Serialize)]
struct JsonLine<'a> {
    seq: u64,
    args: Vec<Cow<'a, str>>,
    command: &'a str,
    status: &'static str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    error: Option<&'a str>,
    attempts: u32,
    worker: Option<&'a str>,
    ran_where_preferred: Option<bool>,
    submitted_unix_secs: f64,
    started_unix_secs: f64,
    run_time_us: f64,
    files_in_us: Option<f64>,
    files_out_us: Option<f64>,
    earlier_attempts: Vec<JsonAttempt>,
    cpu_time_us: Option<f64>,
    peak_memory_bytes: Option<u64>,
    stdout: Option<JsonOutput<'a>>,
    stdout_base64: Option<JsonOutput<'a>>,
    stderr: Option<JsonOutput<'a>>,
    stderr_base64: Option<JsonOutput<'a>>,
}

/// An attempt after which its task started over.
#[derive(Serialize, Deserialize)]
pub(crate) struct JsonAttempt {
    pub(crate) worker: Option<String>,
    pub(crate) started_unix_secs: f64,
    pub(crate) run_time_us: f64,
    pub(crate) cause: String,
}

enum JsonOutput<'a> {
    Text(&'a Output),
    Base64(&'a Output),
}

pub(crate) fn write(ended: &Ended<'_>, mut writer: impl Write) -> io::Result<()> {
    let Ended { item, outcome, .. } = *ended;
    let (stdout, stdout_base64) = text_or_base64(outcome.output());
    let (stderr, stderr_base64) = text_or_base64(outcome.stderr());
    let command = ended.command();
    let earlier = outcome.earlier_attempts().iter().map(|it| JsonAttempt {
        worker: it.worker.clone(),
        started_unix_secs: secs(
            since_1970(ended.at).saturating_sub((it.ended_before + it.ran).into()),
        ),
        run_time_us: micros(it.ran),
        cause: it.cause.clone(),
    });
    let line = JsonLine {
        seq: item.number,
        args: item.values.iter().map(|value| String::from_utf8_lossy(value)).collect(),
        command: &String::from_utf8_lossy(&command),
        status: match outcome.status() {
            Status::Succeeded => "succeeded",
            Status::TimedOut => "timed_out",
            Status::Lost => "lost",
            Status::Unplaced => "unplaced",
            _ => "failed",
        },
        exit_code: outcome.exit_code(),
        signal: outcome.signal(),
        error: outcome.error(),
        attempts: outcome.attempts(),
        worker: outcome.worker(),
        ran_where_preferred: outcome.ran_where_preferred(),
        submitted_unix_secs: secs(since_1970(ended.submitted_at)),
        started_unix_secs: secs(ended.started()),
        run_time_us: micros(outcome.run_time().into()),
        files_in_us: outcome.file_times().map(|(files_in, _)| micros(files_in)),
        files_out_us: outcome.file_times().map(|(_, files_out)| micros(files_out)),
        earlier_attempts: earlier.collect(),
        cpu_time_us: outcome.cpu_time().map(|time| time.as_micros() as f64),
        peak_memory_bytes: outcome.peak_memory(),
        stdout,
        stdout_base64,
        stderr,
        stderr_base64,
    };
    serde_json::to_writer(&mut writer, &line)?;
    writer.write_all(b"\n")
}

fn secs(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

fn micros(span: Span) -> f64 {
    span.0 as f64 / 1e3
}

/// `output` for its two fields: the first if it is UTF-8, and otherwise the second.
fn text_or_base64(output: &Output) -> (Option<JsonOutput<'_>>, Option<JsonOutput<'_>>) {
    match each_text(output, |_| Ok(())) {
        Ok(()) => (Some(JsonOutput::Text(output)), None),
        Err(fmt::Error) => (None, Some(JsonOutput::Base64(output))),
    }
}

/// Passes on `output` as text, in parts. It fails if that is not UTF-8.
fn each_text(output: &Output, mut take: impl FnMut(&str) -> fmt::Result) -> fmt::Result {
    let (mut reader, mut part) = (output.reader(), Vec::new());
    while reader.by_ref().take(PART).read_to_end(&mut part).map_err(|_| fmt::Error)? > 0 {
        let text = part.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        take(text)?;
        // What is left may be the start of a character.
        part.drain(..text.len());
        if part.len() >= char::MAX_LEN_UTF8 {
            break;
        }
    }
    if part.is_empty() { Ok(()) } else { Err(fmt::Error) }
}

impl fmt::Display for JsonOutput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(output) => each_text(output, |text| f.write_str(text)),
            Self::Base64(output) => {
                let (mut reader, mut part) = (output.reader(), Vec::new());
                while reader.by_ref().take(PART).read_to_end(&mut part).map_err(|_| fmt::Error)? > 0
                {
                    Base64Display::new(&std::mem::take(&mut part), &STANDARD).fmt(f)?;
                }
                Ok(())
            }
        }
    }
}

impl Serialize for JsonOutput<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
