//! What a job log says of each task, in eight bytes a task.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead};
use std::num::NonZero;
use std::time::SystemTime;

use super::reader::{self, LoggedEnding};

/// Tasks in a page. Logs are dense, but a stray number must not cost memory in proportion.
const PAGE: u64 = 64;

#[derive(Debug, Default)]
pub(super) struct History {
    pages: BTreeMap<u64, Box<[Option<HistoryEntry>; PAGE as usize]>>,
    /// Tasks whose numbers a later run has given to other commands.
    displaced: Vec<(u64, HistoryEntry)>,
    /// The highest task number, or 0.
    pub(super) last: u64,
    /// When the first task started.
    pub(super) since: Option<SystemTime>,
    pub(super) torn: Option<Torn>,
}

/// A last line without a newline: cut short by a crash, or only saved by an editor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Torn {
    pub(super) start: u64,
    pub(super) entry: Option<(u64, HistoryEntry)>,
}

/// A hash of a task's command and of its input's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TaskKey(u64);

/// A [`TaskKey`], and in its two low bits how the task ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct HistoryEntry(NonZero<u64>);

/// The tasks that are no longer under their own numbers, by their commands.
#[derive(Debug, Default)]
pub(super) struct Strays(HashMap<(TaskKey, LoggedEnding), Vec<u64>>);

impl History {
    /// Of several lines for one task, the last counts. With `is_piped`, the length of a task's
    /// input is part of what it is known by.
    pub(super) fn read(log: impl BufRead, is_piped: bool) -> io::Result<Self> {
        let mut history = Self::default();
        reader::read(log, |line, torn_at| {
            let entry = line.map(|line| {
                history.since = history.since.into_iter().chain(line.started).min();
                let key = TaskKey::new(line.command, if is_piped { line.sent } else { 0 });
                (line.task, HistoryEntry::new(key, line.ending))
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

    pub(super) fn insert(&mut self, task: u64, entry: HistoryEntry) {
        let page = self.pages.entry(task / PAGE).or_insert_with(|| Box::new([None; PAGE as usize]));
        let before = page[(task % PAGE) as usize].replace(entry);
        self.displaced.extend(before.filter(|it| it.key() != entry.key()).map(|it| (task, it)));
        self.last = self.last.max(task);
    }

    /// Takes out the entry of `task`, if it `is_wanted`.
    pub(super) fn take_if(
        &mut self,
        task: u64,
        is_wanted: impl FnOnce(HistoryEntry) -> bool,
    ) -> Option<HistoryEntry> {
        let page = self.pages.get_mut(&(task / PAGE))?;
        page[(task % PAGE) as usize].take_if(|entry| is_wanted(*entry))
    }

    /// The lowest number whose entry has not been taken out.
    pub(super) fn first_left(&self) -> Option<u64> {
        self.left().next().map(|(task, _)| task)
    }

    pub(super) fn into_strays(self) -> Strays {
        let mut strays = Strays::default();
        for (task, entry) in self.displaced.iter().copied().chain(self.left()) {
            if entry.ending() != LoggedEnding::Unstarted {
                strays.0.entry((entry.key(), entry.ending())).or_default().push(task);
            }
        }
        strays
    }

    fn left(&self) -> impl Iterator<Item = (u64, HistoryEntry)> {
        self.pages.iter().flat_map(|(number, page)| {
            (number * PAGE..).zip(page.iter()).filter_map(|(task, entry)| Some((task, (*entry)?)))
        })
    }
}

impl Strays {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out one task that ended so, and returns its number.
    pub(super) fn take(&mut self, key: TaskKey, ending: LoggedEnding) -> Option<u64> {
        let tasks = self.0.get_mut(&(key, ending))?;
        let task = tasks.pop();
        if tasks.is_empty() {
            self.0.remove(&(key, ending));
        }
        task
    }
}

impl TaskKey {
    /// The command is as the log has it.
    pub(super) fn new(command: &[u8], sent: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(command.trim_ascii_end());
        hasher.write_u64(sent);
        Self(hasher.finish() & !3)
    }
}

impl HistoryEntry {
    fn new(key: TaskKey, ending: LoggedEnding) -> Self {
        Self(NonZero::new(key.0 | ending as u64).expect("no ending is 0"))
    }

    pub(super) fn key(self) -> TaskKey {
        TaskKey(self.0.get() & !3)
    }

    pub(super) fn ending(self) -> LoggedEnding {
        [LoggedEnding::Succeeded, LoggedEnding::Failed, LoggedEnding::Unstarted]
            [(self.0.get() & 3) as usize - 1]
    }
}
