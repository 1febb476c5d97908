//! Liveness: pinging a node's peers, and giving up on the silent ones.

use spadger_protocol::{Input, Machine, Peer, Role, Span, Time, earliest};

use super::{Connection, Node, Side, Stage};
use crate::Command;
use crate::suspicion::{Pulse, Verdict};

/// How long a peer may be silent in the middle of a greeting.
const GREETING_SILENCE: Span = Span::secs(3);
/// The idle ping interval for each of a scheduler's connections, which holds it to 50 a second.
const KEEP_ALIVE_EACH: Span = Span::millis(20);
pub(super) const MIN_KEEP_ALIVE: Span = Span::millis(500);
/// NATs and firewalls commonly forget a UDP flow after 30 s.
const MAX_KEEP_ALIVE: Span = Span::secs(25);
/// How much longer than the dialler the listener lets a link be quiet, at most.
const LISTENERS_LAG: Span = Span::secs(2);
/// The longest that a node goes without word from any scheduler before it pings one. If they all
/// restart, that is how it finds out, and they wait only a little longer for their workers.
const MAX_SOLITUDE: Span = Span::secs(5);

impl<M: Machine> Node<M> {
    pub(super) fn keep_alive(&self) -> Span {
        (KEEP_ALIVE_EACH * self.up.len().next_power_of_two() as u64)
            .clamp(MIN_KEEP_ALIVE, MAX_KEEP_ALIVE)
    }

    /// The scheduler that has been quiet for longest, and after how much quiet it is to be pinged.
    fn next_in_turn(&self) -> Option<(Peer, Span)> {
        let pulses =
            self.peers(Side::Dialled).map(|peer| (peer, self.connections[peer.0 as usize].pulse));
        let latest = pulses.clone().map(|(_, pulse)| pulse.heard()).max()?;
        let (peer, pulse) =
            pulses.filter(|(_, pulse)| !pulse.is_owed()).min_by_key(|(_, pulse)| pulse.heard())?;
        Some((peer, latest + MAX_SOLITUDE - pulse.heard()))
    }

    /// Workers may have given up on a scheduler that was frozen, and it would report their tasks
    /// lost. Hanging up first makes even a client that was frozen with it ask the workers instead.
    pub(super) fn wake_from_freeze(&mut self, now: Time) {
        let is_client = |connection: &Connection| matches!(&connection.stage, Stage::Up(_, hello) if hello.role == Role::Client);
        let clients: Vec<_> = self
            .up
            .values()
            .copied()
            .filter(|peer| is_client(&self.connections[peer.0 as usize]))
            .collect();
        for client in clients {
            self.close(now, client, "the scheduler was frozen".into());
        }
        self.connections.iter_mut().for_each(|(_, connection)| connection.pulse.hear(now));
        self.check_at = Some(now);
        self.notify(now, Input::Thawed);
    }

    pub(super) fn check_by(&mut self, at: Time) {
        self.check_at = earliest(self.check_at, Some(at));
    }

    /// Pings the peers that are due a ping, and gives up on those that have been silent too long.
    pub(super) fn check(&mut self, now: Time, stalled: Span) {
        self.patience.relax(now);
        let (mut silent, mut next) = (Vec::new(), Time::NEVER);
        // The dialler keeps an idle link alive. The listener pings only when that stops.
        let listeners_quiet = self.keep_alive() + self.keep_alive().min(LISTENERS_LAG);
        let in_turn = self.next_in_turn();
        for (index, connection) in &mut self.connections {
            let peer = Peer(index as u32);
            let (id, timeout, quiet) = match &connection.stage {
                Stage::Closed => continue,
                Stage::Up(_, hello) => {
                    let timeout = self.patience.timeout(
                        &self.hello.role,
                        &hello.role,
                        self.up.len(),
                        connection.round_trip,
                    );
                    let quiet = match connection.side {
                        _ if self.machine.depends_on(peer) => timeout / Pulse::BEATS,
                        Side::Dialled => match in_turn {
                            Some((next, quiet)) if next == peer => quiet.min(connection.keep_alive),
                            _ => connection.keep_alive,
                        },
                        Side::Accepted => listeners_quiet,
                    };
                    (Some(hello.id), timeout, quiet)
                }
                _ if now >= connection.greet_by => {
                    silent.push((peer, "nothing answers there".into()));
                    continue;
                }
                _ => {
                    next = next.min(connection.greet_by);
                    (None, GREETING_SILENCE, MIN_KEEP_ALIVE)
                }
            };
            connection.pulse.excuse(now, stalled);
            match connection.pulse.check(now, timeout, quiet) {
                Verdict::Wait { until } => next = next.min(until),
                Verdict::Ping { next: until } => {
                    next = next.min(until);
                    self.commands.push(Command::Ping(peer));
                }
                Verdict::GiveUp => {
                    id.inspect(|&id| self.patience.suspect(now, id, timeout));
                    silent.push((peer, format!("silent for {} ms", timeout.0 / 1_000_000)));
                }
            }
        }
        if next < Time::NEVER {
            // A check visits every connection, so the more there are, the less often it runs.
            self.check_by(next.max(now + Span::micros(20) * self.connections.len() as u64));
        }
        for (peer, cause) in silent {
            self.close(now, peer, cause);
        }
    }
}
