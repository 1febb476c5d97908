//! Which cells a node is connected to.
//!
//! Each node has a few *anchors*. For each, it dials that cell, or if no scheduler answers there,
//! the next in the ring at which one does. Its connections to any other cell are *spare*.
//!
//! - A worker's anchor is its home. So the workers of a cell that has lost all its schedulers move to
//!   one other cell, and a client knows where to look for them.
//! - A client's are the cells that its machine names.
//! - A scheduler's are the cells 1, 4, 16 and so on places further round. So news crosses a thousand
//!   cells in a few steps. It also has any that its machine names.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::Time;
use spadger_machine::{Input, Machine, Peer};
use spadger_wire::{CellName, Role};

use super::{HUNG_UP, Node, Side};
use crate::directory::MOST_TRIED;

/// A node's choice of cells.
#[derive(Debug, Default)]
pub(super) struct CellChoice {
    /// The anchors that its machine has named, once it has.
    pub(super) named: Option<Vec<CellName>>,
    /// Whether anything has happened that bears on the choice.
    pub(super) is_stale: bool,
}

impl<M: Machine> Node<M> {
    /// Whether a worker is to serve the schedulers of this cell.
    pub(super) fn serves(&self, cell: &CellName) -> bool {
        self.hello.role.cell() == Some(cell) || self.addresses.is_chosen(cell)
    }

    /// Decides which cells to dial, and which connections are spare.
    pub(super) fn choose_cells(&mut self, now: Time) {
        self.choice.is_stale = false;
        self.follow_directory(now);
        if self.directory.is_empty() {
            return;
        }
        let mut dialled = BTreeMap::<CellName, Vec<Peer>>::new();
        for peer in self.peers(Side::Dialled) {
            if let Some(cell) = self.connections[peer.0 as usize].cell() {
                dialled.entry(cell.clone()).or_default().push(peer);
            }
        }
        let is_heard = |peer: &Peer| !self.connections[peer.0 as usize].is_silent;
        let answering: BTreeSet<_> = dialled
            .iter()
            .filter(|(_, peers)| peers.iter().any(is_heard))
            .map(|(cell, _)| cell)
            .collect();
        let Some(anchors) = self.anchors() else { return };

        let mut chosen = BTreeSet::new();
        let mut all_are_found = true;
        for anchor in &anchors {
            let mut is_found = false;
            for cell in
                [anchor].into_iter().chain(self.directory.ring_after(anchor)).take(MOST_TRIED)
            {
                chosen.insert(cell.clone());
                is_found = answering.contains(cell);
                let mut is_untried = false;
                // A cell that answers names its own members, and does not wait to drop the dead.
                for record in self.directory.members(cell).filter(|_| !is_found) {
                    is_untried |= self.addresses.list(now, record.address.clone(), cell);
                }
                if is_found || is_untried {
                    break;
                }
            }
            all_are_found &= is_found;
        }
        if let Role::Scheduler { cell, .. } = &self.hello.role {
            chosen.insert(cell.clone());
            for record in
                self.directory.members(cell).filter(|it| it.entry.member.id != self.hello.id)
            {
                self.addresses.list(now, record.address.clone(), cell);
            }
            // A seed may be the only way back to a part of the fleet that was cut off.
            chosen.extend(
                self.addresses.seeds_cells().filter(|cell| !self.directory.lists(cell)).cloned(),
            );
        }
        self.addresses.choose(chosen.clone(), answering.is_empty());
        self.miss_schedulers(now, &chosen);

        for (cell, peers) in dialled {
            let is_spare = all_are_found && !chosen.contains(&cell);
            peers.into_iter().for_each(|peer| self.set_spare(now, peer, is_spare));
        }
    }

    fn anchors(&self) -> Option<Vec<CellName>> {
        match &self.hello.role {
            Role::Worker(profile) => Some(vec![profile.cell.clone()?]),
            Role::Client(_) => self.choice.named.clone(),
            Role::Scheduler { cell, .. } => {
                let is_power_of_four = |place: usize| 4usize.pow(place.ilog(4)) == place;
                let ring = (1..).zip(self.directory.ring_after(cell));
                let anchors = ring.filter(|&(place, _)| is_power_of_four(place));
                let named = self.choice.named.iter().flatten();
                Some(anchors.map(|(_, cell)| cell).chain(named).cloned().collect())
            }
        }
    }

    fn set_spare(&mut self, now: Time, peer: Peer, is_spare: bool) {
        let connection = self.connection(peer);
        if connection.hello().is_none()
            || std::mem::replace(&mut connection.is_spare, is_spare) == is_spare
        {
            return;
        }
        if self.hello.role.is_scheduler() {
            self.close(now, peer, HUNG_UP.into());
        } else {
            self.notify(now, Input::Spare(peer, is_spare));
        }
    }
}
