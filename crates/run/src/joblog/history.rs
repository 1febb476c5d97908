//! What a job log says of each task, in four bytes a task.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead};
use std::num::NonZero;

use super::reader;
use super::record::one_line;

/// Tasks in a page. Logs are dense, but a stray number must not cost memory in proportion.
const PAGE: u64 = 64;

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

/// A hash of a task's command and of its input's length, and whether it failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry(NonZero<u32>);

impl History {
    /// Of several lines for one task, the last counts. With `is_piped`, the length of a task's
    /// input is part of what it is known by.
    pub(crate) fn read(log: impl BufRead, is_piped: bool) -> io::Result<Self> {
        let mut history = Self::default();
        reader::read(log, |line, torn_at| {
            let entry = line.map(|line| {
                let sent = if is_piped { line.sent } else { 0 };
                (line.task, Entry::new(line.command, sent, line.failed))
            });
            if let Some(start) = torn_at {
                history.torn = Some(Torn { start, entry });
            } else if let Some((task, entry)) = entry {
                history.insert(task, entry);
            }
            Ok(())
        })?;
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

impl Entry {
    fn new(logged_command: &[u8], sent: u64, failed: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(logged_command.trim_ascii_end());
        hasher.write_u64(sent);
        Self(
            NonZero::new(hasher.finish() as u32 & !1 | u32::from(failed))
                .unwrap_or(NonZero::<u32>::MIN.saturating_add(1)),
        )
    }

    pub(crate) fn failed(self) -> bool {
        self.0.get() & 1 == 1
    }

    pub(crate) fn is_of(self, command: &[u8], sent: u64) -> bool {
        Self::new(&one_line(command), sent, self.failed()).0 == self.0
    }
}
