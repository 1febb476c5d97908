//! What a client does with each message from a scheduler.

use spadger_core::{Attachment, NodeId, Time, earliest};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{FromClient, Outcome, Status, ToClient};

use super::Client;
use super::routing::requirements;
use crate::Source;
use crate::failover::Failover;
use crate::gangs::is_member;
use crate::route::RouteCredit;
use crate::speeds;
use crate::suspects::Site;

/// The outcomes of one message that show its worker's speed. They are all from that worker.
const TIMED_PER_MESSAGE: usize = 4;

impl<S: Source> Client<S> {
    pub(super) fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: ToClient,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Some(route) = self.routes.get(from) else { return Ok(()) };
        if let ToClient::Roster { .. }
        | ToClient::Credit { .. }
        | ToClient::Silent { .. }
        | ToClient::Answering { .. }
        | ToClient::Leaving
        | ToClient::Busy(_) = message
        {
            self.note_change(&route.cell.clone());
        }
        let route = &mut self.routes[from];
        match message {
            ToClient::Outcomes { attachment, worker, outcomes } => {
                self.take_outcomes(now, from, attachment, worker, outcomes);
            }
            ToClient::Roster { version, joined, left } => {
                if joined.iter().any(|(_, profile)| profile.check().is_err()) {
                    return Err(Violation("a worker that is over the limits"));
                }
                self.backlog.source.roster_changed(&joined, &left);
                route.revise_roster(version, joined, &left, &mut self.workers, out);
                for worker in left {
                    if self.workers.get(worker).is_none() {
                        self.backlog.suspects.forget(worker);
                        self.backlog.speeds.forget(worker);
                        self.backlog.values.holders.note_struck_off(now, worker);
                    }
                }
                self.has_unusable = true;
            }
            ToClient::Credit { tasks, bytes } => {
                route.credit = RouteCredit { tasks: tasks as usize, bytes };
            }
            ToClient::Started { attachment, epoch, ids } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.started(from, epoch, ids, out);
                }
            }
            ToClient::Adopted { attachment, epoch, certain } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.adopted(now, (from, epoch), certain, &mut self.backlog);
                }
            }
            ToClient::Unanswered { attachment, epoch, silent, forgetful } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.unanswered(now, (from, epoch), silent, forgetful, &mut self.backlog);
                }
            }
            ToClient::Notice { frontier, ids } => route.note(frontier, &ids, out),
            ToClient::Silent { worker, tasks } => {
                route.set_silent(worker, true);
                self.has_unusable = true;
                if let Some(profile) = route.roster.get(&worker).filter(|_| tasks > 0) {
                    self.backlog.source.waiting_for(profile, tasks as usize);
                }
            }
            ToClient::Answering { worker } => route.set_silent(worker, false),
            ToClient::Busy(is_busy) => route.is_busy = is_busy,
            ToClient::OthersTasks(tasks) => route.others_tasks = tasks,
            ToClient::Overdue { pool, class, count, waited } => {
                self.seeks.note_overdue(from, pool, class, count, now - waited);
            }
            ToClient::Room { seek, count } => self.take_room(from, seek, count, out),
            ToClient::Recalled { is_last, ids } => {
                self.take_recalled(now, from, &ids, is_last, out)?
            }
            ToClient::SendChunk(request) => {
                let under = route.attachment;
                self.take_request(under, request);
            }
            ToClient::Chunk(chunk) => self.take_chunk(now, from, chunk, out)?,
            ToClient::Evacuate(ids) => self.evacuate(&ids),
            ToClient::Capped => self.is_capped = true,
            ToClient::Traffic(traffic) => route.traffic = Some(traffic),
            ToClient::Leaving => {
                route.leaving = true;
                self.has_unusable = true;
            }
            ToClient::ReportProgress => {
                let age = now - self.began.unwrap_or(now);
                let progress = self.backlog.progress(age, self.outstanding());
                out.send(from, FromClient::Progress(Box::new(progress)));
            }
            ToClient::Dismissed(reason) => self.take_dismissal(now, &reason, out),
            ToClient::Promised(promise) => self.backlog.prospects.set(from, promise),
            // Only the keeper that a client works for has a use for this.
            ToClient::Granted { .. } => {}
            ToClient::Census(_)
            | ToClient::Keepers(_)
            | ToClient::Call(_)
            | ToClient::Answer { .. } => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn take_outcomes(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        worker: Option<NodeId>,
        mut outcomes: Vec<Outcome>,
    ) {
        if self.has_cells && worker.is_none() && attachment == self.routes[from].attachment {
            outcomes.retain(|outcome| !self.try_elsewhere(now, from, outcome));
        }
        let has_unseen_cells = self.has_unseen_cells();
        let route = &mut self.routes[from];
        route.count_outcomes(now, outcomes.iter().map(|outcome| outcome.output.len()).sum());
        self.ack_at = earliest(self.ack_at, route.ack_at);
        let roster = &self.workers;
        let site = worker
            .and_then(|id| Some(Site { id, profile: roster.get(id)?, roster, has_unseen_cells }));
        let table = match adopted_by(&mut self.failovers, from, attachment) {
            Some(failover) => {
                let is_believed =
                    |id| worker.is_none_or(|worker| failover.believes_loss(from, worker, id));
                outcomes
                    .retain(|outcome| outcome.status != Status::Lost || is_believed(outcome.id));
                &mut failover.table
            }
            None if attachment == route.attachment => &mut route.table,
            None => return,
        };
        if are_scattered(&outcomes) {
            // Each task is then a cache miss away. In a loop this short, the misses overlap.
            for task in outcomes.iter().filter_map(|outcome| table.get(outcome.id)) {
                if !is_member(task.spec.tag) {
                    self.backlog.source.warm(task.spec.tag);
                }
            }
        }
        for outcome in
            outcomes.iter().take(TIMED_PER_MESSAGE).filter(|it| it.ran >= speeds::SHORTEST)
        {
            if let (Status::Succeeded | Status::Kept, Some(task), Some(worker)) =
                (outcome.status, table.get(outcome.id), worker)
                && !is_member(task.spec.tag)
            {
                self.backlog.speeds.note(&task.terms.class, worker, outcome.ran);
            }
        }
        let mut outcomes = outcomes.into_iter();
        self.backlog.conclude_plain(now, table, &mut outcomes, site);
        for outcome in outcomes {
            if !outcome.status.is_ending() {
                match table.get(outcome.id).map(|task| task.spec.tag) {
                    Some(tag) if is_member(tag) => {
                        self.backlog.hear_member(now, tag, attachment, outcome, site)
                    }
                    Some(tag) if outcome.status == Status::Running => {
                        self.backlog.source.output(tag, outcome.output)
                    }
                    _ => {}
                }
            } else if let Some(task) = table.remove(outcome.id) {
                self.backlog.conclude(now, task, outcome, site);
            } else if outcome.status == Status::Kept {
                self.backlog.values.free_if_stray(&outcome);
            }
        }
    }

    /// Takes back a task that one cell has turned away, if another may run it. Returns whether it did.
    fn try_elsewhere(&mut self, now: Time, from: Peer, outcome: &Outcome) -> bool {
        let route = &self.routes[from];
        let task = route.table.get(outcome.id).filter(|_| outcome.status == Status::Unplaced);
        let Some((task, Ok(index))) = task.zip(Some(self.find_cell(&route.cell))) else {
            return false;
        };
        let needs = requirements(&task.terms.class);
        self.cells[index].note_refusal(now, needs.clone());
        if !self.may_have_worker(now, &needs) {
            return false;
        }
        let task = self.routes[from].table.remove(outcome.id).expect("the task was just found");
        self.backlog.restore(now, task);
        true
    }
}

fn adopted_by(
    failovers: &mut [Failover],
    adopter: Peer,
    attachment: Attachment,
) -> Option<&mut Failover> {
    failovers
        .iter_mut()
        .find(|failover| failover.attachment == attachment && failover.is_adopted_by(adopter))
}

/// Whether the tasks seem to be from all over the table, as those of differing lengths are.
fn are_scattered(outcomes: &[Outcome]) -> bool {
    let follows = |pair: &[Outcome]| pair[1].id.index == pair[0].id.index.wrapping_add(1);
    !outcomes.windows(2).take(4).any(follows)
}
