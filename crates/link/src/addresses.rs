//! The names and addresses of schedulers, and when to try each again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use rand::RngExt;
use spadger_core::{NodeId, Rng, Span, Time};
use spadger_machine::Peer;
use spadger_wire::{CellName, limits};

use crate::TransportCommand;

/// The first wait before dialling again. It doubles with each failure, up to `SLOWEST_RETRY`.
const QUICKEST_RETRY: Span = Span::millis(20);
const SLOWEST_RETRY: Span = Span::secs(1);
/// A connection that lasted this long was a success, so its back-off starts afresh.
const STEADY: Span = Span::secs(1);
/// How often a name is looked up again: while one of its addresses is down, and while none is.
const RESOLVE_WHILE_DOWN: Span = Span::secs(1);
const RESOLVE_WHILE_UP: Span = Span::secs(30);
/// How long a scheduler that no one mentions or reaches is still dialled. Seeds are for ever.
const REMEMBER_FOR: Span = Span::secs(120);

#[derive(Debug, Default)]
pub(crate) struct AddressBook {
    names: BTreeMap<String, Name>,
    addresses: BTreeMap<SocketAddr, Address>,
    due: Option<Time>,
    /// The cells to dial, once the fleet is known to have several.
    chosen: Option<BTreeSet<CellName>>,
    /// Whether no scheduler answers. Seeds are then dialled whatever their cell.
    is_cut_off: bool,
}

#[derive(Debug)]
struct Name {
    addresses: Vec<SocketAddr>,
    lookup: Lookup,
    error: Option<String>,
    forget_at: Time,
    /// The cell that it was last said to lead to.
    cell: Option<CellName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lookup {
    /// The name is an address.
    Needless,
    Wanted,
    Underway,
    Done(Time),
}

#[derive(Debug)]
struct Address {
    state: DialState,
    /// Whether it is connected, and has stopped answering. Its name may lead elsewhere by now.
    is_silent: bool,
    failures: u32,
    error: Option<String>,
    /// The cell of the scheduler that last answered there.
    cell: Option<CellName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DialState {
    Resting {
        until: Time,
    },
    Dialling,
    Connected {
        id: NodeId,
        peer: Peer,
        since: Time,
    },
    /// It leads to this node itself, or to one that is connected at another address.
    Alias(NodeId),
}

/// A name at which no scheduler has answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreachable {
    /// The `host:port`.
    pub address: String,
    /// Why the last try failed, unless the first is still underway.
    pub cause: Option<String>,
}

impl Unreachable {
    /// The cause, to show.
    pub fn why(&self) -> &str {
        self.cause.as_deref().unwrap_or("nothing answers there")
    }
}

impl AddressBook {
    pub(crate) fn new(seeds: Vec<String>) -> Self {
        let mut book = Self::default();
        for seed in seeds {
            book.add(seed, None, Time::NEVER);
        }
        book
    }

    /// An earlier seed is kept for as long as it answers, as any scheduler is.
    pub(crate) fn replace_seeds(&mut self, now: Time, seeds: Vec<String>) {
        self.names.values_mut().filter(|name| name.is_seed()).for_each(|name| name.forget_at = now);
        for seed in seeds {
            self.add(seed, None, Time::NEVER);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.due
    }

    /// Notes that the scheduler `id` is alive at `name`. Returns a connection there to another
    /// life, which has most likely ended.
    pub(crate) fn learn(
        &mut self,
        now: Time,
        name: String,
        cell: &CellName,
        id: NodeId,
    ) -> Option<Peer> {
        let mut stale = None;
        for address in self.add(name, Some(cell), now + REMEMBER_FOR) {
            match self.addresses.get_mut(&address).map(|known| &mut known.state) {
                Some(DialState::Resting { until }) => *until = now,
                Some(DialState::Connected { id: other, peer, .. }) if *other != id => {
                    stale = Some(*peer)
                }
                _ => {}
            }
        }
        stale
    }

    /// Notes that the directory lists `name` in `cell`. Returns whether it has yet to be tried.
    pub(crate) fn list(&mut self, now: Time, name: String, cell: &CellName) -> bool {
        let is_untried = |known: &Address| {
            known.error.is_none()
                && matches!(known.state, DialState::Resting { .. } | DialState::Dialling)
        };
        let addresses = self.add(name.clone(), Some(cell), now + REMEMBER_FOR);
        let is_unresolved = |name: &Name| {
            matches!(name.lookup, Lookup::Wanted | Lookup::Underway) && name.error.is_none()
        };
        addresses.iter().any(|address| self.addresses.get(address).is_none_or(is_untried))
            || (addresses.is_empty() && self.names.get(&name).is_some_and(is_unresolved))
    }

    pub(crate) fn choose(&mut self, cells: BTreeSet<CellName>, is_cut_off: bool) {
        (self.chosen, self.is_cut_off, self.due) = (Some(cells), is_cut_off, Some(Time::ZERO));
    }

    pub(crate) fn is_chosen(&self, cell: &CellName) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.contains(cell))
    }

