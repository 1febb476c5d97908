//! Ending a client's work early: on its user's wish, or because the fleet has dismissed it.

use spadger_core::{Span, Time, printable};
use spadger_machine::Outbox;
use spadger_wire::{FromClient, Status};

use super::{Client, Dismissal};
use crate::Source;
use crate::cancels::TagRanges;

/// How long a client that has been dismissed waits to hear how its running tasks have ended.
const WIND_UP_WITHIN: Span = Span::secs(2);

impl<S: Source> Client<S> {
    /// Cancels every task in the usual way, so that those which have ended keep their outcomes.
    pub(super) fn take_dismissal(&mut self, now: Time, reason: &str, out: &mut Outbox) {
        if self.dismissal.is_none() {
            let reason = printable(reason);
            self.backlog.source.dismissed(&reason);
            self.dismissal = Some(Dismissal { reason, wind_up_by: now + WIND_UP_WITHIN });
            self.cancel(now, &TagRanges::all(), out);
        }
    }

    /// Leaves after a dismissal, once there is no more to hear or the time is up.
    pub(super) fn wind_up(&mut self, now: Time, by: Time, out: &mut Outbox) {
        if !self.is_idle() && !self.routes.is_empty() && now < by {
            return;
        }
        let adopted = self.failovers.iter_mut().map(|failover| &mut failover.table);
        for table in self.routes.iter_mut().map(|(_, route)| &mut route.table).chain(adopted) {
            for id in table.select(|_| true) {
                let task = table.remove(id).expect("the task was just selected");
                self.backlog.give_up(now, task, Status::Cancelled);
            }
        }
        self.close(now, out);
    }

    /// Gives up every task. Each scheduler stops what it has of them, and then hangs up.
    pub(super) fn close(&mut self, now: Time, out: &mut Outbox) {
        self.closed = true;
        self.backlog.values.free_all();
        self.backlog.values.holders.advance(now, &self.routes, out);
        for failover in self.failovers.drain(..) {
            for adopter in failover.adopters() {
                out.send(adopter, FromClient::Close(failover.attachment));
            }
        }
        for (peer, route) in self.routes.iter_mut() {
            route.acknowledge(out);
            out.send(peer, FromClient::Close(route.attachment));
        }
    }
}
