//! The fleet as one client sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use spadger_wire::Profile;

use super::Client;
use crate::Source;
use crate::cell::Cell;

/// The fleet's size. For the cells that the client does not use, it is the directory's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// Cells.
    pub cells: usize,
    /// Schedulers. In the cells that the client uses, only those count that it has the roster of.
    pub schedulers: usize,
    /// Workers that any of them has.
    pub workers: usize,
    /// Those workers' slots.
    pub slots: u64,
    /// Whether its cells have answered, and in each, every scheduler has every one of the workers.
    pub uniform: bool,
}

impl<S: Source> Client<S> {
    /// What the client knows of the fleet.
    pub fn view(&self) -> View {
        let is_uniform = |cell: &Cell| {
            let all: BTreeSet<_> =
                cell.routes(&self.routes).flat_map(|it| it.roster.keys()).collect();
            cell.routes(&self.routes).all(|route| route.roster.len() == all.len())
        };
        let mut view = View {
            cells: self.cells.len(),
            schedulers: self.routes.values().filter(|route| route.has_roster()).count(),
            workers: self.workers.iter().count(),
            slots: self.workers.iter().map(|(_, worker)| u64::from(worker.slots)).sum(),
            uniform: self.selection.connecting_until.is_none() && self.cells.iter().all(is_uniform),
        };
        let chosen: BTreeSet<_> = self.selection.chosen().iter().collect();
        for cell in self.selection.listed() {
            if !chosen.contains(&cell.name) && self.find_cell(&cell.name).is_err() {
                view.cells += 1;
                view.schedulers += cell.schedulers;
                view.workers += cell.summary.workers as usize;
                view.slots = view.slots.saturating_add(cell.summary.slots);
            }
        }
        view
    }

    /// The slots that the fleet would add for tasks that wait.
    pub fn promised_slots(&self) -> u32 {
        self.backlog.prospects.slots()
    }

    /// Whether it waits for the directory, or for cells that it has only just chosen.
    pub fn is_connecting(&self) -> bool {
        self.selection.connecting_until.is_some()
    }

    /// The workers that any of its schedulers has, by name.
    pub fn workers(&self) -> Vec<Arc<Profile>> {
        let mut workers: Vec<_> =
            self.workers.iter().map(|(_, worker)| Arc::clone(worker)).collect();
        workers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        workers
    }
}
