//! The directory: every scheduler of a fleet that has several cells, as far as this node has heard.
//!
//! Each scheduler writes its own entry. Any other may mark that entry as gone, which a living
//! scheduler undoes by raising its version.

use std::collections::BTreeMap;
use std::ops::Bound;

use spadger_core::{NodeId, Span, Time};
use spadger_wire::{CellName, DirectoryEntry, ListedCell, limits};

/// How many cells in a row a node goes through to find one that answers. A worker knows no more.
pub(crate) const MOST_TRIED: usize = 8;
/// How long an entry that is gone is kept, so that no stale copy brings it back.
const KEEP_GONE_FOR: Span = Span::secs(600);

#[derive(Debug, Default)]
pub(crate) struct Directory {
    cells: BTreeMap<CellName, BTreeMap<NodeId, Record>>,
    len: usize,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) entry: DirectoryEntry,
    /// Where this node dials it.
    pub(crate) address: String,
    pub(crate) revised: Time,
}

/// What was new in an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Revision {
    /// Only its counts of workers, slots or tasks.
    Figures,
    Abilities,
    Membership,
}

impl Directory {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how many cells there are. Those that have lately gone still count.
    pub(crate) fn cell_count(&self) -> usize {
        self.cells.len()
    }

    pub(crate) fn get(&self, cell: &CellName, id: NodeId) -> Option<&Record> {
        self.cells.get(cell)?.get(&id)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &DirectoryEntry> {
        self.cells.values().flat_map(BTreeMap::values).map(|record| &record.entry)
    }

    /// A cell's schedulers that are not gone.
    pub(crate) fn members(&self, cell: &CellName) -> impl Iterator<Item = &Record> + use<'_> {
        let records = self.cells.get(cell).into_iter().flat_map(BTreeMap::values);
        records.filter(|record| !record.entry.is_gone)
    }

    pub(crate) fn lists(&self, cell: &CellName) -> bool {
        self.members(cell).next().is_some()
    }

    /// The other cells that have members, in the order of the ring.
    pub(crate) fn ring_after<'a>(
        &'a self,
        cell: &CellName,
    ) -> impl Iterator<Item = &'a CellName> + use<'a> {
        let later = self.cells.range((Bound::Excluded(cell), Bound::Unbounded));
        later.chain(self.cells.range(..cell)).map(|(name, _)| name).filter(|name| self.lists(name))
    }

    /// All that a worker needs: the members of its home, and of the cells that it would move to.
    pub(crate) fn excerpt(&self, home: &CellName) -> Vec<DirectoryEntry> {
        let cells = [home].into_iter().chain(self.ring_after(home)).take(MOST_TRIED);
        let each = limits::DIRECTORY_PAGE / MOST_TRIED;
        let records = cells.flat_map(|cell| self.members(cell).take(each));
        records
            .map(|record| DirectoryEntry { summary: Default::default(), ..record.entry.clone() })
            .collect()
    }

    pub(crate) fn listed_cells(&self) -> impl Iterator<Item = ListedCell> {
        self.cells.keys().filter(|name| self.lists(name)).map(|name| {
            ListedCell::new(name.clone(), self.members(name).map(|record| &record.entry.summary))
        })
    }

    /// Takes an entry, if it is news.
    pub(crate) fn merge(&mut self, record: Record) -> Option<Revision> {
        let DirectoryEntry { member, cell, version, is_gone, .. } = &record.entry;
        let abilities = &record.entry.summary.abilities;
        let known = self.get(cell, member.id).map(|Record { entry, .. }| {
            ((entry.version, entry.is_gone), entry.summary.abilities == *abilities)
        });
        let revision = match known {
            Some((known, _)) if known >= (*version, *is_gone) => return None,
            Some(((_, was_gone), is_alike)) if was_gone == *is_gone => {
                if is_alike {
                    Revision::Figures
                } else {
                    Revision::Abilities
                }
            }
            Some(_) => Revision::Membership,
            // Otherwise those that had dropped it would have it back from those that had not.
            None if *is_gone => return None,
            None if self.len >= limits::FLEET_SCHEDULERS && !self.drop_oldest_gone() => {
                return None;
            }
            None => {
                self.len += 1;
                Revision::Membership
            }
        };
        self.cells.entry(cell.clone()).or_default().insert(member.id, record);
        Some(revision)
    }

    pub(crate) fn drop_long_gone(&mut self, now: Time) {
        self.drop_gone(|revised| now - revised >= KEEP_GONE_FOR);
    }

    /// Returns whether there was any.
    fn drop_oldest_gone(&mut self) -> bool {
        let records = self.cells.values().flat_map(BTreeMap::values);
        let oldest = records.filter(|it| it.entry.is_gone).map(|it| it.revised).min();
        self.drop_gone(|revised| Some(revised) == oldest);
        oldest.is_some()
    }

    fn drop_gone(&mut self, picks: impl Fn(Time) -> bool) {
        self.cells.retain(|_, records| {
            records.retain(|_, record| !(record.entry.is_gone && picks(record.revised)));
            !records.is_empty()
        });
        self.len = self.cells.values().map(BTreeMap::len).sum();
    }
}
