//! Membership: which schedulers a node knows of, and how a scheduler tells others.

use spadger_protocol::{
    Machine, Member, Message, NodeId, Peer, Role, Span, TenantId, Time, earliest, limits,
};

use super::{Node, Side, Stage, is_scheduler};
use crate::Command;
use crate::greeting::dialable;

/// How long a scheduler gathers changes of membership before it announces them, and how often it
/// repeats itself.
const ANNOUNCE_WITHIN: Span = Span::millis(10);
const ANNOUNCE_EVERY: Span = Span::secs(60);

impl<M: Machine> Node<M> {
    pub(super) fn learn(&mut self, now: Time, address: String, id: NodeId) {
        if id != self.hello.id
            && let Some(stale) = self.addresses.learn(now, address, id)
        {
            self.commands.push(Command::Ping(stale));
        }
    }

    /// The peers on one side that hold the fleet's own key.
    pub(super) fn peers(&self, side: Side) -> impl Iterator<Item = Peer> + Clone {
        let keys = (side, TenantId::FLEET, NodeId(0))..=(side, TenantId::FLEET, NodeId(u64::MAX));
        self.up.range(keys).map(|(_, &peer)| peer)
    }

    pub(super) fn members(&self, side: Side) -> impl Iterator<Item = Member> {
        self.peers(side).filter_map(|peer| {
            let connection = &self.connections[peer.0 as usize];
            let Stage::Up(_, hello) = &connection.stage else { return None };
            let Role::Scheduler { address } = &hello.role else { return None };
            // One on this host is wherever the hearer sees this host, so its wildcard stays.
            let on_this_host =
                is_scheduler(&self.hello) && connection.remote.ip().to_canonical().is_loopback();
            Some(Member {
                id: hello.id,
                address: if on_this_host {
                    address.clone()
                } else {
                    dialable(address, connection.remote.ip())
                },
            })
        })
    }

    pub(super) fn membership_changed(&mut self, now: Time) {
        if is_scheduler(&self.hello) {
            self.announce_at = earliest(self.announce_at, Some(now + ANNOUNCE_WITHIN));
        }
    }

    /// A scheduler vouches only for those that it has dialled itself, so the dead drop out.
    pub(super) fn announcement(&self) -> Message {
        let schedulers = self.members(Side::Dialled).take(limits::SCHEDULERS).collect();
        Message::Members { schedulers, keep_alive: self.keep_alive() }
    }

    pub(super) fn announce(&mut self, now: Time) {
        (self.announce_at, self.announced_keep_alive) =
            (Some(now + ANNOUNCE_EVERY), self.keep_alive());
        let announcement = self.announcement();
        let listeners = self.up.iter().filter(|((side, ..), _)| *side == Side::Accepted);
        for peer in listeners.map(|(_, &peer)| peer).collect::<Vec<_>>() {
            self.send(now, peer, announcement.clone());
        }
    }
}
