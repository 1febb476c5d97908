//! One source as rows: its values, filtered, cut into columns and trimmed.

use std::io::{self, Read};

use regex::bytes::Regex;

use super::lines::{DelimitedValues, LONGEST, TOO_LONG};
use super::{Opened, ReadProgress, Rows, ValueRow};
use crate::{Columns, Trim, ValueOrigin, ValueSettings};

type Values = Box<dyn Iterator<Item = Result<Vec<u8>, String>> + Send>;

pub(super) struct InputTable {
    /// What errors call it.
    pub(super) name: String,
    /// The names of its columns, if it has a header.
    pub(super) header: Option<ValueRow>,
    pub(super) rows: Rows,
    pub(super) progress: ReadProgress,
}

impl InputTable {
    /// Opens a source, and reads its header.
    pub(super) fn open(origin: &ValueOrigin, settings: &ValueSettings) -> Result<Self, String> {
        let (name, values, progress) = open_values(origin, settings)?;
        let values = filter(values, settings);
        let mut rows: Rows = match settings.columns.clone() {
            Columns::One => Box::new(values.map(|value| Ok(vec![value?]))),
            Columns::Separated(separator) => {
                Box::new(values.map(move |line| Ok(split(&line?, &separator))))
            }
            Columns::Csv(delimiter) => Box::new(Csv::new(name.clone(), values, delimiter)),
        };
        if matches!(origin, ValueOrigin::File(_)) && !matches!(settings.columns, Columns::One) {
            // Editors leave blank lines, and spreadsheets rows of empty cells.
            let has_header = settings.header;
            let is_blank = move |row: &ValueRow| {
                (row.len() == 1 || has_header)
                    && row.iter().all(|cell| cell.trim_ascii().is_empty())
            };
            rows = Box::new(rows.filter(move |row| !row.as_ref().is_ok_and(is_blank)));
        }
        let header = if settings.header { read_header(&name, &mut rows)? } else { None };
        if settings.trim != Trim::Neither {
            let trim = settings.trim;
            rows = Box::new(rows.map(move |row| Ok(trim.apply(&row?))));
        }
        Ok(Self { name, header, rows: Box::new(rows.fuse()), progress })
    }
}

fn open_values(
    origin: &ValueOrigin,
    settings: &ValueSettings,
) -> Result<(String, Values, ReadProgress), String> {
    let delimiter = settings.delimiter.as_deref();
    let (name, values, size): (String, Values, _) = match origin {
        ValueOrigin::File(path) => {
            let Opened { name, file, size } = Opened::new(path)?;
            let lines = DelimitedValues::new(name.clone(), file, settings);
            (name, Box::new(lines), size)
        }
        ValueOrigin::Values(values) => {
            let size = values.iter().map(|value| value.len() as u64 + 1).sum();
            let values: Vec<_> = match delimiter {
                Some(delimiter) => values.iter().flat_map(|value| cut(value, delimiter)).collect(),
                None => values.clone(),
            };
            ("the values after :::".into(), Box::new(values.into_iter().map(Ok)), Some(size))
        }
    };
    let progress = ReadProgress::of(size);
    let counter = progress.clone();
    let counted = values.inspect(move |value| counter.add(value.as_ref().map_or(0, Vec::len) + 1));
    Ok((name, Box::new(counted), progress))
}

/// The pieces of `text` between each `delimiter`.
fn cut(text: &[u8], delimiter: &[u8]) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for end in memchr::memmem::find_iter(text, delimiter).chain([text.len()]) {
        pieces.push(text[start..end].to_vec());
        start = end + delimiter.len();
    }
    pieces
}

fn filter(mut values: Values, settings: &ValueSettings) -> Values {
    if let Some(end) = settings.end.clone() {
        values = Box::new(values.take_while(move |value| value.as_ref() != Ok(&end)).fuse());
    }
    if settings.skip_blank {
        let is_blank = |value: &Vec<u8>| value.trim_ascii().is_empty();
        values = Box::new(values.filter(move |value| !value.as_ref().is_ok_and(is_blank)));
    }
    if settings.continue_lines {
        let mut lines = values.fuse();
        values = Box::new(std::iter::from_fn(move || continued_line(&mut lines).transpose()));
    }
    values
}

