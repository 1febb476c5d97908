//! The JSON report.

use serde::{Deserialize, Serialize};

use crate::comparison::comparison;
use crate::summary::summary;
use crate::{Hardware, Record};

pub(crate) const SCHEMA: u32 = 1;

/// What one command measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    schema: u32,
    #[serde(default)]
    pub(crate) version: String,
    #[serde(default)]
    pub(crate) command: String,
    #[serde(default)]
    pub(crate) command_line: String,
    pub(crate) hardware: Option<Hardware>,
    /// One for each combination and repeat.
    pub runs: Vec<Record>,
}

impl Report {
    /// Whether a file that starts with `text` is a report in JSON.
    pub fn starts_json(text: &str) -> bool {
        text.starts_with('{')
            && text.contains(r#""schema":"#)
            && text.contains(r#""command_line":"#)
    }

    /// The report of `command`. A simulation has no `hardware`, so that its bytes never vary.
    pub fn new(
        command: &str,
        command_line: String,
        hardware: Option<Hardware>,
        runs: Vec<Record>,
    ) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        Self { schema: SCHEMA, version, command: command.into(), command_line, hardware, runs }
    }

    /// What the terminal shows of it.
    pub fn text(&self) -> String {
        match &self.runs[..] {
            [run] => summary(run),
            runs => comparison(runs),
        }
    }

    /// It as JSON.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is text") + "\n"
    }
}
