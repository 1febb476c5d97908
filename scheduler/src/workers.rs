//! The workers that this scheduler is connected to.

mod deadlines;
mod index;
mod log;
mod releases;
mod roster;
mod totals;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, Time};
use spadger_machine::{Outbox, Peer, PeerMap};
use spadger_wire::{Abilities, Class, Data, Gang, Profile, ToWorker};

use self::deadlines::Deadlines;
use self::index::WorkerIndex;
use self::log::GrantLog;
pub(crate) use self::releases::Receipt;
use self::roster::RosterChange;
use self::totals::Totals;

#[derive(Debug, Default)]
pub(crate) struct Workers {
    all: PeerMap<KnownWorker>,
    by_id: BTreeMap<NodeId, Peer>,
    /// Those that take new work. Sampling shuffles it.
    eligible: Vec<Peer>,
    index: WorkerIndex,
    deadlines: Deadlines,
    totals: Totals,
    /// `None` if a worker has come or gone since they were last gathered.
    abilities: Option<Abilities>,
    silent: Vec<Peer>,
    cleared: Vec<Peer>,
    total_slots: u64,
    total_round_trip: Span,
    roster: RosterChange,
    owed_releases: Vec<Peer>,
    release_at: Option<Time>,
}

#[derive(Debug)]
pub(crate) struct KnownWorker {
    pub(crate) id: NodeId,
    pub(crate) profile: Arc<Profile>,
    pub(crate) round_trip: Span,
    pub(crate) standing: Standing,
    /// Whether it has stopped answering. It then takes no new work, whatever its standing.
    pub(crate) is_silent: bool,
    /// The first version of the roster that lists it.
    pub(crate) listed_in: u64,
    /// Tasks that it has from this scheduler.
    pub(crate) granted: u32,
    /// The attempts that it has ended for this scheduler.
    pub(crate) ended: u64,
    pub(crate) log: GrantLog,
    releases: Vec<(Attachment, u32)>,
    /// The output that those releases cover.
    release_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It means to take new work.
    Serving,
    /// It takes no new work, and still has some.
    Leaving,
    /// It has no more of any scheduler's, but some of this one's may be on their way to it.
    /// It is `certain` unless it has dropped outcomes that no client acknowledged.
    Cleared { certain: bool },
    /// It is off the roster, and may go.
    OffRoster,
}

impl Workers {
    #[inline]
    pub(crate) fn get(&self, peer: Peer) -> Option<&KnownWorker> {
        self.all.get(peer)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Peer, &KnownWorker)> {
        self.all.iter()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// The eligible workers that have what `class` needs and prefers, and time for it, in no order.
    #[inline]
    pub(crate) fn candidates(&mut self, class: &Class) -> &mut [Peer] {
        let suitable = match &class.placement.needs {
            None => &mut self.eligible,
            Some(needs) => self.index.get(needs, &self.eligible, |peer| &self.all[peer].profile),
        };
        self.deadlines.with_time_for(class, suitable)
    }

    #[inline]
    pub(crate) fn suits(&self, peer: Peer, class: &Class) -> bool {
        class.placement.needs.as_ref().is_none_or(|needs| self.all[peer].profile.suits(needs))
            && self.has_time_for(peer, class)
    }

    /// Whether a task of `class` that started now would reach its timeout by the worker's deadline.
    #[inline]
    pub(crate) fn has_time_for(&self, peer: Peer, class: &Class) -> bool {
        self.deadlines.has_time_for(peer, class)
    }

    pub(crate) fn time_left(&self, peer: Peer) -> Option<Span> {
        self.deadlines.time_left(peer)
    }

    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        self.deadlines.set_time(now);
    }

    pub(crate) fn set_deadline(&mut self, peer: Peer, deadline: Time) {
        self.deadlines.set(peer, deadline);
    }

    pub(crate) fn is_eligible(&self, peer: Peer) -> bool {
        self.all
            .get(peer)
            .is_some_and(|worker| worker.standing == Standing::Serving && !worker.is_silent)
    }

