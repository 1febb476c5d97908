//! Putting several rows into one command, up to a count or a size.

use std::collections::VecDeque;

use spadger_wire::limits;

use super::{Rows, ValueRow};
use crate::Item;
use crate::template::{CommandSize, SizeMeter};

/// The longest line without `-s`, as in xargs. Longer would save few processes, and leave fewer
/// commands to share between slots.
const DEFAULT_MAX_CHARS: usize = 128 << 10;
/// Bounds a command whose line does not grow, since it has only the likes of `{1}` or `{#}`.
const MAX_BYTES: usize = 64 << 20;

/// What ends a batch.
pub(super) struct BatchLimits {
    /// The most rows. With 0, each row gives a command that has no values.
    pub(super) max_rows: usize,
    /// What `-s` says: a line is shorter than this.
    pub(super) max_chars: Option<usize>,
    pub(super) system_bytes: usize,
    /// How many commands the last batch is cut into, so that no slot is left idle.
    pub(super) spread: usize,
}

pub(super) struct Batches {
    rows: Rows,
    /// What has been read, and is for a later batch.
    put_back: VecDeque<Result<ValueRow, String>>,
    meter: SizeMeter,
    limits: BatchLimits,
    count: u64,
}

/// An item that is being filled.
struct ValueBatch {
    item: Item,
    /// Where each row ends among its values.
    row_ends: Vec<usize>,
}

impl Batches {
    pub(super) fn new(rows: Rows, meter: SizeMeter, limits: BatchLimits) -> Self {
        Self { rows, put_back: VecDeque::new(), meter, limits, count: 0 }
    }

    fn next_row(&mut self) -> Option<Result<ValueRow, String>> {
        self.put_back.pop_front().or_else(|| self.rows.next())
    }

    fn is_at_end(&mut self) -> bool {
        let Some(row) = self.next_row() else { return true };
        self.put_back.push_front(row);
        false
    }

    fn max_size(&self) -> CommandSize {
        let max_chars = self.limits.max_chars.unwrap_or(DEFAULT_MAX_CHARS);
        CommandSize { shown: max_chars.saturating_sub(1), system: self.limits.system_bytes }
    }

    fn batch(&mut self, first_row: ValueRow) -> Result<Item, String> {
        self.count += 1;
        if self.limits.max_rows == 0 {
            return Ok(Item::new(self.count, Vec::new()));
        }
        let row_ends = vec![first_row.len()];
        // Its slot is not known yet, so there must be room for any.
        let item = Item { slot: limits::SLOTS, ..Item::new(self.count, first_row) };
        let mut batch = ValueBatch { item, row_ends };

        // A row that is too large for the system goes by itself, and its task fails with the cause.
        let size = self.meter.measure(&batch.item);
        if let Some(max_chars) = self.limits.max_chars.filter(|&max_chars| size.shown >= max_chars)
        {
            return Err(format!(
                "task {}: its command needs {} characters with one value, and -s allows {max_chars}",
                self.count,
                size.shown + 1
            ));
        }
        self.fill(&mut batch, size);
        if self.meter.may_underestimate() {
            self.shrink_to_fit(&mut batch);
        }
        if self.limits.spread > 1 && self.is_at_end() {
            self.limits.max_rows = batch.row_ends.len().div_ceil(self.limits.spread);
            self.limits.spread = 1;
            self.keep_rows(&mut batch, self.limits.max_rows);
        }
        Ok(Item { slot: 1, ..batch.item })
    }

    fn fill(&mut self, batch: &mut ValueBatch, mut size: CommandSize) {
        let max_size = self.max_size();
        let mut bytes = 0;
        while batch.row_ends.len() < self.limits.max_rows && bytes < MAX_BYTES {
            let row = match self.next_row() {
                None => return,
                Some(Ok(row)) => row,
                Some(error) => return self.put_back.push_front(error),
            };
            for value in &row {
                size = size + self.meter.growth(&batch.item, value);
            }
            if !size.is_within(max_size) {
                return self.put_back.push_front(Ok(row));
            }
            bytes += crate::item::row_size(&row);
            batch.item.values.extend(row);
            batch.row_ends.push(batch.item.values.len());
        }
    }

    fn shrink_to_fit(&mut self, batch: &mut ValueBatch) {
        let fits = |item: &Item| self.meter.measure(item).is_within(self.max_size());
        if fits(&batch.item) {
            return;
        }
        let fitting = batch.row_ends.partition_point(|&end| {
            let values = batch.item.values[..end].to_vec();
            fits(&Item { slot: batch.item.slot, ..Item::new(batch.item.number, values) })
        });
        self.keep_rows(batch, fitting.max(1));
    }

    /// Puts back all but the first `count` rows.
    fn keep_rows(&mut self, batch: &mut ValueBatch, count: usize) {
        while batch.row_ends.len() > count {
            batch.row_ends.pop();
            let start = batch.row_ends[batch.row_ends.len() - 1];
            self.put_back.push_front(Ok(batch.item.values.split_off(start)));
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Item, String>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_row()?.and_then(|row| self.batch(row)))
    }
}