    pub(crate) fn set_cell(&mut self, address: SocketAddr, cell: CellName) {
        if let Some(known) = self.addresses.get_mut(&address) {
            known.cell = Some(cell);
        }
    }

    /// The cells that the seeds have led to.
    pub(crate) fn seeds_cells(&self) -> impl Iterator<Item = &CellName> {
        let seeds = self.names.values().filter(|name| name.is_seed());
        seeds
            .flat_map(|name| &name.addresses)
            .filter_map(|at| self.addresses.get(at)?.cell.as_ref())
    }

    /// Whether one of a name's addresses is to be dialled, or with `None`, whether any is.
    fn is_wanted(&self, name: &Name, address: Option<&SocketAddr>) -> bool {
        let Some(chosen) = &self.chosen else { return true };
        let may_be_chosen = |address: &SocketAddr| {
            let cell = self.addresses.get(address).and_then(|known| known.cell.as_ref());
            cell.is_none_or(|cell| chosen.contains(cell))
        };
        let is_useful_seed = match address {
            Some(address) => may_be_chosen(address),
            None => name.addresses.is_empty() || name.addresses.iter().any(may_be_chosen),
        };
        name.cell.as_ref().is_some_and(|cell| chosen.contains(cell))
            || (name.is_seed() && (self.is_cut_off || is_useful_seed))
    }

    fn add(&mut self, name: String, cell: Option<&CellName>, forget_at: Time) -> Vec<SocketAddr> {
        let is_full =
            self.names.len() >= 2 * limits::FLEET_SCHEDULERS && !self.names.contains_key(&name);
        if cell.is_some() && (is_full || name.len() > limits::NAME) {
            return Vec::new();
        }
        self.due = Some(Time::ZERO);
        let literal = name.parse().ok();
        let name = self.names.entry(name).or_insert_with(|| Name {
            addresses: Vec::from_iter(literal),
            lookup: if literal.is_some() { Lookup::Needless } else { Lookup::Wanted },
            error: None,
            forget_at,
            cell: None,
        });
        name.cell = cell.cloned();
        name.forget_at = name.forget_at.max(forget_at);
        name.addresses.clone()
    }

    pub(crate) fn resolved(
        &mut self,
        now: Time,
        name: &str,
        result: Result<Vec<SocketAddr>, String>,
    ) {
        let Some(name) = self.names.get_mut(name) else { return };
        name.lookup = Lookup::Done(now);
        match result {
            Ok(found) => {
                name.addresses = found.into_iter().take(limits::SCHEDULERS).collect();
                name.error = None;
            }
            Err(cause) => name.error = Some(cause),
        }
        self.due = Some(Time::ZERO);
    }

    pub(crate) fn connected(&mut self, now: Time, address: SocketAddr, id: NodeId, peer: Peer) {
        self.set(address, DialState::Connected { id, peer, since: now });
    }

    pub(crate) fn alias(&mut self, address: SocketAddr, id: NodeId) {
        self.set(address, DialState::Alias(id));
    }

    pub(crate) fn set_silent(&mut self, address: SocketAddr, is_silent: bool) {
        if let Some(known) = self.addresses.get_mut(&address) {
            known.is_silent = is_silent;
            self.due = Some(Time::ZERO);
        }
    }

    fn set(&mut self, address: SocketAddr, state: DialState) {
        if let Some(known) = self.addresses.get_mut(&address) {
            known.state = state;
            known.error = None;
        }
    }

