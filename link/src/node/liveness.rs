//! Liveness: pinging a node's peers, and giving up on the silent ones.

use spadger_protocol::{Input, Machine, Peer, Role, Span, Time, earliest};

use super::{Connection, Node, Side, Stage};
use crate::Command;
use crate::suspicion::{Pulse, Verdict};

/// How long a peer may be silent in the middle of a greeting.
const GREETING_SILENCE: Span = Span::secs(3);
/// The idle ping interval for each of a scheduler's connections, which holds it to 200 a second.
const KEEP_ALIVE_EACH: Span = Span::millis(5);
pub(super) const MIN_KEEP_ALIVE: Span = Span::millis(500);

impl<M: Machine> Node<M> {
    pub(super) fn keep_alive(&self) -> Span {
        (KEEP_ALIVE_EACH * self.up.len().next_power_of_two() as u64).max(MIN_KEEP_ALIVE)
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
        let listeners_quiet = self.keep_alive() * 2;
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
                        Side::Dialled => connection.keep_alive,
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
