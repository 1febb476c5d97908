//! Splitting a table's lines into trimmed fields.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::MAX_LINE;
use super::lines::TraceLines;

/// What may stand between fields. A space stands for any run of them, and is the last resort.
pub(super) const DELIMITERS: [u8; 5] = *b",;\t| ";
/// Lines that quoted breaks may spread one row over.
const MAX_BREAKS: usize = 100;

pub(super) struct Splitter {
    pub(super) delimiter: u8,
    reader: Reader,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        Self { delimiter, reader: ReaderBuilder::new().delimiter(delimiter).build() }
    }

    /// The row that begins with `line`, which a quoted line break may spread over further lines.
    ///
    /// It is `None` if a quote is never closed, and then the further lines are still to be read.
    pub(super) fn row(
        &mut self,
        mut line: String,
        lines: &mut TraceLines<'_>,
    ) -> Result<Option<Vec<String>>, String> {
        if let Some(row) = self.split(&line) {
            return Ok(Some(row));
        }
        let mut further = Vec::new();
        while further.len() < MAX_BREAKS
            && line.len() <= MAX_LINE
            && let Some(more) = lines.next()?
        {
            line.extend([" ", &more]);
            if more.contains('"')
                && let Some(row) = self.split(&line)
            {
                return Ok(Some(row));
            }
            further.push((lines.number().unwrap_or_default(), more));
        }
        lines.put_back(further);
        Ok(None)
    }

    /// The fields of `line`, unless it ends inside quotes.
    pub(super) fn split(&mut self, line: &str) -> Option<Vec<String>> {
        if self.delimiter == b' ' {
            return Some(line.split_whitespace().map(tidy).collect());
        }
        self.reader.reset();
        let line = format!("{line}\n");
        let (mut input, mut buffer, mut fields) =
            (line.as_bytes(), vec![0; line.len()], Vec::new());
        loop {
            let (result, read, written) = self.reader.read_field(input, &mut buffer);
            let ReadFieldResult::Field { record_end } = result else { return None };
            input = &input[read..];
            fields.push(tidy(&String::from_utf8_lossy(&buffer[..written])));
            if record_end {
                return Some(fields);
            }
        }
    }

    /// The fields of a line in which a quote is like any other character.
    pub(super) fn split_unquoted(&self, line: &str) -> Vec<String> {
        line.split(char::from(self.delimiter)).map(tidy).collect()
    }
}

/// A quote that follows a space is not the parser's to remove, so it goes here.
fn tidy(field: &str) -> String {
    field.trim().trim_matches('"').to_owned()
}
