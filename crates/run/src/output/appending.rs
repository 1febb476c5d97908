//! Readying an earlier run's JSON or table, so that a resumed run can add to it.
//!
//! A kill or a full disk can leave half a record at its end. That task is not in the job log, and so
//! runs again.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde::de::IgnoredAny;

/// Has a file of JSON records end in a whole line.
pub(super) fn mend_json(file: &File) -> io::Result<()> {
    if ends_line(file)? {
        return Ok(());
    }
    let mut records =
        serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter::<IgnoredAny>();
    if records.find_map(Result::err).is_some_and(|cause| cause.is_eof()) {
        file.set_len(records.byte_offset() as u64)?;
    }
    end_line(file)
}

/// Has a table end in a whole row, and returns how many columns its header has.
pub(super) fn mend_table(mut file: &File, delimiter: u8) -> io::Result<usize> {
    let mut rows = csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(file);
    let columns = rows.byte_headers()?.len();
    let (mut row, mut last) = (csv::ByteRecord::new(), None);
    while rows.read_byte_record(&mut row)? {
        last = row.position().map(|place| (place.byte(), row.len()));
    }
    if let Some((start, fields)) = last {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        let is_in_quotes = bytes.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        if is_in_quotes || (fields < columns && !ends_line(file)?) {
            file.set_len(start)?;
        }
    }
    end_line(file).map(|()| columns)
}

fn end_line(mut file: &File) -> io::Result<()> {
    if ends_line(file)? { Ok(()) } else { file.write_all(b"\n") }
}

/// An empty file counts too.
fn ends_line(file: &File) -> io::Result<bool> {
    let Some(place) = file.metadata()?.len().checked_sub(1) else { return Ok(true) };
    let mut last = [0];
    file.read_exact_at(&mut last, place).map(|()| last == *b"\n")
}