    /// Notes that a dial failed or a connection ended. Returns whether that is news.
    pub(crate) fn closed(
        &mut self,
        now: Time,
        address: SocketAddr,
        cause: &str,
        rng: &mut Rng,
    ) -> bool {
        let Some(known) = self.addresses.get_mut(&address) else { return false };
        let ended = match known.state {
            DialState::Alias(_) => return false,
            DialState::Connected { id, since, .. } => Some((id, now - since)),
            DialState::Dialling | DialState::Resting { .. } => None,
        };
        known.failures =
            if ended.is_some_and(|(_, lasted)| lasted >= STEADY) { 0 } else { known.failures + 1 };
        let longest = (QUICKEST_RETRY * (1 << known.failures.min(16))).min(SLOWEST_RETRY);
        let resting =
            DialState::Resting { until: now + Span(rng.random_range(longest.0 / 2..=longest.0)) };
        known.state = resting;
        known.is_silent = false;
        let news = known.error.replace(cause.to_owned()).is_none_or(|last| last != cause);

        if let Some((id, _)) = ended {
            let aliases =
                self.addresses.values_mut().filter(|other| other.state == DialState::Alias(id));
            aliases.for_each(|other| other.state = resting);
            for name in self.names.values_mut().filter(|name| name.addresses.contains(&address)) {
                name.forget_at = name.forget_at.max(now + REMEMBER_FOR);
            }
        }
        self.due = Some(Time::ZERO);
        news
    }

    /// Looks up the names that are due, and returns the addresses to dial.
    pub(crate) fn advance(
        &mut self,
        now: Time,
        commands: &mut Vec<TransportCommand>,
    ) -> Vec<SocketAddr> {
        if self.due.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        self.forget(now);
        let mut wanted = BTreeSet::new();
        for name in self.names.values() {
            wanted
                .extend(name.addresses.iter().filter(|at| self.is_wanted(name, Some(at))).copied());
        }
        let mut wake_at = |at: Time| self.due = Some(self.due.map_or(at, |due| due.min(at)));
        for (text, name) in &mut self.names {
            let healthy = !name.addresses.is_empty()
                && name.addresses.iter().filter(|address| wanted.contains(address)).all(
                    |address| {
                        answers(&self.addresses, address) && !self.addresses[address].is_silent
                    },
                );
            let interval = if healthy { RESOLVE_WHILE_UP } else { RESOLVE_WHILE_DOWN };
            match name.lookup {
                Lookup::Needless | Lookup::Underway => {}
                Lookup::Done(at) if now < at + interval => wake_at(at + interval),
                Lookup::Wanted | Lookup::Done(_) => {
                    name.lookup = Lookup::Underway;
                    commands.push(TransportCommand::Resolve(text.clone()));
                }
            }
            for &address in &name.addresses {
                let new = Address {
                    state: DialState::Resting { until: now },
                    is_silent: false,
                    failures: 0,
                    error: None,
                    cell: None,
                };
                self.addresses.entry(address).or_insert(new);
            }
        }

        let mut dials = Vec::new();
        for (&address, known) in &mut self.addresses {
            match known.state {
                // If it is wanted again, it is as good as new.
                DialState::Resting { .. } if !wanted.contains(&address) => {
                    (known.failures, known.error) = (0, None);
                }
                DialState::Resting { until } if until > now => wake_at(until),
                DialState::Resting { .. } => {
                    known.state = DialState::Dialling;
                    dials.push(address);
                }
                _ => {}
            }
        }
        dials
    }

    /// Drops what is long gone. A node that is cut off keeps everything: any of it may be the way back.
    fn forget(&mut self, now: Time) {
        if self.addresses.values().any(|known| matches!(known.state, DialState::Connected { .. })) {
            let reached = |name: &Name| {
                name.addresses.iter().any(|address| answers(&self.addresses, address))
            };
            self.names.retain(|_, name| now < name.forget_at || reached(name));
        }
        let named: BTreeSet<_> = self.names.values().flat_map(|name| &name.addresses).collect();
        self.addresses.retain(|address, known| {
            named.contains(address) || !matches!(known.state, DialState::Resting { .. })
        });
    }

    pub(crate) fn unreachable(&self) -> Vec<Unreachable> {
        let silent = self.names.iter().filter(|(_, name)| {
            self.is_wanted(name, None)
                && !name.addresses.iter().any(|address| answers(&self.addresses, address))
        });
        let describe = |(text, name): (&String, &Name)| {
            let errors =
                name.addresses.iter().map(|address| self.addresses.get(address)?.error.clone());
            let all_failed = errors
                .collect::<Option<Vec<_>>>()
                .and_then(|errors| errors.into_iter().max_by_key(String::len));
            Unreachable { address: text.clone(), cause: all_failed.or_else(|| name.error.clone()) }
        };
        silent.map(describe).collect()
    }
}

impl Name {
    fn is_seed(&self) -> bool {
        self.forget_at == Time::NEVER
    }
}

fn answers(addresses: &BTreeMap<SocketAddr, Address>, address: &SocketAddr) -> bool {
    addresses.get(address).is_some_and(|known| {
        matches!(known.state, DialState::Connected { .. } | DialState::Alias(_))
    })
}
