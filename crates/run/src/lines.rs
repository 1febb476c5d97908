//! Reading values from a stream, a line or a NUL-ended record at a time.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytes;

/// The longest value, which is what a task can carry.
const LONGEST: usize = 1 << 20;

/// Lines are taken as editors save them: with CRLF, a byte-order mark, or in UTF-16. Records that
/// end in NUL are exact.
pub(crate) struct Lines {
    name: String,
    reader: Box<dyn BufRead + Send>,
    end: u8,
    count: u64,
}

impl Lines {
    pub(crate) fn new(name: String, reader: impl Read + Send + 'static, null: bool) -> Self {
        let reader = Box::new(BufReader::with_capacity(64 << 10, reader));
        Self { name, reader, end: if null { 0 } else { b'\n' }, count: 0 }
    }

    fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let text = self.end == b'\n';
        if text && self.count == 1 {
            self.decode()?;
        }
        let mut line = Vec::new();
        if self.reader.by_ref().take(LONGEST as u64 + 2).read_until(self.end, &mut line)? == 0 {
            return Ok(None);
        }
        if line.pop_if(|last| *last == self.end).is_some() && text {
            line.pop_if(|last| *last == b'\r');
        }
        if text && line.contains(&0) {
            return Err(io::Error::other("it has a NUL byte; if those end the values, give -0"));
        } else if line.len() > LONGEST {
            return Err(io::Error::other("it is over the limit of 1 MiB"));
        }
        Ok(Some(line))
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

impl Iterator for Lines {
    type Item = Result<Vec<u8>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.count += 1;
        self.read()
            .map_err(|cause| format!("{}, line {}: {cause}", self.name, self.count))
            .transpose()
    }
}
