//! Membership: which schedulers a node knows of, and how a scheduler tells others of its cell's.

use std::net::{IpAddr, SocketAddr};

use spadger_core::{NodeId, Span, TenantId, Time, earliest};
use spadger_machine::{Machine, Peer};
use spadger_wire::codec::Frame;
use spadger_wire::{CellName, Member, Role, limits};

use super::{Node, PeerIdentity, Side};
use crate::{GOODBYE, TransportCommand};

/// How long a scheduler gathers changes of membership before it announces them.
const ANNOUNCE_WITHIN: Span = Span::millis(10);
/// How soon it repeats itself. With the longest keep-alive added, that is still before a dialler
/// forgets a scheduler that it cannot reach.
const REPEAT_AFTER: Span = Span::secs(60);

impl<M: Machine> Node<M> {
    pub(super) fn hear_members(&mut self, now: Time, from: Peer, schedulers: Vec<Member>) {
        let seen_at = self.connection(from).remote.ip();
        let Some(cell) = self.connection(from).cell().cloned() else { return };
        for Member { id, address } in schedulers {
            self.learn(now, dialable(&address, seen_at), &cell, id);
        }
    }

    pub(super) fn meet_scheduler(&mut self, now: Time, peer: Peer, other: &Role) {
        self.choice.is_stale = true;
        if other.cell() == self.hello.role.cell() {
            self.membership_changed(now);
        }
        self.greet_scheduler(now, peer, other);
    }

    pub(super) fn part_from_scheduler(
        &mut self,
        now: Time,
        cell: &CellName,
        id: NodeId,
        cause: &str,
    ) {
        self.choice.is_stale = true;
        if self.hello.role.cell() == Some(cell) {
            self.membership_changed(now);
        }
        if self.hello.role.is_scheduler() && cause == GOODBYE {
            self.strike_off(now, cell, id);
        }
    }

    pub(super) fn learn(&mut self, now: Time, address: String, cell: &CellName, id: NodeId) {
        if id != self.hello.id
            && let Some(stale) = self.addresses.learn(now, address, cell, id)
        {
            if self.connection(stale).is_silent {
                self.close(now, stale, "another scheduler has its address now".into());
            } else {
                self.commands.push(TransportCommand::Ping(stale));
            }
        }
    }

    /// The peers on one side that hold the fleet's own key, except workers.
    pub(super) fn peers(&self, side: Side) -> impl Iterator<Item = Peer> {
        let with_id = |id| PeerIdentity { side, tenant: TenantId::FLEET, id: NodeId(id) };
        self.up.range(with_id(u64::MIN)..=with_id(u64::MAX)).map(|(_, &peer)| peer)
    }

    pub(super) fn is_connected_to(&self, id: NodeId) -> bool {
        let on = |side| PeerIdentity { side, tenant: TenantId::FLEET, id };
        [Side::Dialled, Side::Accepted].into_iter().any(|side| self.up.contains_key(&on(side)))
    }

    /// The peer, if it is a scheduler.
    pub(super) fn member(&self, peer: Peer) -> Option<Member> {
        let connection = &self.connections[peer.0 as usize];
        let hello = connection.hello()?;
        let Role::Scheduler { address, .. } = &hello.role else { return None };
        let locate = if self.hello.role.is_scheduler() { for_others } else { dialable };
        Some(Member { id: hello.id, address: locate(address, connection.remote.ip()) })
    }

    /// The schedulers of a scheduler's own cell.
    pub(super) fn cellmates(&self, side: Side) -> impl Iterator<Item = Member> {
        let is_cellmate =
            |peer: &Peer| self.connections[peer.0 as usize].cell() == self.hello.role.cell();
        self.peers(side).filter(is_cellmate).filter_map(|peer| self.member(peer))
    }

    pub(super) fn membership_changed(&mut self, now: Time) {
        if self.hello.role.is_scheduler() {
            self.announce_at = earliest(self.announce_at, Some(now + ANNOUNCE_WITHIN));
        }
    }

    /// A scheduler vouches only for those that it has dialled itself, so the dead drop out.
    pub(super) fn announcement(&self) -> Frame {
        let schedulers = self.cellmates(Side::Dialled).take(limits::SCHEDULERS).collect();
        Frame::Members {
            schedulers,
            keep_alive: self.keep_alive(),
            lost_after: self.detector.lost_after(),
            has_other_cells: self.has_other_cells(),
        }
    }

    pub(super) fn announce(&mut self, now: Time) {
        self.announce_at = None;
        self.announced_keep_alive = self.keep_alive();
        let announcement = self.announcement();
        let diallers = self.up.iter().filter(|(identity, _)| identity.side == Side::Accepted);
        for peer in diallers.map(|(_, &peer)| peer).collect::<Vec<_>>() {
            self.announce_to(now, peer, announcement.clone());
        }
    }

    pub(super) fn announce_to(&mut self, now: Time, dialler: Peer, announcement: Frame) {
        self.connection(dialler).announce_again_at = now + REPEAT_AFTER;
        self.send(now, dialler, announcement);
    }
}

/// A scheduler's address for others to dial. One that listens on every interface is where it is seen.
pub(super) fn dialable(address: &str, seen_at: IpAddr) -> String {
    match address.parse::<SocketAddr>() {
        Ok(wildcard) if wildcard.ip().is_unspecified() => {
            SocketAddr::new(seen_at.to_canonical(), wildcard.port()).to_string()
        }
        _ => address.to_owned(),
    }
}

/// A scheduler's address to pass on. One on this host is wherever the hearer sees this host, so its
/// wildcard stays.
pub(super) fn for_others(address: &str, seen_at: IpAddr) -> String {
    if seen_at.to_canonical().is_loopback() {
        address.to_owned()
    } else {
        dialable(address, seen_at)
    }
}
