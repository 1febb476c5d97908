//! An attachment whose scheduler is gone, on its way through adoption by another.

use spadger_protocol::{
    Attachment, FromClient, NodeId, Outbox, Outcome, Peer, Source, Status, TaskId, Time,
};

use crate::backlog::Backlog;
use crate::cancels::send_cancels;
use crate::route::Route;
use crate::table::{Start, Table};

/// It takes no new tasks, and is closed once the last of its own has an outcome.
#[derive(Debug)]
pub(crate) struct Failover {
    pub(crate) attachment: Attachment,
    pub(crate) table: Table,
    pub(crate) roster: Vec<NodeId>,
    /// Orders the adoptions, so that workers can ignore a late fence from an earlier one.
    epoch: u32,
    pub(crate) adopter: Option<Peer>,
}

impl Failover {
    pub(crate) fn new(route: Route) -> Self {
        let Route { attachment, table, roster, .. } = route;
        Self { attachment, table, roster: roster.into_keys().collect(), epoch: 0, adopter: None }
    }

    pub(crate) fn entrust(&mut self, adopter: Peer, out: &mut Outbox) {
        self.lose_track();
        self.adopter = Some(adopter);
        self.epoch += 1;
        let Self { attachment, epoch, .. } = *self;
        tracing::debug!(?attachment, epoch, tasks = self.table.len(), "asking for an adoption");
        out.send(adopter, FromClient::Adopt { attachment, epoch, roster: self.roster.clone() });
    }

    /// Reports every task as lost, for want of any scheduler to adopt them.
    pub(crate) fn abandon<S: Source>(mut self, now: Time, backlog: &mut Backlog<S>) {
        self.lose_track();
        self.adopted(now, false, backlog);
    }

    fn lose_track(&mut self) {
        for (_, task) in self.table.iter_mut() {
            if task.start == Start::Tracked {
                task.start = Start::Untracked;
            }
        }
    }

    /// Notes the tasks that a worker has named, and repeats any cancel that may have been lost.
    pub(crate) fn started(&mut self, adopter: Peer, ids: Vec<TaskId>, out: &mut Outbox) {
        let mut cancelled = Vec::new();
        for id in ids {
            let Some(task) = self.table.get_mut(id) else { continue };
            task.start = Start::Tracked;
            if task.cancelled {
                cancelled.push(id);
            }
        }
        send_cancels(adopter, self.attachment, &cancelled, out);
    }

    /// Settles the tasks that no worker named. If `certain`, those never started.
    pub(crate) fn adopted<S: Source>(
        &mut self,
        now: Time,
        certain: bool,
        backlog: &mut Backlog<S>,
    ) {
        let unnamed = self.table.select(|task| task.start != Start::Tracked);
        tracing::debug!(attachment = ?self.attachment, unnamed = unnamed.len(), certain, "adopted");
        for id in unnamed {
            let task = self.table.remove(id).expect("the task was just selected");
            if certain && task.start == Start::Unknown {
                backlog.restore(now, task);
            } else {
                backlog.conclude(now, task, Outcome::bare(id, Status::Lost), None);
            }
        }
    }
}
