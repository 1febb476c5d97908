//! The results of `spadger run --json`: an object for each task, on a line or as `jq` rewrites it.
//!
//! They are read as a stream, since one task's output may be larger than memory.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use spadger_core::Span;

use super::TraceError;
use super::draft::{LeftOut, TraceDraft};
use super::lines::unreadable;
use super::number::{Number, excerpt};
use super::reading::{STARTS_AS_ARRIVALS, Skip};

/// How much of a file's start is looked at to tell whether it holds results.
pub(super) const TELLING_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
struct TaskResult {
    #[serde(default)]
    status: String,
    started_unix_secs: f64,
    run_time_us: f64,
}

/// Whether a file that begins with `start` holds results.
pub(super) fn begin_with(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let has_field = |name| start.contains(&format!("\"{name}\":"));
    let is_json = start.trim_start().starts_with(['{', '[']);
    // A warning from the run may stand above the first result.
    (is_json && (has_field("seq") || has_field("run_time_us"))) || start.contains("\n{\"seq\":")
}

pub(super) fn read(text: impl Read, draft: &mut TraceDraft) -> Result<(), TraceError> {
    draft.notes.push(STARTS_AS_ARRIVALS.into());
    let mut objects = Objects {
        input: BufReader::new(text),
        line: 1,
        last: b'\n',
        indent: Some(0),
        own_indent: 0,
        begun: false,
    };
    while objects.advance().map_err(|error| TraceError::of_file(unreadable(error)))? {
        let line = Some(objects.line);
        let refuse = |cause| TraceError { line, cause };
        let parsed =
            TaskResult::deserialize(&mut serde_json::Deserializer::from_reader(&mut objects));
        match &parsed {
            Ok(_) => {}
            Err(error) if error.is_io() => return Err(refuse(unreadable(error))),
            Err(_) => objects.skip_rest().map_err(|error| refuse(unreadable(error)))?,
        }
        draft.row(line, |draft| add(&parsed.map_err(explain)?, draft)).map_err(refuse)?;
    }
    Ok(())
}

fn add(result: &TaskResult, draft: &mut TraceDraft) -> Result<(), LeftOut> {
    let TaskResult { status, started_unix_secs, run_time_us } = result;
    match status.as_str() {
        "unplaced" => return Err(Skip::NeverRan.into()),
        "lost" => return Err(Skip::Unknown.into()),
        _ if *started_unix_secs < 0.0 || *run_time_us < 0.0 => {
            return Err("a time is negative".into());
        }
        _ => {}
    }
    // The start is written to the microsecond, and a float holds no more of it.
    let arrival = Span::micros(1) * (started_unix_secs * 1e6).round() as u64;
    let length = Span::micros(1).scale(*run_time_us);
    draft.add(None, Number::exactly(arrival), std::iter::once(Number::exactly(length)))
}

fn explain(error: serde_json::Error) -> String {
    if error.is_eof() {
        return "the result is cut short".into();
    }
    // The parser's position counts from the object's start, and would mislead.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    format!("this is not a task's result: {}", excerpt(cause))
}

/// Yields one object's bytes at a time. It ends where a line starts with a `{` that is indented no
/// further than its own, so that an object which was cut short does not take the next with it.
struct Objects<R> {
    input: BufReader<R>,
    line: u64,
    /// The byte that was read last.
    last: u8,
    /// How much white space the line has had, if it has had nothing else.
    indent: Option<usize>,
    /// That of the line on which this object starts.
    own_indent: usize,
    /// Whether any of this object has been read.
    begun: bool,
}

impl<R: Read> Objects<R> {
    /// Moves to the next object, if there is one. They may stand in an array.
    fn advance(&mut self) -> io::Result<bool> {
        self.begun = false;
        while let Some(byte) = self.peek()? {
            if !byte.is_ascii_whitespace() && !b"[,]\x1a".contains(&byte) {
                self.own_indent = self.indent.unwrap_or(0);
                return Ok(true);
            }
            self.consume(byte);
        }
        Ok(false)
    }

    fn skip_rest(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink()).map(drop)
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn consume(&mut self, byte: u8) {
        self.input.consume(1);
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.last != b'\r'));
        self.last = byte;
        self.indent = match byte {
            b'\n' | b'\r' => Some(0),
            b' ' | b'\t' => self.indent.map(|indent| indent + 1),
            _ => None,
        };
    }
}

impl<R: Read> Read for Objects<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(byte), Some(place)) = (self.peek()?, buffer.first_mut()) else { return Ok(0) };
        if self.begun && byte == b'{' && self.indent.is_some_and(|it| it <= self.own_indent) {
            return Ok(0);
        }
        self.begun = true;
        self.consume(byte);
        *place = byte;
        Ok(1)
    }
}