    /// Whether a silent worker could run tasks of `class`, if it came back.
    pub(crate) fn has_silent_candidate(&self, class: &Class) -> bool {
        self.silent.iter().any(|&peer| self.would_serve(peer, class))
    }

    /// Whether a worker takes tasks of `class` whenever it is answering.
    pub(crate) fn would_serve(&self, peer: Peer, class: &Class) -> bool {
        self.all[peer].standing == Standing::Serving && self.suits(peer, class)
    }

    /// What tasks of `class` have in common with all that can share their pool: everything but their
    /// blobs and their exact amounts. The same workers meet it as meet `class`.
    #[inline]
    pub(crate) fn shape_of(&self, class: &Class) -> Class {
        let mut shape = class.clone();
        if let Some(data) = &mut shape.data {
            *data = Data::of(data.tenant, data.owner).into();
        }
        if let Some(needs) =
            shape.placement.needs.as_mut().filter(|needs| !needs.resources.is_empty())
        {
            for need in &mut Arc::make_mut(needs).resources {
                need.amount = self.totals.round_up(need);
            }
        }
        if shape.gang().is_some() {
            // Gangs share a pool, so that the oldest has all its members before the next has any.
            shape = shape.with_needs(|needs| needs.gang = Some(Gang::new(1, false)));
        }
        shape
    }

    pub(crate) fn find(&self, id: NodeId) -> Option<Peer> {
        self.by_id.get(&id).copied()
    }

    /// As [`Workers::find`], unless that worker is silent.
    pub(crate) fn find_answering(&self, id: NodeId) -> Option<Peer> {
        self.find(id).filter(|&peer| !self.all[peer].is_silent)
    }

    pub(crate) fn total_slots(&self) -> u64 {
        self.total_slots
    }

    pub(crate) fn mean_round_trip(&self) -> Span {
        self.total_round_trip / self.all.len().max(1) as u64
    }

    /// How long to wait for every worker's answer, which a silent one will not give.
    pub(crate) fn answer_within(&self) -> Span {
        Span::millis(500) + self.mean_round_trip() * 4
    }

    pub(crate) fn add(&mut self, peer: Peer, id: NodeId, profile: Arc<Profile>, round_trip: Span) {
        self.by_id.insert(id, peer);
        self.totals.add(&profile);
        self.abilities = None;
        self.total_slots += u64::from(profile.slots);
        self.total_round_trip += round_trip;
        self.roster.joined.push((id, Arc::clone(&profile)));
        let worker = KnownWorker {
            id,
            profile,
            round_trip,
            standing: Standing::Serving,
            is_silent: false,
            log: GrantLog::default(),
            listed_in: self.roster.version + 1,
            granted: 0,
            ended: 0,

            releases: Vec::new(),
            release_bytes: 0,
        };
        self.all.insert(peer, worker);
        self.enlist(peer);
    }

    pub(crate) fn set_round_trip(&mut self, peer: Peer, round_trip: Span) {
        if let Some(worker) = self.all.get_mut(peer) {
            self.total_round_trip = self.total_round_trip - worker.round_trip + round_trip;
            worker.round_trip = round_trip;
        }
    }

    pub(crate) fn set_silent(&mut self, peer: Peer, is_silent: bool) {
        self.delist(peer);
        self.all[peer].is_silent = is_silent;
        self.silent.retain(|&other| other != peer);
        if is_silent {
            self.silent.push(peer);
        }
        self.enlist(peer);
    }

    /// Gives the worker no more work.
    pub(crate) fn retire(&mut self, peer: Peer) {
        if self.all[peer].standing == Standing::Serving {
            self.delist(peer);
            self.deadlines.remove(peer);
            self.all[peer].standing = Standing::Leaving;
        }
    }

    /// Undoes [`Workers::retire`], and returns whether it could.
    pub(crate) fn reinstate(&mut self, peer: Peer) -> bool {
        let was_leaving = self.all[peer].standing == Standing::Leaving;
        if was_leaving {
            self.all[peer].standing = Standing::Serving;
            self.enlist(peer);
        }
        was_leaving
    }

