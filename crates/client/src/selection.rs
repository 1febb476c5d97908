//! Which of a fleet's cells a client uses.
//!
//! It begins with a few, chosen at random, so that its connections and rosters do not grow with the
//! fleet. It doubles them whenever those are full or lack what a task needs, and halves them again
//! once they have long been more than it fills.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use rand::seq::SliceRandom;
use spadger_core::{Rng, Span, Time, earliest};
use spadger_wire::{Abilities, CellName, ListedCell, Needs};

/// How long tasks that find no room wait for new cells to answer, rather than queue in the old.
const CONNECT_WITHIN: Span = Span::millis(500);
/// How many fruitless searches of the directory are remembered.
const MOST_SEARCHES: usize = 256;
/// How long cells that were added are kept at least.
const KEEP_FOR: Span = Span::secs(10);

#[derive(Debug)]
pub(crate) struct Selection {
    least: usize,
    /// It is empty until a directory has come.
    listed: Rc<[ListedCell]>,
    /// In the order in which they were chosen.
    chosen: Vec<CellName>,
    /// Until when the directory, or cells that were just chosen, are waited for.
    pub(crate) connecting_until: Option<Time>,
    /// The needs for which no further cell is listed, each below some load.
    fruitless: BTreeMap<Option<Arc<Needs>>, f64>,
    /// When it is next seen whether fewer cells would do.
    pub(crate) shrink_at: Option<Time>,
    /// Whether the chosen cells have changed since the link layer was told.
    pub(crate) has_changed: bool,
}

impl Selection {
    /// How many cells a client uses at least. More find room sooner; fewer cost fewer connections.
    pub(crate) const LEAST: usize = 8;

    pub(crate) fn new(least: usize) -> Self {
        Self {
            least,
            listed: Rc::default(),
            chosen: Vec::new(),
            connecting_until: None,
            fruitless: BTreeMap::new(),
            shrink_at: None,
            has_changed: false,
        }
    }

    pub(crate) fn listed(&self) -> &[ListedCell] {
        &self.listed
    }

    pub(crate) fn chosen(&self) -> &[CellName] {
        &self.chosen
    }

    /// Whether there may be cells whose workers the client does not know.
    pub(crate) fn is_partial(&self) -> bool {
        self.chosen.len() < self.listed.len() || self.connecting_until.is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        earliest(self.connecting_until, self.shrink_at)
    }

    /// The cell after this one in the ring.
    pub(crate) fn successor(&self, cell: &CellName) -> Option<&CellName> {
        let next = self.listed.partition_point(|listed| listed.name <= *cell);
        self.listed.get(next).or(self.listed.first()).map(|listed| &listed.name)
    }

    pub(crate) fn expect_cells(&mut self, now: Time) {
        self.connecting_until = Some(now + CONNECT_WITHIN);
    }

    pub(crate) fn revise(&mut self, now: Time, listed: Rc<[ListedCell]>, rng: &mut Rng) {
        let before = self.chosen.len();
        self.chosen.retain(|name| listed.binary_search_by_key(&name, |it| &it.name).is_ok());
        self.has_changed |= self.chosen.len() < before;
        self.listed = listed;
        self.fruitless.clear();
        // By load, all clients that start together would choose alike.
        self.add(now, self.least.saturating_sub(self.chosen.len()), |_| Some(0), rng);
    }

    /// Adds as many cells again, of those that may meet the `needs` and are loaded `below` this.
    pub(crate) fn grow(
        &mut self,
        now: Time,
        needs: &Option<Arc<Needs>>,
        below: f64,
        rng: &mut Rng,
    ) {
        if self.chosen.len() == self.listed.len()
            || self.connecting_until.is_some()
            || self.fruitless.get(needs).is_some_and(|&tried| below <= tried)
        {
            return;
        }
        let needed = Abilities::needed_for(needs.as_deref());
        let rank = |ListedCell { summary, .. }: &ListedCell| {
            let suits = summary.abilities.may_include(&needed) && summary.load() < below;
            suits.then_some((summary.load() * 4.0) as u32)
        };
        if self.add(now, self.chosen.len(), rank, rng) {
            self.shrink_at = Some(now + KEEP_FOR);
            return;
        }
        if self.fruitless.len() >= MOST_SEARCHES {
            self.fruitless.clear();
        }
        self.fruitless.insert(needs.clone(), below);
    }

    /// Drops the later half of its cells, if the earlier half `would_do`.
    pub(crate) fn shrink(&mut self, now: Time, would_do: impl FnOnce(&[CellName]) -> bool) {
        let keep = (self.chosen.len() / 2).max(self.least).min(self.chosen.len());
        if keep < self.chosen.len() && would_do(&self.chosen[..keep]) {
            self.chosen.truncate(keep);
            self.fruitless.clear();
            self.has_changed = true;
        }
        self.shrink_at = (self.chosen.len() > self.least).then_some(now + KEEP_FOR);
    }

    /// Chooses up to `count` more of the cells that have a `rank`: the lowest first, and ties at random.
    fn add(
        &mut self,
        now: Time,
        count: usize,
        rank: impl Fn(&ListedCell) -> Option<u32>,
        rng: &mut Rng,
    ) -> bool {
        if count == 0 {
            return false;
        }
        let taken: BTreeSet<_> = self.chosen.iter().collect();
        let others = self.listed.iter().filter(|cell| !taken.contains(&cell.name));
        let mut ranked: Vec<_> =
            others.filter_map(|cell| Some((rank(cell)?, &cell.name))).collect();
        if ranked.is_empty() {
            return false;
        }
        ranked.shuffle(rng);
        ranked.sort_by_key(|&(rank, _)| rank);
        self.chosen.extend(ranked.into_iter().take(count).map(|(_, name)| name.clone()));
        self.has_changed = true;
        self.expect_cells(now);
        true
    }
}
