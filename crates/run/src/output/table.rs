//! `--results` as one file with a row for each task, in GNU parallel's columns.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use spadger_os::overwrite::FileKind;

use crate::ended::Ended;
use crate::joblog::{HEADER, LogRecord};

pub(super) const KIND: FileKind = FileKind {
    name: "a table of results",
    starts: |text| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        matches!(words.take(3).collect::<Vec<_>>()[..], ["Seq", "Host", _] | ["Seq", _, "Host"])
    },
};

/// The last columns.
const OUTPUTS: [&[u8]; 2] = [b"Stdout", b"Stderr"];

/// The kind of file, which its name's ending gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResultsFormat {
    /// With this delimiter.
    Csv(u8),
    Json,
}

pub(super) struct ResultsTable {
    file: BufWriter<File>,
    format: ResultsFormat,
    /// Those of the input's columns.
    names: Vec<Vec<u8>>,
    needs_header: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct JsonRow<'a> {
    seq: u64,
    host: &'a str,
    starttime: f64,
    job_runtime: f64,
    send: u64,
    receive: u64,
    exitval: i32,
    signal: i32,
    command: String,
    v: Vec<String>,
    stdout: String,
    stderr: String,
}

impl ResultsFormat {
    /// The format that `name` asks for, if any, and the name without its ending.
    pub(super) fn of(name: &[u8]) -> Option<(Self, &[u8])> {
        let formats =
            [(".csv", Self::Csv(b',')), (".tsv", Self::Csv(b'\t')), (".json", Self::Json)];
        formats
            .into_iter()
            .find_map(|(ending, format)| Some((format, name.strip_suffix(ending.as_bytes())?)))
    }
}

impl ResultsTable {
    /// Adds to what `file` has, under a header of so many `columns` if that is known.
    pub(super) fn new(
        file: BufWriter<File>,
        format: ResultsFormat,
        mut names: Vec<Vec<u8>>,
        columns: usize,
    ) -> Self {
        let of_values = columns.saturating_sub(HEADER.split('\t').count() + OUTPUTS.len());
        names.resize(names.len().max(of_values), Vec::new());
        let has_rows = file.get_ref().metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        Self { file, format, names, needs_header: !has_rows }
    }

    pub(super) fn write(&mut self, ended: &Ended<'_>) -> io::Result<()> {
        let record = LogRecord::of(ended);
        let values = &ended.item.values;
        let mut stdout = Vec::new();
        ended.write_stdout(&mut stdout)?;
        let stderr = ended.outcome.stderr().to_bytes()?;

        let ResultsFormat::Csv(delimiter) = self.format else {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let row = JsonRow {
                seq: record.number,
                host: record.host,
                starttime: record.started.as_millis() as f64 / 1e3,
                job_runtime: record.ran.as_millis() as f64 / 1e3,
                send: record.sent,
                receive: record.received,
                exitval: record.exit,
                signal: record.signal,
                command: text(&record.command),
                v: values.iter().map(|value| text(value)).collect(),
                stdout: text(&stdout),
                stderr: text(&stderr),
            };
            serde_json::to_writer(&mut self.file, &row)?;
            return self.file.write_all(b"\n");
        };

        let mut rows =
            csv::WriterBuilder::new().delimiter(delimiter).flexible(true).from_writer(Vec::new());
        if std::mem::take(&mut self.needs_header) {
            let numbers = self.names.len() + 1..=values.len();
            self.names.extend(numbers.map(|number| format!("V{number}").into_bytes()));
            let names = self.names.iter().map(Vec::as_slice);
            let columns = HEADER.split('\t').map(str::as_bytes).chain(names);
            rows.write_record(columns.chain(OUTPUTS))?;
        }
        // A short row must not move the outputs into other columns.
        let padding = std::iter::repeat_n(&b""[..], self.names.len().saturating_sub(values.len()));
        let figures = record.figures();
        let fields =
            figures.iter().map(|figure| figure.trim().as_bytes()).chain([&record.command[..]]);
        let fields = fields.chain(values.iter().map(Vec::as_slice)).chain(padding);
        rows.write_record(fields.chain([&stdout[..], &stderr[..]]))?;
        self.file.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
