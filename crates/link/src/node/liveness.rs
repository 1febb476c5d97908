//! Liveness: pinging a node's peers, noticing the silent ones, and in the end giving up on them.

use spadger_core::{Span, Time, earliest};
use spadger_machine::{Input, Machine, Peer};
use spadger_wire::Role;

use super::{Node, PeerConnection, Side, Stage};
use crate::detector::{LinkQuality, SilenceLimits};
use crate::heartbeat::{Heartbeat, Prognosis};
use crate::{Timeouts, TransportCommand};

/// How long a peer may be silent in the middle of a greeting.
const GREETING_SILENCE: Span = Span::secs(3);
/// The idle ping interval for each of a scheduler's connections, which holds it to 50 a second. Its
/// connections count once for each cell, so that dividing a fleet adds no pings.
const KEEP_ALIVE_EACH: Span = Span::millis(20);
pub(super) const MIN_KEEP_ALIVE: Span = Span::millis(500);
/// NATs and firewalls commonly forget a UDP flow after 30 s.
const MAX_KEEP_ALIVE: Span = Span::secs(25);
/// How much longer than the dialler the listener lets a link be quiet, at most.
const LISTENERS_LAG: Span = Span::secs(2);
/// The longest that a node goes without word from any scheduler before it pings one. If they all
/// restart, that is how it finds out, and they wait only a little longer for their workers.
/// With four schedulers, it adds nothing to the pings that keep the links alive.
const MAX_SOLITUDE: Span = Span::millis(6250);
/// A check visits every connection, so each one puts the next check off by this much.
const CHECK_COST: Span = Span::micros(20);

/// The scheduler that has been quiet for longest, and after how much quiet it is to be pinged.
#[derive(Clone, Copy)]
struct NextInTurn {
    peer: Peer,
    quiet: Span,
}

impl<M: Machine> Node<M> {
    pub(super) fn keep_alive(&self) -> Span {
        let connections = self.up.len() * self.directory.cell_count().max(1);
        (KEEP_ALIVE_EACH * connections.next_power_of_two() as u64)
            .clamp(MIN_KEEP_ALIVE, MAX_KEEP_ALIVE)
    }

    pub(super) fn check_by(&mut self, at: Time) {
        self.check_at = earliest(self.check_at, Some(at));
    }

    /// Starts the wait for a peer to acknowledge what it has just been sent.
    pub(super) fn await_answer(&mut self, now: Time, peer: Peer) {
        self.connection(peer).heartbeat.await_answer(now);
        if let Some(limits) = self.limits(&self.connections[peer.0 as usize]) {
            self.check_by(now + limits.silent_after / Heartbeat::PINGS);
        }
    }

    /// A keep-alive has been answered. A worker checks now, so that it need not wake only to find
    /// that out. A scheduler has too many connections to visit for each answer.
    pub(super) fn call_off_follow_up(&mut self, now: Time) {
        if let Role::Worker(_) = self.hello.role {
            self.check_by(now);
        }
    }

    /// Starts afresh if this node has not been running for so long that its peers may have given up.
    ///
    /// A scheduler would then report its workers' tasks as lost. Hanging up on its clients first
    /// makes them ask the workers instead, even a client that was frozen with it.
    #[inline]
    pub(super) fn notice_freeze(&mut self, now: Time) {
        if self.check_at.is_none_or(|due| now - due <= Timeouts::SOLE_SCHEDULER) {
            return;
        }
        tracing::debug!("this node was not running for a while");
        let mut clients = Vec::new();
        for (index, connection) in &mut self.connections {
            connection.heartbeat.hear(now);
            if connection.hello().is_some_and(|hello| hello.role.is_client()) {
                clients.push(Peer(index as u32));
            }
        }
        for client in clients {
            self.close(now, client, "the scheduler was frozen".into());
        }
        self.check_at = Some(now);
        self.notify(now, Input::Thawed);
    }

    /// Pings the peers that are due a ping, and gives up on those that have been silent too long.
    /// This node has itself been `stalled` for so long, which is not held against them.
    pub(super) fn check(&mut self, now: Time, stalled: Span) {
        self.detector.relax(now);
        let in_turn = self.next_in_turn();
        let peers: Vec<_> = self.connections.iter().map(|(index, _)| Peer(index as u32)).collect();
        let mut gone = Vec::new();
        let mut next = Time::NEVER;
        for peer in peers {
            match self.check_peer(now, peer, stalled, in_turn) {
                Ok(again) => next = next.min(again),
                Err(cause) => gone.push((peer, cause)),
            }
        }
        if next < Time::NEVER {
            self.check_by(next.max(now + CHECK_COST * self.connections.len() as u64));
        }
        for (peer, cause) in gone {
            self.close(now, peer, cause);
        }
    }

