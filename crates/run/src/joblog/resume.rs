//! Matching the input with a job log, to leave out the tasks that are done.
//!
//! A task is known by its command. Equal commands are told apart by their numbers, so the input is
//! gone through twice: first each item takes the entry of its own number, if that has its command.
//! Then the other items take what is left, which is how a task is found after its number has changed.
//!
//! For example, the log has `1 a` and `2 b`, and the input is now `a x b`. Item 1 takes its own entry.
//! Item 3 takes that of task 2. Only `x` runs.

use std::collections::HashMap;

use spadger_core::excerpt;
use spadger_wire::limits;

use super::LogNote;
use super::history::{History, Strays, TaskKey};
use super::reader::LoggedEnding;
use super::record::one_line;
use crate::earlier::EarlierTasks;
use crate::input::ItemStream;
use crate::input::spool::ItemSpool;
use crate::task_builder::TaskBuilder;
use crate::{Item, Resume};

/// The slots that are tried in any case, since GNU parallel may have written some of the log.
const UNNOTED_SLOTS: u32 = 256;

pub(super) struct Matcher<'a> {
    builder: &'a TaskBuilder,
    earlier: &'a EarlierTasks,
    resume: Resume,
    /// The hash of each logged task's block.
    blocks: HashMap<u64, u64>,
    /// The highest value that `{%}` has had.
    slots: u32,
    /// Where the last line starts, if it is not whole.
    pub(super) torn_at: Option<u64>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(
        builder: &'a TaskBuilder,
        earlier: &'a EarlierTasks,
        resume: Resume,
        notes: Vec<LogNote>,
    ) -> Self {
        let (mut blocks, mut slots) = (HashMap::new(), None);
        for note in notes {
            match note {
                LogNote::Block { task, hash } => drop(blocks.insert(task, hash)),
                LogNote::Slot(slot) => slots = slots.max(Some(slot)),
                LogNote::Flags(_) | LogNote::Superseded { .. } => {}
            }
        }
        let slots = slots.map_or(limits::SLOTS, |noted| noted.max(UNNOTED_SLOTS));
        let slots = if builder.command_has_slot() { slots } else { 1 };
        Self { builder, earlier, resume, blocks, slots, torn_at: None }
    }

    /// The items that are still to run.
    pub(super) fn leave_out_done(
        &mut self,
        mut history: History,
        mut items: ItemStream,
    ) -> Result<ItemStream, String> {
        self.torn_at = history.torn.map(|torn| torn.start);
        let unterminated = history.torn.and_then(|torn| torn.entry);
        let last = history.last.max(unterminated.map_or(0, |(task, _)| task));
        // No task has a slot above its own number.
        self.slots = self.slots.min(last.try_into().unwrap_or(u32::MAX));
        self.earlier.began_at(history.since);

        let mut undecided = ItemSpool::new();
        for item in items.by_ref().take(last as usize) {
            let mut item = item?;
            // A last line without a newline counts only if its whole command is there.
            if let Some((task, entry)) = unterminated
                && task == item.number
                && self.has_key(&mut item, |key| key == entry.key())
            {
                history.insert(task, entry);
                self.torn_at = None;
            }
            let own = history.take_if(item.number, |entry| {
                self.has_block(&item) && self.has_key(&mut item, |key| key == entry.key())
            });
            match own.map(|entry| entry.ending()) {
                Some(LoggedEnding::Succeeded) => self.earlier.add_success(&item),
                ending => {
                    item.failed_as = (ending == Some(LoggedEnding::Failed)).then_some(item.number);
                    undecided.push(&item)?;
                }
            }
        }
        if let Some(task) = history.first_left().filter(|_| self.builder.is_cut_by_size) {
            return Err(self.explain_change(task, undecided.into_items()?));
        }

        let (mut strays, mut to_run) = (history.into_strays(), ItemSpool::new());
        let mut undecided = undecided.into_items()?;
        while let Some(item) =
            undecided.next().or_else(|| (!strays.is_empty()).then(|| items.next())?)
        {
            if let Some(item) = self.decide(item?, &mut strays) {
                to_run.push(&item)?;
            }
        }
        Ok(Box::new(to_run.into_items()?.chain(items)))
    }

    /// Gives the item back if it is to run.
    fn decide(&self, mut item: Item, strays: &mut Strays) -> Option<Item> {
        let mut take = |item: &mut Item, ending| {
            let mut task = None;
            if !strays.is_empty() && !self.builder.is_piped {
                self.has_key(item, |key| {
                    task = strays.take(key, ending);
                    task.is_some()
                });
            }
            task
        };
        if take(&mut item, LoggedEnding::Succeeded).is_some() {
            self.earlier.add_success(&item);
            return None;
        }
        let failed_as = item.failed_as.or_else(|| take(&mut item, LoggedEnding::Failed));
        if failed_as.is_some() && self.resume == Resume::Logged {
            self.earlier.add_failure();
            return None;
        }
        item.failed_as = failed_as.filter(|&task| task != item.number);
        Some(item)
    }

    /// Whether `is_wanted` takes any key that the log may have for the item, in whichever slot it ran.
    fn has_key(&self, item: &mut Item, mut is_wanted: impl FnMut(TaskKey) -> bool) -> bool {
        // GNU parallel logs no length for a part of a file.
        let lengths = [item.block_len, 0];
        let lengths = &lengths[..1 + usize::from(item.block_len > 0)];
        let found = (1..=self.slots).any(|slot| {
            item.slot = slot;
            self.builder.template().is_logged(item, |command| {
                lengths.iter().any(|&sent| is_wanted(TaskKey::new(&one_line(command), sent)))
            })
        });
        item.slot = 1;
        found
    }

    fn has_block(&self, item: &Item) -> bool {
        self.blocks.get(&item.number).is_none_or(|&hash| Some(hash) == item.block_hash)
    }

    fn explain_change(&self, task: u64, items: ItemStream) -> String {
        let change = match items.flatten().find(|item| item.number == task) {
            None => format!("it ends before task {task}"),
            Some(item) if item.block_len > 0 => {
                format!("task {task} now has another block or command")
            }
            Some(item) => {
                let command = self.builder.display(&item);
                format!("task {task} is now `{}`", excerpt(&String::from_utf8_lossy(&command), 200))
            }
        };
        format!(
            "the input has changed, or the number of slots that it is cut for: {change}, so some of \
             it would be done twice"
        )
    }
}
