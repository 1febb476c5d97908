//! Reading values from a stream, up to a newline or another delimiter at a time.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytes;

use crate::{Columns, ValueSettings};

/// The longest value for a handler, which this process holds in memory.
const LONGEST_CALL: usize = 256 << 20;
/// The longest value otherwise, which is what a command can carry.
pub(super) const LONGEST: usize = 1 << 20;
pub(super) const TOO_LONG: &str = "it is over the limit of 1 MiB";

/// Values, one for each delimiter.
///
/// Text is taken as editors save it: with CRLF or CR, a byte-order mark, or in UTF-16. With NUL in the
/// delimiter, values are exact.
pub(super) struct DelimitedValues {
    name: String,
    reader: Box<dyn BufRead + Send>,
    delimiter: Vec<u8>,
    is_text: bool,
    /// Until the first line has been read, whether that may show that lines end in CR alone.
    may_end_in_cr: bool,
    is_table: bool,
    longest: usize,
    count: u64,
    /// Kept, so that each value is allocated once and at its own size.
    line: Vec<u8>,
}

impl DelimitedValues {
    pub(super) fn new(
        name: String,
        reader: impl Read + Send + 'static,
        settings: &ValueSettings,
    ) -> Self {
        let delimiter = settings.delimiter.as_deref().unwrap_or(b"\n");
        Self {
            longest: if settings.allows_long { LONGEST_CALL } else { LONGEST },
            name,
            reader: Box::new(BufReader::with_capacity(64 << 10, reader)),
            delimiter: delimiter.to_vec(),
            is_text: !delimiter.contains(&0),
            may_end_in_cr: settings.delimiter.is_none(),
            is_table: settings.header || !matches!(settings.columns, Columns::One),
            count: 0,
            line: Vec::new(),
        }
    }

    fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (line, delimiter) = (&mut self.line, &self.delimiter[..]);
        line.clear();
        // Beyond the longest value, there is room for a carriage return.
        let mut reader = self.reader.by_ref().take((self.longest + 1 + delimiter.len()) as u64);
        let last = delimiter[delimiter.len() - 1];
        while reader.read_until(last, line)? > 0 && !line.ends_with(delimiter) {}
        // A value may have a CR in it. A row may not, but its cells may have newlines.
        if std::mem::take(&mut self.may_end_in_cr)
            && line.trim_ascii_end().contains(&b'\r')
            && (self.is_table || !line.ends_with(b"\n"))
        {
            let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
            let input = io::Cursor::new(std::mem::take(line)).chain(rest);
            self.reader = Box::new(BufReader::new(CrAsNewline { input, follows_cr: false }));
            return self.read();
        }
        let value = match line.strip_suffix(delimiter) {
            None if line.is_empty() => return Ok(None),
            None if delimiter == b"\n" => line.strip_suffix(b"\r").unwrap_or(line),
            None => line,
            Some([value @ .., b'\r']) if delimiter == b"\n" => value,
            Some(value) => value,
        };
        if self.is_text && value.contains(&0) {
            return Err(io::Error::other("it has a NUL byte; if those end the values, give -0"));
        } else if value.len() > self.longest {
            return Err(io::Error::other(format!(
                "it is over the limit of {} MiB",
                self.longest >> 20
            )));
        } else if value.len() > LONGEST {
            // It is not worth copying, nor its room worth keeping.
            line.truncate(value.len());
            return Ok(Some(std::mem::take(line)));
        }
        Ok(Some(value.to_vec()))
    }

    /// Follows a byte-order mark. Input without one stays as it is, since it need not be text.
    fn decode(&mut self) -> io::Result<()> {
        let start = self.reader.fill_buf()?;
        match Encoding::for_bom(start) {
            Some((encoding, bom_len)) if encoding == UTF_8 => self.reader.consume(bom_len),
            // Without the NULs of UTF-16, its mark could be the start of a file's name.
            Some(_) if start.contains(&0) => {
                let raw = std::mem::replace(&mut self.reader, Box::new(io::empty()));
                self.reader = Box::new(BufReader::new(DecodeReaderBytes::new(raw)));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Iterator for DelimitedValues {
    type Item = Result<Vec<u8>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.count += 1;
        let decoded = if self.is_text && self.count == 1 { self.decode() } else { Ok(()) };
        decoded
            .and_then(|()| self.read())
            .map_err(|cause| format!("{}, line {}: {cause}", self.name, self.count))
            .transpose()
    }
}

/// Text in which CR and CRLF have each become a newline.
struct CrAsNewline<R> {
    input: R,
    follows_cr: bool,
}

impl<R: Read> Read for CrAsNewline<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.input.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.follows_cr, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
