//! A file's lines as text, however it was compressed, encoded or ended.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs::mem::decode_latin1;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{Error, MAX_LINE};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Bytes of text in one trace. It stops a small archive that unpacks without end.
const MAX_TEXT: u64 = 4 << 30;

pub(super) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    number: Option<u64>,
    after_carriage_return: bool,
    bytes: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(mut input: impl Read + 'a) -> Result<Self, Error> {
        let mut start = Vec::new();
        (input.by_ref().take(2).read_to_end(&mut start))
            .map_err(|error| Error { line: None, cause: error.to_string() })?;
        let gzipped = start == GZIP_MAGIC;
        let input = Cursor::new(start).chain(input);
        let plain: Box<dyn Read> =
            if gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        Ok(Self {
            input: BufReader::new(Box::new(text)),
            number: Some(0),
            after_carriage_return: false,
            bytes: 0,
        })
    }

    /// The number of the line that was read last, or `None` once the input has ended.
    pub(super) fn number(&self) -> Option<u64> {
        self.number
    }

    /// Notes that the fault about to be reported is not on the line that was read last.
    pub(super) fn disregard_position(&mut self) {
        self.number = None;
    }

    /// The next line that is not blank.
    pub(super) fn next(&mut self) -> Result<Option<String>, String> {
        while let Some(line) = self.next_raw()? {
            // Western code pages agree with Latin-1 on `µ` and the no-break space.
            let line = String::from_utf8(line)
                .unwrap_or_else(|error| decode_latin1(error.as_bytes()).into_owned());
            if line.contains('\0') {
                return Err("this is not a text file".into());
            }
            // Old Windows tools end a file with Ctrl-Z.
            if line.contains(|c: char| !c.is_whitespace() && c != '\x1a') {
                return Ok(Some(line));
            }
        }
        self.number = None;
        Ok(None)
    }

    fn next_raw(&mut self) -> Result<Option<Vec<u8>>, String> {
        self.number = self.number.map(|number| number + 1);
        let mut line = Vec::new();
        loop {
            let bytes =
                self.input.fill_buf().map_err(|error| format!("cannot read on: {error}"))?;
            if std::mem::take(&mut self.after_carriage_return) && bytes.first() == Some(&b'\n') {
                self.input.consume(1);
                continue;
            }
            if bytes.is_empty() {
                return Ok((!line.is_empty()).then_some(line));
            }
            let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            self.after_carriage_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.input.consume(used);
            self.bytes += used as u64;
            if line.len() > MAX_LINE {
                return Err(format!("the line is over the limit of {} MiB", MAX_LINE >> 20));
            }
            if self.bytes > MAX_TEXT {
                return Err(format!(
                    "the file is over the limit of {} GiB of text",
                    MAX_TEXT >> 30
                ));
            }
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}
