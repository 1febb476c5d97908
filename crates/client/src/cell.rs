//! One cell that a client is connected to: its routes, and how much it can run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_machine::{Peer, PeerMap};
use spadger_wire::{CellName, Class, Label, Needs, Policy};

use crate::affinity::favour;
use crate::route::Route;
use crate::suspects::Suspects;

/// The capacities that are remembered, each for other needs.
const MOST_CAPACITIES: usize = 256;
/// How long a cell is passed over for tasks that it has turned away, unless its workers change.
const REFUSAL_LASTS: Span = Span::secs(1);

#[derive(Debug)]
pub(crate) struct Cell {
    pub(crate) name: CellName,
    /// Its routes, in the order of their turns.
    pub(crate) rotation: VecDeque<Peer>,
    /// `None` if a route, a roster or a shun has changed since it was last worked out.
    outlook: Option<Outlook>,
    /// The needs that it has lately turned away, and until when that counts.
    refusals: BTreeMap<Option<Arc<Needs>>, Time>,
}

/// What is worked out from a cell's rosters, as it is needed.
#[derive(Debug, Default)]
struct Outlook {
    /// The usable route that hears the most workers.
    widest: Option<Peer>,
    slots: Option<u64>,
    capacities: BTreeMap<Option<Arc<Needs>>, Capacity>,
    labels: Option<BTreeSet<Label>>,
}

/// How many tasks of one class a cell can run at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    /// On the workers that are not shunned.
    pub(crate) in_use: u64,
    /// On all that answer.
    pub(crate) all: u64,
}

/// What is outstanding in a cell.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CellLoad {
    /// This client's tasks.
    pub(crate) own: u64,
    /// The share of the slots that other clients' tasks want, up to all of them.
    pub(crate) others: f64,
}

impl Cell {
    pub(crate) fn new(name: CellName) -> Self {
        Self { name, rotation: VecDeque::new(), outlook: None, refusals: BTreeMap::new() }
    }

    pub(crate) fn routes<'a>(
        &'a self,
        routes: &'a PeerMap<Route>,
    ) -> impl Iterator<Item = &'a Route> {
        self.rotation.iter().map(|&peer| &routes[peer])
    }

    pub(crate) fn note_change(&mut self) {
        self.outlook = None;
        self.refusals.clear();
    }

    /// Decides, after any change, which routes are favoured: at `least` so many.
    #[inline]
    pub(crate) fn review(&mut self, routes: &mut PeerMap<Route>, least: usize) {
        if self.outlook.is_none() {
            let widest = favour(routes, self.rotation.make_contiguous(), least);
            self.outlook = Some(Outlook { widest, ..Outlook::default() });
        }
    }

    /// Gives the next route that has credit its turn, for tasks of `class`.
    ///
    /// Gangs, and the tasks of a client that `is_capped`, all go to the first of the favoured. Through
    /// two schedulers, they would get in each other's way.
    #[inline]
    pub(crate) fn take_turn(
        &mut self,
        routes: &PeerMap<Route>,
        class: &Class,
        is_capped: bool,
    ) -> Option<Peer> {
        let has_credit = |&peer: &Peer| routes[peer].has_credit();
        if is_capped || class.gang().is_some() {
            return self.widest().filter(has_credit);
        }
        let is_open = |peer: &Peer| routes[*peer].is_favoured && has_credit(peer);
        // The other policies are there to be compared, as they were published.
        let has_affinity = class.placement.policy == Policy::Adaptive;
        let favoured = self.rotation.iter().position(is_open).filter(|_| has_affinity);
        let next = favoured.or_else(|| self.rotation.iter().position(has_credit))?;
        let peer = self.rotation[next];
        self.rotation.rotate_left(next + 1);
        Some(peer)
    }

    /// The usable route that hears the most workers. The cell must have been reviewed, as for the rest.
    pub(crate) fn widest(&self) -> Option<Peer> {
        self.outlook.as_ref()?.widest
    }

    pub(crate) fn slots(&mut self, routes: &PeerMap<Route>) -> u64 {
        let Some(Outlook { widest: Some(peer), slots, .. }) = &mut self.outlook else { return 0 };
        *slots.get_or_insert_with(|| {
            routes[*peer].heard_workers().map(|(_, it)| u64::from(it.slots)).sum()
        })
    }

    pub(crate) fn load(&mut self, routes: &PeerMap<Route>) -> CellLoad {
        let own = self.routes(routes).map(|route| route.table.len() as u64).sum();
        let others: u64 = self.routes(routes).map(|route| u64::from(route.others_tasks)).sum();
        CellLoad { own, others: (others as f64 / self.slots(routes).max(1) as f64).min(1.0) }
    }

    /// Its capacity for tasks with these `needs`, which have no preference.
    pub(crate) fn capacity(
        &mut self,
        now: Time,
        needs: &Option<Arc<Needs>>,
        routes: &PeerMap<Route>,
        suspects: &Suspects,
    ) -> Capacity {
        if self.refuses(now, needs) {
            return Capacity::default();
        }
        let Some(Outlook { widest: Some(peer), capacities, .. }) = &mut self.outlook else {
            return Capacity::default();
        };
        if let Some(&known) = capacities.get(needs) {
            return known;
        }
        let plain = Needs::default();
        let wanted = needs.as_deref().unwrap_or(&plain);
        let mut capacity = Capacity::default();
        for (&id, worker) in routes[*peer].heard_workers() {
            let most = worker.most_at_once(wanted);
            capacity.all += most;
            capacity.in_use += if suspects.shuns(&wanted.runner, id) { 0 } else { most };
        }
        if capacities.len() >= MOST_CAPACITIES {
            capacities.clear();
        }
        capacities.insert(needs.clone(), capacity);
        capacity
    }

    /// Whether any of its workers has one of these labels.
    pub(crate) fn has_any_of(&mut self, wanted: &[Label], routes: &PeerMap<Route>) -> bool {
        let Some(Outlook { widest: Some(peer), labels, .. }) = &mut self.outlook else {
            return false;
        };
        let labels = labels.get_or_insert_with(|| {
            let all = routes[*peer].heard_workers().flat_map(|(_, worker)| worker.all_labels());
            all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        });
        wanted.iter().any(|label| labels.contains(label))
    }

    /// Notes that it has turned away tasks with these needs. Its workers may be short of time, which
    /// rosters do not show.
    pub(crate) fn note_refusal(&mut self, now: Time, needs: Option<Arc<Needs>>) {
        self.refusals.retain(|_, until| now < *until);
        self.refusals.insert(needs, now + REFUSAL_LASTS);
    }

    pub(crate) fn refuses(&self, now: Time, needs: &Option<Arc<Needs>>) -> bool {
        self.refusals.get(needs).is_some_and(|&until| now < until)
    }
}
