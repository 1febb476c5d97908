//! Reading saved results: JSON reports, and any tool's HdrHistogram interval logs.

use std::io::Read;

use encoding_rs::UTF_8;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use spadger_core::Span;

use crate::report::SCHEMA;
use crate::{Collection, Record, Report, hlog};

const MAX_BYTES: u64 = 256 << 20;
pub(crate) const FOREIGN: &str = "it is neither a Spadger report nor an HdrHistogram interval log";

impl Collection {
    /// Reads a file, which may be gzipped. The values in a log are in `unit`, or else in
    /// nanoseconds.
    pub fn read(file: impl Read, name: &str, unit: Option<Span>) -> Result<Self, String> {
        let mut bytes = read_all(file)?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            bytes = read_all(MultiGzDecoder::new(&bytes[..]))?;
        }
        // A byte-order mark overrides UTF-8.
        let (text, ..) = UTF_8.decode(&bytes);
        match text.as_ref() {
            text if text.trim().is_empty() => Err("it is empty".into()),
            text if text.trim_start().starts_with('{') => Ok(Self::of(read_report(text)?, name)),
            text => Ok(Self::new(hlog::entries(text, name, unit)?, Vec::new())),
        }
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match reader.take(MAX_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 > MAX_BYTES => Err("it is over the limit of 256 MiB".into()),
        Ok(_) => Ok(bytes),
        Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            Err("it is cut short".into())
        }
        Err(cause) => Err(cause.to_string()),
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
