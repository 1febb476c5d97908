//! What the world does in place of link layers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use spadger_core::NodeId;
use spadger_machine::{Input, Machine, Peer, PeerInfo, Ring};
use spadger_wire::{CellName, CellSummary, Hello, ListedCell, Role, Tenant};

use super::SteadyWorld;
use crate::{ProgressWatcher, watch_connecting};

impl SteadyWorld<'_> {
    /// Wires every node to its peers. Returns false if `watch` ends the run first.
    pub(super) fn connect(&mut self, watch: ProgressWatcher<'_>) -> bool {
        let fleet = self.fleet;
        let mut members = BTreeMap::<CellName, Vec<u32>>::new();
        if fleet.cells == 1 {
            members
                .entry(fleet.cell_of(0))
                .or_default()
                .extend(fleet.schedulers..self.first_worker());
        }
        for (node, plan) in (self.first_worker()..).zip(&fleet.workers) {
            members.entry(plan.profile.cell.clone().unwrap_or_default()).or_default().push(node);
        }
        for scheduler in 0..fleet.schedulers {
            if !watch_connecting(watch, f64::from(scheduler) / f64::from(fleet.schedulers)) {
                return false;
            }
            for &other in members.get(&fleet.cell_of(scheduler)).into_iter().flatten() {
                self.wire(scheduler, other);
            }
        }
        if fleet.cells > 1 {
            self.list_cells();
            let cells: Rc<[_]> = (0..fleet.cells).map(|first| fleet.cell_of(first)).collect();
            for node in 0..fleet.schedulers {
                let (id, cell) = (NodeId(node.into()), fleet.cell_of(node));
                self.deliver(node, Input::Ring(Ring { id, cell, cells: Rc::clone(&cells) }.into()));
            }
        }
        while self.step() {}
        true
    }

    fn wire(&mut self, scheduler: u32, other: u32) {
        let [there, back] = self.links.open([scheduler, other]);
        self.deliver(scheduler, Input::Up(there, self.introduce(other)));
        self.deliver(other, Input::Up(back, self.introduce(scheduler)));
    }

    fn introduce(&self, node: u32) -> PeerInfo {
        let (role, tenant) = if let Some(worker) = node.checked_sub(self.first_worker()) {
            (Role::Worker(self.fleet.workers[worker as usize].profile.clone()), Tenant::fleet())
        } else if let Some(client) = node.checked_sub(self.fleet.schedulers) {
            (Role::client("sim"), self.shards[client as usize].0.stream.tenant.clone())
        } else {
            (self.fleet.scheduler_role(node, String::new()), Tenant::fleet())
        };
        let hello = Rc::new(Hello { id: NodeId(node.into()), role });
        PeerInfo { hello, tenant, round_trip: self.fleet.latency.mean_round_trip() }
    }

    /// Tells every client of the cells, as often as their schedulers would revise the directory.
    pub(super) fn list_cells(&mut self) {
        let cells = self.fleet.cells;
        let summaries: Vec<_> = self.schedulers.iter_mut().map(Machine::summary).collect();
        let list = |first| {
            let own = summaries.iter().skip(first as usize).step_by(cells as usize);
            ListedCell::new(self.fleet.cell_of(first), own)
        };
        let mut listed: Vec<_> = (0..cells).map(list).collect();
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let listed = Rc::<[_]>::from(listed);
        for client in self.fleet.schedulers..self.first_worker() {
            self.deliver(client, Input::Cells(Rc::clone(&listed)));
        }
        self.list_cells_at = self.now + CellSummary::revised_every(cells as usize);
    }

    /// Wires a client or a scheduler to the cells that it has named, and tells it which links are spare.
    pub(super) fn rewire(&mut self, node: u32) {
        let named = self.named_cells[node as usize].clone();
        let mut wired = BTreeSet::from([node]);
        for (peer, scheduler) in self
            .links
            .of(node)
            .filter(|&(_, other)| other < self.fleet.schedulers)
            .collect::<Vec<_>>()
        {
            wired.insert(scheduler);
            self.deliver(node, Input::Spare(peer, !named.contains(&self.fleet.cell_of(scheduler))));
        }
        for scheduler in 0..self.fleet.schedulers {
            if !wired.contains(&scheduler) && named.contains(&self.fleet.cell_of(scheduler)) {
                self.wire(scheduler, node);
            }
        }
    }

    pub(super) fn end_link(&mut self, node: u32, peer: Peer) {
        self.links.get(node, peer).is_open = false;
        self.deliver(node, Input::Down(peer));
        if node >= self.fleet.schedulers {
            self.to_rewire.insert(node);
        }
    }
}
