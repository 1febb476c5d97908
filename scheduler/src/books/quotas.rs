//! Passing capped tasks to their tenant's [steward](crate::quotas), and back.

use spadger_core::{Rng, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::Class;
use spadger_wire::Task;

use super::Books;
use crate::batch::AttachmentKey;
use crate::batch::UnboundBatch;
use crate::quotas::{QueueKey, QuotaContext};
use crate::table::TaskState;

impl Books {
    /// Has new tasks wait for room under their quota, or gives them back if they have none.
    #[inline]
    pub(crate) fn hold_if_capped(&mut self, batch: UnboundBatch) -> Option<UnboundBatch> {
        let tenant = &self.clients[self.attachments[batch.key].client].tenant;
        let Some(quota) = tenant.quota_for(&batch.class).filter(|_| !batch.tasks.is_empty()) else {
            return Some(batch);
        };
        let mut by_queue = Vec::<(QueueKey, Vec<Task>)>::new();
        for task in batch.tasks {
            let band = self.band_of(batch.key, task.id);
            match by_queue.iter_mut().find(|(queue, _)| queue.band == band) {
                Some((_, tasks)) => tasks.push(task),
                None => {
                    let shape = self.workers.shape_of(&batch.class);
                    by_queue.push((QueueKey { key: batch.key, band, shape }, vec![task]));
                }
            }
        }
        for (queue, tasks) in by_queue {
            let part = UnboundBatch { class: batch.class.clone(), tasks, ..batch };
            self.quotas.enqueue(tenant.id, quota, queue, part);
        }
        None
    }

    /// Counts a batch that is about to be granted. Any tasks that its quota has no room for are taken
    /// out, and wait again. Returns whether it has a quota.
    #[inline]
    pub(super) fn charge(&mut self, batch: &mut UnboundBatch, worker: Peer) -> bool {
        let tenant = &self.clients[self.attachments[batch.key].client].tenant;
        let Some(quota) = tenant.quota_for(&batch.class) else { return false };
        let fitting = self.quotas.charge(tenant.id, quota, worker, &batch.class, batch.tasks.len());
        let tasks = batch.tasks.split_off(fitting);
        if let Some(first) = tasks.first() {
            let (key, shape) = (batch.key, self.workers.shape_of(&batch.class));
            let queue = QueueKey { key, band: self.band_of(key, first.id), shape };
            let rest = UnboundBatch { class: batch.class.clone(), tasks, ..*batch };
            self.quotas.send_back(tenant.id, quota, queue, rest);
            self.are_quotas_stale = true;
        }
        true
    }

    /// Whether an attachment's tasks of this class count against a quota.
    pub(crate) fn is_capped(&self, key: AttachmentKey, class: &Class) -> bool {
        let has_quota = |client| self.clients[client].tenant.quota_for(class).is_some();
        // An empty pool may outlive its attachment by a turn.
        !self.quotas.is_unused() && self.attachments.get(key).is_some_and(|it| has_quota(it.client))
    }

    /// The capped tasks that there is now room for.
    pub(crate) fn release_capped(
        &mut self,
        now: Time,
        workers_arrive_by: Time,
        rng: &mut Rng,
        out: &mut Outbox,
    ) -> Vec<UnboundBatch> {
        let Self { attachments, workers, quotas, .. } = self;
        let is_waiting = &|key, id| attachments[key].table.state(id) == Some(TaskState::Waiting);
        let turn = &mut QuotaContext { now, workers, workers_arrive_by, is_waiting, rng, out };
        let mut released = quotas.advance(turn);
        self.are_quotas_stale = false;
        for batch in &mut released {
            let before = batch.tasks.len();
            self.drop_stale(batch.key, &mut batch.tasks);
            self.are_quotas_stale |= batch.tasks.len() < before;
        }
        released
    }

    /// When the stewards next need a turn. It is at once if room has come free since their last.
    pub(crate) fn quota_deadline(&self) -> Option<Time> {
        if self.are_quotas_stale { Some(Time::ZERO) } else { self.quotas.deadline() }
    }
}