    /// Returns when to check the peer again, or why it is given up on.
    fn check_peer(
        &mut self,
        now: Time,
        peer: Peer,
        stalled: Span,
        in_turn: Option<NextInTurn>,
    ) -> Result<Time, String> {
        let connection = &self.connections[peer.0 as usize];
        let (quiet, greet_by) = match &connection.stage {
            Stage::Closed => return Ok(Time::NEVER),
            Stage::Up(..) => (self.longest_quiet(peer, in_turn), Time::NEVER),
            _ if now >= connection.greet_by => return Err("nothing answers there".into()),
            _ => (Some(MIN_KEEP_ALIVE), connection.greet_by),
        };
        let limits = self.limits(connection).unwrap_or(SilenceLimits::single(GREETING_SILENCE));
        let is_idle = connection.hello().is_some()
            && quiet.is_some()
            && !connection.heartbeat.is_awaiting_answer();
        let quiet = quiet.unwrap_or(limits.silent_after / Heartbeat::PINGS);
        let heartbeat = &mut self.connection(peer).heartbeat;
        heartbeat.excuse(now, stalled);
        let verdict = heartbeat.check(now, limits, quiet);
        if heartbeat.has_owed_for(now, limits.silent_after) {
            self.suspect(now, peer, limits);
        }
        match verdict {
            Prognosis::Wait { until } => Ok(until.min(greet_by)),
            Prognosis::Ping { next } if is_idle => {
                self.connection(peer).awaits_keep_alive = true;
                self.commands.push(TransportCommand::KeepAlive(peer));
                Ok(next)
            }
            Prognosis::Ping { next } => {
                self.commands.push(TransportCommand::Ping(peer));
                Ok(next.min(greet_by))
            }
            Prognosis::GiveUp => Err(format!("silent for {} ms", limits.gone_after.0 / 1_000_000)),
        }
    }

    /// Tells the machine that a peer is silent, unless it knows, or the peer is given up on at once.
    fn suspect(&mut self, now: Time, peer: Peer, limits: SilenceLimits) {
        let connection = &mut self.connections[peer.0 as usize];
        let Stage::Up(_, hello) = &connection.stage else { return };
        if connection.is_silent {
            return;
        }
        connection.is_silent = true;
        if connection.side == Side::Dialled {
            self.addresses.set_silent(connection.remote, true);
            self.choice.is_stale = true;
        }
        if !hello.role.is_client() {
            self.detector.suspect(now, hello.id, limits.silent_after);
        }
        if limits.silent_after < limits.gone_after {
            if let Role::Worker(profile) = &hello.role {
                let lost_after = self.detector.lost_after();
                tracing::warn!("worker {:?} is silent; waiting up to {lost_after}", profile.name);
            }
            self.notify(now, Input::Silent(peer));
        }
    }

    /// Tells the machine that a silent peer has been heard.
    pub(super) fn welcome_back(&mut self, now: Time, peer: Peer) {
        let connection = &mut self.connections[peer.0 as usize];
        connection.is_silent = false;
        if connection.side == Side::Dialled {
            self.addresses.set_silent(connection.remote, false);
            self.choice.is_stale = true;
        }
        let Stage::Up(_, hello) = &connection.stage else { return };
        if let Role::Worker(profile) = &hello.role {
            tracing::info!("worker {:?} answers again", profile.name);
        }
        self.detector.welcome(now, hello.id);
        self.notify(now, Input::Answering(peer));
    }

    /// How long the peer may take to answer, if it is up.
    fn limits(&self, connection: &PeerConnection) -> Option<SilenceLimits> {
        let link = LinkQuality {
            peer: &connection.hello()?.role,
            round_trip: connection.round_trip,
            its_lost_after: connection.its_lost_after,
        };
        Some(self.detector.limits(&self.hello.role, self.up.len(), link))
    }

    /// How long an idle link goes without a ping. It is `None` if work hangs on the peer.
    fn longest_quiet(&self, peer: Peer, in_turn: Option<NextInTurn>) -> Option<Span> {
        if self.machine.depends_on(peer) {
            return None;
        }
        let connection = &self.connections[peer.0 as usize];
        Some(match (connection.side, in_turn) {
            (Side::Dialled, Some(next)) if next.peer == peer => {
                next.quiet.min(connection.keep_alive)
            }
            (Side::Dialled, _) => connection.keep_alive,
            // The dialler keeps an idle link alive. The listener pings only when that stops.
            (Side::Accepted, _) => self.keep_alive() + self.keep_alive().min(LISTENERS_LAG),
        })
    }

    fn next_in_turn(&self) -> Option<NextInTurn> {
        let heartbeat = |peer: Peer| self.connections[peer.0 as usize].heartbeat;
        let latest = self.peers(Side::Dialled).map(|peer| heartbeat(peer).heard()).max()?;
        let peer = self
            .peers(Side::Dialled)
            .filter(|&peer| !heartbeat(peer).is_awaiting_answer())
            .min_by_key(|&peer| heartbeat(peer).heard())?;
        Some(NextInTurn { peer, quiet: latest + MAX_SOLITUDE - heartbeat(peer).heard() })
    }
}
