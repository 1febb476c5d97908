//! The workers that hold a client's values: whether each can be reached, and what it is to be told.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{NodeId, Span, Time};
use spadger_machine::{Outbox, Peer, PeerMap};
use spadger_wire::{BlobId, FromClient, ValueOrder, limits};

use crate::route::Route;

/// How often leases are renewed. A holder that is leaving says so in answer, so this is well within
/// the time that a drain is given.
const RENEW_EVERY: Span = Span::secs(2);
/// How long a holder is silent before it is worth making its values again, where that can be done.
const DOUBTED_AFTER: Span = Span::secs(1);
/// How long one is waited for that a scheduler has struck off. It may be moving to another.
const STRUCK_OFF_FOR: Span = Span::secs(2);
/// How long one is waited for whose schedulers have gone, once the client has found others.
const UNLISTED_FOR: Span = Span::secs(30);
/// How long one is left alone, after a scheduler has failed to reach it.
const REST: Span = Span::millis(100);

#[derive(Debug, Default)]
pub(crate) struct Holders {
    all: BTreeMap<NodeId, Holder>,
    /// What each worker is to be told to free.
    frees: BTreeMap<NodeId, Vec<BlobId>>,
    renew_at: Option<Time>,
    /// Whether their routes need another look.
    pub(crate) is_stale: bool,
}

#[derive(Debug, Default)]
struct Holder {
    ids: BTreeSet<BlobId>,
    /// A scheduler that hears from it.
    route: Option<Peer>,
    rests_until: Option<Time>,
    /// Since when it has been on a roster, and heard by no scheduler.
    silent_since: Option<Time>,
    /// When it is given up on, while it is on no roster.
    gone_at: Option<Time>,
}

/// Whether a value's holder can be asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Through(Peer),
    NotNow,
    /// It has been silent for a while, and may be dead.
    InDoubt,
    Gone,
}

pub(crate) fn holder_of(id: BlobId) -> NodeId {
    id.value().expect("it is a value").holder
}

impl Holders {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn add(&mut self, id: BlobId) {
        let holder = self.all.entry(holder_of(id)).or_default();
        holder.ids.insert(id);
        self.is_stale |= holder.route.is_none();
    }

    /// Has a value's holder free it, and returns whether that still had it.
    pub(crate) fn remove(&mut self, id: BlobId) -> bool {
        let worker = holder_of(id);
        if !self.all.get_mut(&worker).is_some_and(|holder| holder.ids.remove(&id)) {
            return false;
        }
        if self.all[&worker].ids.is_empty() {
            self.all.remove(&worker);
        }
        self.free_at(worker, id);
        true
    }

    pub(crate) fn free_at(&mut self, worker: NodeId, id: BlobId) {
        self.frees.entry(worker).or_default().push(id);
    }

    pub(crate) fn reach(&self, now: Time, id: BlobId) -> Reach {
        match self.all.get(&holder_of(id)) {
            Some(Holder { rests_until: Some(until), .. }) if now < *until => Reach::NotNow,
            Some(Holder { route: Some(peer), .. }) => Reach::Through(*peer),
            Some(Holder { gone_at: Some(at), .. }) if *at <= now => Reach::Gone,
            Some(Holder { silent_since: Some(since), .. }) if *since + DOUBTED_AFTER <= now => {
                Reach::InDoubt
            }
            _ => Reach::NotNow,
        }
    }

    /// Whether any is reached through this scheduler.
    pub(crate) fn rely_on(&self, scheduler: Peer) -> bool {
        self.all.values().any(|holder| holder.route == Some(scheduler))
    }

    pub(crate) fn note_out_of_reach(&mut self, now: Time, id: BlobId) {
        if let Some(holder) = self.all.get_mut(&holder_of(id)) {
            holder.rests_until = Some(now + REST);
        }
    }

    /// Notes that a worker has left the last roster that had it.
    pub(crate) fn note_struck_off(&mut self, now: Time, worker: NodeId) {
        if let Some(holder) = self.all.get_mut(&worker) {
            holder.gone_at = Some(now + STRUCK_OFF_FOR);
        }
    }

    /// Finds a route to each, and returns the values that are behind schedulers which the client is
    /// to leave. While it `awaits_scheduler`, it gives up on none.
    pub(crate) fn review(
        &mut self,
        now: Time,
        routes: &PeerMap<Route>,
        awaits_scheduler: bool,
    ) -> Vec<BlobId> {
        let mut stranded = Vec::new();
        self.is_stale = false;
        for (id, holder) in &mut self.all {
            let best = routes.values().filter(|it| it.hears(id)).max_by_key(|it| it.is_usable());
            let is_listed = routes.values().any(|route| route.roster.contains_key(id));
            holder.route = best.map(|route| route.peer);
            holder.silent_since =
                (is_listed && best.is_none()).then(|| holder.silent_since.unwrap_or(now));
            holder.gone_at = (!is_listed && !awaits_scheduler)
                .then(|| holder.gone_at.unwrap_or(now + UNLISTED_FOR));
            if best.is_some_and(|route| !route.is_usable()) {
                stranded.extend(&holder.ids);
            }
        }
        stranded
    }

    /// Sends the frees, and any renewals that are due. A free that is lost leaves a lease to run out.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time, routes: &PeerMap<Route>, out: &mut Outbox) {
        if !self.frees.is_empty() && routes.values().any(Route::has_roster) {
            for (worker, ids) in std::mem::take(&mut self.frees) {
                if let Some(route) = routes.values().find(|route| route.hears(&worker)) {
                    send(route.peer, worker, ValueOrder::Free, &ids, out);
                }
            }
        }
        if self.all.is_empty() {
            self.renew_at = None;
        } else if *self.renew_at.get_or_insert(now + RENEW_EVERY) <= now {
            (self.renew_at, self.is_stale) = (Some(now + RENEW_EVERY), true);
            for (&worker, holder) in &self.all {
                if let Some(peer) = holder.route.filter(|&peer| routes.get(peer).is_some()) {
                    send(
                        peer,
                        worker,
                        ValueOrder::Renew,
                        &Vec::from_iter(holder.ids.iter().copied()),
                        out,
                    );
                }
            }
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.renew_at
    }
}

fn send(scheduler: Peer, worker: NodeId, order: ValueOrder, ids: &[BlobId], out: &mut Outbox) {
    for ids in ids.chunks(limits::BATCH) {
        out.send(scheduler, FromClient::Values { worker, order, ids: ids.to_vec() });
    }
}
