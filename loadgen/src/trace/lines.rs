//! A file's lines as text, however it was compressed, encoded or ended.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::mem::decode_latin1;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::MAX_LINE;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Bytes of text in one trace. It stops a small archive that unpacks without end.
const MAX_TEXT: u64 = 4 << 30;

/// A file's bytes, unpacked and in UTF-8 if they were in UTF-16. Reading past the limit fails.
pub(super) struct TraceText<'a> {
    input: Box<dyn Read + 'a>,
    bytes: u64,
}

impl<'a> TraceText<'a> {
    pub(super) fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(2).read_to_end(&mut start)?;
        let gzipped = start == GZIP_MAGIC;
        let input = Cursor::new(start).chain(input);
        let plain: Box<dyn Read> =
            if gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        Ok(Self { input: Box::new(text), bytes: 0 })
    }
}

impl Read for TraceText<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.bytes += length as u64;
        if self.bytes > MAX_TEXT {
            let limit = MAX_TEXT >> 30;
            return Err(io::Error::other(format!(
                "the file is over the limit of {limit} GiB of text"
            )));
        }
        Ok(length)
    }
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> String {
    format!("cannot read on: {error}")
}

pub(super) struct TraceLines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    /// How many lines have been taken from `input`.
    taken: u64,
    number: Option<u64>,
    /// Lines to be read again, with their numbers.
    put_back: VecDeque<(u64, String)>,
    after_carriage_return: bool,
    /// Whether NUL may stand in a line. Otherwise it shows that the file is not text.
    pub(super) allows_nul: bool,
}

impl<'a> TraceLines<'a> {
    pub(super) fn new(text: impl Read + 'a) -> Self {
        Self {
            input: BufReader::new(Box::new(text)),
            taken: 0,
            number: None,
            put_back: VecDeque::new(),
            after_carriage_return: false,
            allows_nul: false,
        }
    }

    /// Makes these lines, with their numbers, the next to be read.
    pub(super) fn put_back(&mut self, lines: Vec<(u64, String)>) {
        lines.into_iter().rev().for_each(|line| self.put_back.push_front(line));
    }

    /// The number of the line that was read last, or `None` once the input has ended.
    pub(super) fn number(&self) -> Option<u64> {
        self.number
    }

    /// Notes which line, if any, has the fault that is about to be reported.
    pub(super) fn blame(&mut self, line: Option<u64>) {
        self.number = line;
    }

    /// The next line that is not blank.
    pub(super) fn next(&mut self) -> Result<Option<String>, String> {
        if let Some((number, line)) = self.put_back.pop_front() {
            self.number = Some(number);
            return self.check(&line).map(|()| Some(line));
        }
        while let Some(line) = self.next_raw()? {
            // Western code pages agree with Latin-1 on `µ` and the no-break space.
            let line = String::from_utf8(line)
                .unwrap_or_else(|error| decode_latin1(error.as_bytes()).into_owned());
            self.check(&line)?;
            // Old Windows tools end a file with Ctrl-Z.
            if line.contains(|c: char| !c.is_whitespace() && c != '\x1a') {
                return Ok(Some(line));
            }
        }
        self.number = None;
        Ok(None)
    }

    fn check(&self, line: &str) -> Result<(), String> {
        if !self.allows_nul && line.contains('\0') {
            return Err("this is not a text file".into());
        }
        Ok(())
    }

    fn next_raw(&mut self) -> Result<Option<Vec<u8>>, String> {
        self.taken += 1;
        self.number = Some(self.taken);
        let mut line = Vec::new();
        loop {
            let bytes = self.input.fill_buf().map_err(unreadable)?;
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
            if line.len() > MAX_LINE {
                return Err(format!("the line is over the limit of {} MiB", MAX_LINE >> 20));
            }
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}
