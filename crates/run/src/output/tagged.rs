//! `--tag`: a prefix for each line of a task's output.

use std::io::{self, Write};

/// Writes `tag` before every line.
#[derive(Debug)]
pub(crate) struct Tagged<'a, W> {
    writer: W,
    tag: &'a [u8],
    mid_line: bool,
}

impl<'a, W: Write> Tagged<'a, W> {
    /// An empty tag changes nothing.
    pub(crate) fn new(writer: W, tag: &'a [u8]) -> Self {
        Self { writer, tag, mid_line: false }
    }
}

impl<W: Write> Write for Tagged<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tag.is_empty() {
            return self.writer.write(bytes);
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.mid_line, !line.ends_with(b"\n")) {
                self.writer.write_all(self.tag)?;
            }
            self.writer.write_all(line)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
