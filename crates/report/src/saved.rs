//! Reading saved results: JSON reports, and any tool's HdrHistogram interval logs.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use spadger_core::Span;

use crate::report::SCHEMA;
use crate::{Collection, Record, Report, hlog};

const MAX_BYTES: u64 = 256 << 20;
pub(crate) const FOREIGN: &str = "it is neither a Spadger report nor an HdrHistogram interval log, nor the JSON or the job log of a run";
/// The bytes by which a file's kind is told.
const START_BYTES: u64 = 4096;
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// A saved file as UTF-8, however it was compressed and encoded.
pub struct Saved {
    start: Vec<u8>,
    rest: Box<dyn Read>,
}

impl Saved {
    /// Reads as much as it takes to tell what kind of file it is.
    pub fn open(file: impl Read + 'static) -> Result<Self, String> {
        let raw = Self::peek(file)?;
        let plain: Box<dyn Read> = match raw.start.starts_with(&GZIP) {
            true => Box::new(MultiGzDecoder::new(raw.into_reader())),
            false => Box::new(raw.into_reader()),
        };
        Self::peek(
            DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(plain),
        )
    }

    fn peek(mut file: impl Read + 'static) -> Result<Self, String> {
        let mut start = Vec::new();
        file.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(explain_read)?;
        Ok(Self { start, rest: Box::new(file) })
    }

    /// The text that it starts with.
    pub fn start(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.start)
    }

    /// All its text.
    pub fn into_reader(self) -> impl BufRead {
        BufReader::new(Cursor::new(self.start).chain(self.rest))
    }
}

impl Collection {
    /// Reads a report or a log. The values in a log are in `unit`, or else in nanoseconds.
    pub fn read(file: Saved, name: &str, unit: Option<Span>) -> Result<Self, String> {
        let mut bytes = Vec::new();
        file.into_reader().take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(explain_read)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err("it is over the limit of 256 MiB".into());
        }
        match String::from_utf8_lossy(&bytes).as_ref() {
            text if text.trim().is_empty() => Err("it is empty".into()),
            text if text.trim_start().starts_with('{') => Ok(Self::of(read_report(text)?, name)),
            text => Ok(Self::new(hlog::entries(text, name, unit)?, Vec::new())),
        }
    }
}

fn explain_read(cause: io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        _ => cause.to_string(),
    }
}

fn read_report(text: &str) -> Result<Report, String> {
    #[derive(Deserialize)]
    struct Head {
        schema: Option<serde_json::Value>,
        runs: Option<serde::de::IgnoredAny>,
    }
    let explain = |error: serde_json::Error| match error.is_eof() {
        true => format!("it is cut short at line {}", error.line()),
        false => format!("it is not a sound report: {error}"),
    };
    let head: Head = serde_json::from_str(text).map_err(explain)?;
    match head.schema.and_then(|schema| schema.as_u64()) {
        Some(schema) if schema > SCHEMA.into() => {
            return Err(format!(
                "it has schema {schema}, and this version reads up to {SCHEMA}: upgrade Spadger"
            ));
        }
        Some(_) if head.runs.is_some() => {}
        _ => return Err(format!("{FOREIGN}: it lacks `schema` or `runs`")),
    }
    let report: Report = serde_json::from_str(text).map_err(explain)?;
    match report.runs.iter().position(|run| !run.histograms.contains_key(Record::RESPONSE)) {
        Some(index) => Err(format!("its run {} has no histogram of job response", index + 1)),
        None if report.runs.is_empty() => Err("it has no runs".into()),
        None => Ok(report),
    }
}
