//! Membership: which schedulers a node knows of, and how a scheduler tells others.

use std::net::{IpAddr, SocketAddr};

use spadger_core::{NodeId, Span, TenantId, Time, earliest};
use spadger_machine::{Machine, Peer};
use spadger_wire::codec::Frame;
use spadger_wire::{Member, Role, limits};

use super::{Node, PeerIdentity, Side};
use crate::TransportCommand;

/// How long a scheduler gathers changes of membership before it announces them.
const ANNOUNCE_WITHIN: Span = Span::millis(10);
/// How soon it repeats itself. With the longest keep-alive added, that is still before a dialler
/// forgets a scheduler that it cannot reach.
const REPEAT_AFTER: Span = Span::secs(60);

impl<M: Machine> Node<M> {
    pub(super) fn hear_members(&mut self, now: Time, from: Peer, schedulers: Vec<Member>) {
        let seen_at = self.connection(from).remote.ip();
        for Member { id, address } in schedulers {
            self.learn(now, dialable(&address, seen_at), id);
        }
    }

    pub(super) fn learn(&mut self, now: Time, address: String, id: NodeId) {
        if id != self.hello.id
            && let Some(stale) = self.addresses.learn(now, address, id)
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

    pub(super) fn members(&self, side: Side) -> impl Iterator<Item = Member> {
        self.peers(side).filter_map(|peer| {
            let connection = &self.connections[peer.0 as usize];
            let hello = connection.hello()?;
            let Role::Scheduler { address } = &hello.role else { return None };
            let seen_at = connection.remote.ip();
            // One on this host is wherever the hearer sees this host, so its wildcard stays.
            let address = if self.hello.role.is_scheduler() && seen_at.to_canonical().is_loopback()
            {
                address.clone()
            } else {
                dialable(address, seen_at)
            };
            Some(Member { id: hello.id, address })
        })
    }

    pub(super) fn membership_changed(&mut self, now: Time) {
        if self.hello.role.is_scheduler() {
            self.announce_at = earliest(self.announce_at, Some(now + ANNOUNCE_WITHIN));
        }
    }

    /// A scheduler vouches only for those that it has dialled itself, so the dead drop out.
    pub(super) fn announcement(&self) -> Frame {
        let schedulers = self.members(Side::Dialled).take(limits::SCHEDULERS).collect();
        Frame::Members {
            schedulers,
            keep_alive: self.keep_alive(),
            lost_after: self.detector.lost_after(),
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
