//! What the books tell the clients that use other cells too, and the other cells themselves.

use spadger_core::{Span, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{CellSummary, Class, Endings, Outcome, Status, ToClient, limits};

use super::Books;
use super::grants::check_rights;
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::table::TaskState;

/// How long after a change clients hear of each other's tasks: at least, and for each client. Later,
/// they all crowd into the cell that was emptiest; sooner costs more messages.
const REPORT_WITHIN: Span = Span::millis(1);
const REPORT_WITHIN_EACH: Span = Span::micros(125);
/// They hear only of changes by more than one part in so many of the slots.
const PRECISION: u64 = 64;

/// When clients that compare cells are next told of each other's tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum LoadReports {
    #[default]
    Unwanted,
    UpToDate,
    Due(Time),
}

impl Books {
    /// Notes that a client uses other cells too.
    pub(crate) fn begin_comparing(&mut self, now: Time, client: Peer) {
        self.clients[client].others_tasks.get_or_insert(0);
        self.load_reports = LoadReports::Due(now);
    }

    /// The attachment's client, if it is open and that client uses other cells.
    pub(crate) fn comparing_client(&self, key: AttachmentKey) -> Option<Peer> {
        let client = self.attachments.get(key)?.client;
        self.clients[client].others_tasks.is_some().then_some(client)
    }

    /// The client's own attachment, if it may look for room for tasks of `class`.
    pub(crate) fn admit_seek(
        &self,
        client: Peer,
        class: &Class,
    ) -> Result<AttachmentKey, Violation> {
        check_rights(class, self.tenant_of(client))?;
        self.clients[client].own.ok_or(Violation::UNEXPECTED)
    }

    /// Gives tasks that have left placement back to their client, to submit in another cell.
    pub(crate) fn give_back(&mut self, client: Peer, batches: Vec<UnboundBatch>, out: &mut Outbox) {
        let mut ids = Vec::new();
        for UnboundBatch { key, mut tasks, .. } in batches {
            self.drop_stale(key, &mut tasks);
            let mut outcomes =
                tasks.iter().map(|task| Outcome::bare(task.id, Status::Unplaced)).collect();
            // They have not ended, so no tenant's counters show them.
            self.attachments[key].table.settle(
                &mut outcomes,
                TaskState::Waiting,
                &mut Endings::default(),
            );
            ids.extend(outcomes.iter().map(|outcome| outcome.id));
        }
        while ids.len() > limits::BATCH {
            let ids = ids.drain(..limits::BATCH).collect();
            out.send(client, ToClient::Recalled { is_last: false, ids });
        }
        out.send(client, ToClient::Recalled { is_last: true, ids });
    }

    /// Notes that the numbers of tasks may have changed.
    #[inline]
    pub(crate) fn note_activity(&mut self, now: Time) {
        if self.load_reports == LoadReports::UpToDate {
            self.load_reports = LoadReports::Due(
                now + REPORT_WITHIN.max(REPORT_WITHIN_EACH * self.clients.len() as u64),
            );
        }
    }

    #[inline]
    pub(crate) fn load_report_deadline(&self) -> Option<Time> {
        match self.load_reports {
            LoadReports::Due(at) => Some(at),
            LoadReports::Unwanted | LoadReports::UpToDate => None,
        }
    }

    /// Tells each client that compares cells how many tasks the others have here, if that is due.
    #[inline]
    pub(crate) fn report_load(&mut self, now: Time, out: &mut Outbox) {
        if self.load_report_deadline().is_none_or(|due| now < due) {
            return;
        }
        self.load_reports = LoadReports::Unwanted;
        let (all, slots) = (self.all_outstanding(), self.workers.total_slots());
        for peer in self.clients.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            // Past a full cell, a client does not ask how full.
            let others =
                (all - self.outstanding(peer) as u64).min(slots).try_into().unwrap_or(u32::MAX);
            let Some(told) = &mut self.clients[peer].others_tasks else { continue };
            self.load_reports = LoadReports::UpToDate;
            if u64::from(told.abs_diff(others)) > slots / PRECISION || (others == 0 && *told > 0) {
                *told = others;
                out.send(peer, ToClient::OthersTasks(others));
            }
        }
    }

    pub(crate) fn summary(&mut self) -> CellSummary {
        let slots = self.workers.total_slots();
        let granted: u64 = self.workers.iter().map(|(_, worker)| u64::from(worker.granted)).sum();
        let eighths = (granted.min(slots) * 8 + slots / 2) / slots.max(1);
        CellSummary {
            workers: self.workers.len() as u32,
            slots,
            tasks: eighths * slots / 8,
            abilities: self.workers.abilities(),
        }
    }
}
