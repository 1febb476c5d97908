//! Taking in granted tasks.

use spadger_core::{Span, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Amounts, Claim, Class, FromWorker, Grant, Lead};

use super::Dispatcher;
use super::intake::size_of_grant;
use crate::Executor;
use crate::download::BlobOrigin;
use crate::forecast::Horizon;
use crate::grants::QueuedGrant;
use crate::lanes::WhichQueue;
use crate::ledger::Ledger;

impl<E: Executor> Dispatcher<E> {
    /// Queues the tasks of a grant, or hands back those that there is no room for.
    pub(crate) fn accept(
        &mut self,
        now: Time,
        from: Peer,
        grant: Grant,
        is_void: bool,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        self.take_in(from, size_of_grant(&grant), ledger)?;
        self.check_data(&grant)?;
        self.settle_asks(now, from, grant.answers)?;
        let Grant { attachment, client, class, weight, is_capped, answers, mut tasks } = grant;
        let is_allowed = !is_capped
            || self.stewards.receive(
                from,
                attachment.tenant,
                &Amounts::of(&class, tasks.len() as u64),
            );
        // Past a fence, the client has been told that these never started, and placed them again.
        if tasks.is_empty() || is_void {
            tracing::debug!(?attachment, "ignoring a grant that came too late");
            return Ok(());
        }
        if !is_allowed {
            tracing::debug!(?attachment, "a grant is not from its tenant's steward");
            out.send(from, FromWorker::HandBack { attachment, class, tasks });
            return Ok(());
        }
        let claim = Claim {
            tenant: attachment.tenant,
            weight,
            priority: class.placement.priority,
            slots: class.slots(),
        };
        let demand = self.demand(claim, class.resources(), class.may_borrow_memory())?;
        let lane = self.lane(now, claim, demand)?.key;
        let stays = self.keeps(&class);
        if answers == 0 && !stays && self.makes_offers() {
            // These answer an offer, which others may have taken up since.
            self.look_ahead(now, Horizon::Keep);
            let lead = if class.attempt.tracked { Lead::None } else { Lead::InTime };
            let idle = self.idle_slots(claim.priority, lead) / u64::from(claim.slots);
            if tasks.len() as u64 > idle {
                let tasks = tasks.split_off(idle as usize);
                tracing::debug!(?attachment, count = tasks.len(), "the offered slots are taken");
                out.send(from, FromWorker::HandBack { attachment, class: class.clone(), tasks });
            }
            if tasks.is_empty() {
                return Ok(());
            }
        }
        let account = ledger.open(attachment, client, from);
        ledger.account(account).add_tasks(tasks.len());
        let queue = if class.placement.policy.binds_early() {
            WhichQueue::Pinned
        } else {
            WhichQueue::Prefetched
        };
        let expires = if stays { Time::NEVER } else { now + self.pace.longest_wait() };
        let (tasks, loaded_in) = (tasks.into(), Span::ZERO);
        let grant = QueuedGrant { account, class, arrived: now, loaded_in, expires, tasks };
        let origin = BlobOrigin { scheduler: from, attachment };
        if let Some(grant) = self.load_if_needed(origin, claim, grant, ledger, out) {
            self.lanes[lane].grants(queue).push(grant);
        }
        Ok(())
    }

    /// Whether tasks of `class` stay here once they are granted, however long they wait.
    #[inline]
    fn keeps(&self, class: &Class) -> bool {
        class.placement.policy.binds_early() || self.config.is_alone
    }
}
