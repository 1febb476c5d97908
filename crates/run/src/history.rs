//! What a job log says of each task, in four bytes a task.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, Read};
use std::num::NonZero;

use encoding_rs::{Encoding, UTF_8};

use crate::record::{HEADER, one_line};

/// Tasks in a page. Logs are dense, but a stray number must not cost memory in proportion.
const PAGE: u64 = 64;
/// Far longer than any command that a task can carry.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Debug, Default)]
pub(crate) struct History {
    pages: BTreeMap<u64, Box<[Option<Entry>; PAGE as usize]>>,
    /// The highest task number, or 0.
    pub(crate) last: u64,
    pub(crate) torn: Option<Torn>,
}

/// A last line without a newline: cut short by a crash, or only saved by an editor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Torn {
    pub(crate) start: u64,
    pub(crate) entry: Option<(u64, Entry)>,
}

/// A hash of a task's command, and whether it failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry(NonZero<u32>);

impl History {
    /// Of several lines for one task, the last counts.
    pub(crate) fn read(mut reader: impl BufRead) -> io::Result<Self> {
        let mut history = Self::default();
        let mut line = Vec::new();
        let mut start = 0;
        for number in 1u64.. {
            line.clear();
            let length = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
            let whole = line.pop_if(|last| *last == b'\n').is_some();
            // The log is appended to and cut in place, so its bytes are never transcoded.
            let text = match Encoding::for_bom(&line) {
                Some((encoding, bom_len)) if encoding == UTF_8 => &line[bom_len..],
                _ => &line[..],
            };
            let is_header = HEADER.as_bytes().starts_with(text.trim_ascii());
            match parse(text) {
                _ if length == 0 => break,
                entry if !whole && length < LONGEST_LINE && (number > 1 || is_header) => {
                    history.torn = Some(Torn { start, entry });
                }
                Some((task, entry)) => history.insert(task, entry),
                None if is_header => {}
                None => {
                    return Err(io::Error::other(format!(
                        "line {number} is not a job log's nine columns, parted by tabs"
                    )));
                }
            }
            start += length;
        }
        Ok(history)
    }

    fn insert(&mut self, task: u64, entry: Entry) {
        let page = self.pages.entry(task / PAGE).or_insert_with(|| Box::new([None; PAGE as usize]));
        page[(task % PAGE) as usize] = Some(entry);
        self.last = self.last.max(task);
    }

    pub(crate) fn get(&self, task: u64) -> Option<Entry> {
        self.pages.get(&(task / PAGE))?[(task % PAGE) as usize]
    }
}

/// The task that a line is about, and what it says of it.
fn parse(line: &[u8]) -> Option<(u64, Entry)> {
    let fields: Vec<_> = line.splitn(9, |&byte| byte == b'\t').collect();
    let [task, _, _, _, _, _, exit, signal, command] = fields[..] else { return None };
    let number = |field: &[u8]| str::from_utf8(field).ok()?.trim().parse::<i64>().ok();
    let task = u64::try_from(number(task)?).ok().filter(|&task| task > 0)?;
    Some((task, Entry::new(command, (number(exit)?, number(signal)?) != (0, 0))))
}

impl Entry {
    fn new(logged_command: &[u8], failed: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(logged_command.trim_ascii_end());
        Self(
            NonZero::new(hasher.finish() as u32 & !1 | u32::from(failed))
                .unwrap_or(NonZero::<u32>::MIN.saturating_add(1)),
        )
    }

    pub(crate) fn failed(self) -> bool {
        self.0.get() & 1 == 1
    }

    pub(crate) fn is_of(self, command: &[u8]) -> bool {
        Self::new(&one_line(command), self.failed()).0 == self.0
    }
}