/// A line that ends in a blank goes on in the next one.
fn continued_line(
    lines: &mut impl Iterator<Item = Result<Vec<u8>, String>>,
) -> Result<Option<Vec<u8>>, String> {
    let Some(mut line) = lines.next().transpose()? else { return Ok(None) };
    while matches!(line.last(), Some(b' ' | b'\t')) {
        let Some(more) = lines.next().transpose()? else { break };
        line.extend(more);
        if line.len() > LONGEST {
            return Err(format!(
                "with -L, a line that ends in a blank goes on, and then {TOO_LONG}"
            ));
        }
    }
    Ok(Some(line))
}

fn split(line: &[u8], separator: &Regex) -> ValueRow {
    separator.split(line).map(<[u8]>::to_vec).collect()
}

fn read_header(name: &str, rows: &mut Rows) -> Result<Option<ValueRow>, String> {
    let Some(header) = rows.next().transpose()? else { return Ok(None) };
    let header = Trim::Both.apply(&header);
    if header.iter().any(|cell| cell.contains(&b'\r')) {
        return Err(format!("{name}: lines seem to end in a carriage return alone: give -d '\\r'"));
    }
    Ok(Some(header))
}

impl Trim {
    fn apply(self, row: &[Vec<u8>]) -> ValueRow {
        let trim = |value: &Vec<u8>| match self {
            Self::Neither => value.clone(),
            Self::Left => value.trim_ascii_start().to_vec(),
            Self::Right => value.trim_ascii_end().to_vec(),
            Self::Both => value.trim_ascii().to_vec(),
        };
        row.iter().map(trim).collect()
    }
}

/// The records of a table whose fields may be quoted.
struct Csv {
    name: String,
    reader: csv::Reader<Rejoined>,
    record: csv::ByteRecord,
}

/// Lines as a stream again, each with a newline. One read never goes past a line.
struct Rejoined {
    lines: Values,
    line: io::Cursor<Vec<u8>>,
    count: u64,
    /// The bytes since the last record.
    record_bytes: usize,
    end: Option<Result<(), String>>,
}

impl Csv {
    fn new(name: String, lines: Values, delimiter: u8) -> Self {
        let stream =
            Rejoined { lines, line: io::Cursor::default(), count: 0, record_bytes: 0, end: None };
        let reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(stream);
        Self { name, reader, record: csv::ByteRecord::new() }
    }
}

impl Iterator for Csv {
    type Item = Result<ValueRow, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reader.get_mut().record_bytes = 0;
        let line = self.reader.get_ref().count + 1;
        let read = self.reader.read_byte_record(&mut self.record);
        let refuse = |cause: &dyn std::fmt::Display| {
            Some(Err(format!("{}, line {line}: {cause}", self.name)))
        };
        match (read, &self.reader.get_ref().end) {
            (_, Some(Err(cause))) => Some(Err(cause.clone())),
            (Err(cause), _) => refuse(&cause),
            (Ok(false), _) => None,
            // Every line has its newline, so only a quote makes a record run to the end.
            (Ok(true), Some(Ok(()))) => refuse(&"a quote is never closed"),
            (Ok(true), None) => Some(Ok(self.record.iter().map(<[u8]>::to_vec).collect())),
        }
    }
}

impl Read for Rejoined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.end.is_none() && self.line.position() == self.line.get_ref().len() as u64 {
            match self.lines.next() {
                None => self.end = Some(Ok(())),
                Some(Err(cause)) => self.end = Some(Err(cause)),
                Some(Ok(mut line)) => {
                    self.count += 1;
                    self.record_bytes += line.len() + usize::from(self.record_bytes > 0);
                    line.push(b'\n');
                    self.line = io::Cursor::new(line);
                }
            }
        }
        if self.record_bytes > LONGEST {
            return Err(io::Error::other(format!("{TOO_LONG}, or a quote is never closed")));
        }
        self.line.read(buffer)
    }
}