    /// What the workers can do.
    pub(crate) fn abilities(&mut self) -> Abilities {
        let gather = || {
            let mut all = Abilities::default();
            self.all.values().for_each(|worker| all.merge(&Abilities::of_worker(&worker.profile)));
            all
        };
        self.abilities.get_or_insert_with(gather).clone()
    }

    /// Adds a worker that has just become eligible to those that are sampled.
    fn enlist(&mut self, peer: Peer) {
        if self.is_eligible(peer) {
            self.eligible.push(peer);
            self.index.add(peer, &self.all[peer].profile);
        }
    }

    /// Undoes [`Workers::enlist`], for a worker that is about to stop being eligible.
    fn delist(&mut self, peer: Peer) {
        if self.is_eligible(peer) {
            self.eligible.retain(|&other| other != peer);
            self.index.remove(peer, &self.all[peer].profile);
        }
    }

    /// Notes that a leaving worker holds nothing.
    pub(crate) fn clear(&mut self, peer: Peer, certain: bool) {
        if self.all[peer].standing == Standing::Leaving {
            self.all[peer].standing = Standing::Cleared { certain };
            self.cleared.push(peer);
        }
    }

    pub(crate) fn remove(&mut self, peer: Peer) {
        self.retire(peer);
        self.deadlines.remove(peer);
        self.silent.retain(|&other| other != peer);
        self.take_off_roster(peer);
        self.set_round_trip(peer, Span::ZERO);
        self.owed_releases.retain(|&other| other != peer);
        if let Some(worker) = self.all.remove(peer) {
            self.by_id.remove(&worker.id);
            self.totals.remove(&worker.profile);
            self.abilities = None;
        }
    }

    fn take_off_roster(&mut self, peer: Peer) {
        let worker = &mut self.all[peer];
        if worker.standing != Standing::OffRoster {
            worker.standing = Standing::OffRoster;
            self.total_slots -= u64::from(worker.profile.slots);
            self.roster.joined.retain(|&(id, _)| id != worker.id);
            self.roster.left.push(worker.id);
            self.cleared.retain(|&other| other != peer);
        }
    }

    /// Lets the leaving workers go that have returned everything.
    pub(crate) fn bid_farewells(&mut self, out: &mut Outbox) {
        while let Some(&peer) = self.cleared.iter().find(|&&peer| self.all[peer].granted == 0) {
            self.take_off_roster(peer);
            out.send(peer, ToWorker::Farewell);
        }
    }

    pub(crate) fn broadcast(&self, message: &ToWorker, out: &mut Outbox) {
        for (peer, _) in self.all.iter() {
            out.send(peer, message.clone());
        }
    }

    pub(crate) fn check_invariants(&self) {
        let count = |counts: &dyn Fn(Peer, &KnownWorker) -> bool| {
            self.all.iter().filter(|&(peer, worker)| counts(peer, worker)).count()
        };
        assert_eq!(self.by_id.len(), self.all.len());
        assert_eq!(self.eligible.len(), count(&|peer, _| self.is_eligible(peer)));
        assert!(self.eligible.iter().all(|&peer| self.is_eligible(peer)));
        self.index.check_invariants(&self.eligible, |peer| &self.all[peer].profile);
        assert_eq!(self.silent.len(), count(&|_, worker| worker.is_silent));
        let is_cleared = |worker: &KnownWorker| matches!(worker.standing, Standing::Cleared { .. });
        assert_eq!(self.cleared.len(), count(&|_, worker| is_cleared(worker)));
        let listed = self.all.values().filter(|worker| worker.standing != Standing::OffRoster);
        assert_eq!(self.total_slots, listed.map(|worker| u64::from(worker.profile.slots)).sum());
        for (peer, _) in self.all.iter().filter(|(_, worker)| !worker.releases.is_empty()) {
            let is_timed = self.release_at.is_some() && self.owed_releases.contains(&peer);
            assert!(is_timed, "a release is owed, and no timer will send it");
        }
    }
}

impl Index<Peer> for Workers {
    type Output = KnownWorker;

    #[inline]
    fn index(&self, peer: Peer) -> &KnownWorker {
        &self.all[peer]
    }
}

impl IndexMut<Peer> for Workers {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut KnownWorker {
        &mut self.all[peer]
    }
}
