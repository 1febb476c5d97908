//! Saving a client's outstanding work, and taking it up again in a later life.
//!
//! Every saved attachment comes back as a failover, just as if its scheduler had died. So workers are
//! fenced, the tasks that they name carry on, and the rest start afresh. That is safe only if the client
//! has sent nothing that its last save did not cover, which is for its owner to see to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, TaskId, Time};
use spadger_machine::Peer;
use spadger_wire::{CellName, Profile};

use super::Client;
use crate::backlog::member_terms;
use crate::failover::Failover;
use crate::gangs::{Muster, is_member, split_tag};
use crate::route::Route;
use crate::table::{Pending, PendingTable, StartKnowledge};
use crate::{SavedAttachment, SavedClient, SavedMuster, SavedState, Source, Spec, TaskRun, Terms};

impl<S: Source> Client<S> {
    /// Its outstanding work. `widen` is given each live attachment's scheduler and frontier, and returns
    /// a frontier that is no lower. Until the next save, notices up to that one need not wait for it.
    pub fn save(&mut self, mut widen: impl FnMut(Peer, u64) -> u64) -> SavedClient {
        let mut saved = SavedClient::default();
        for (peer, route) in self.routes.iter_mut() {
            let frontier = widen(peer, route.frontier);
            if route.table.len() == 0 && !route.has_had_outcomes() {
                continue;
            }
            let mut by_home = BTreeMap::from([(&route.cell, Vec::new())]);
            for (&id, worker) in &route.roster {
                by_home.entry(worker.cell.as_ref().unwrap_or(&route.cell)).or_default().push(id);
            }
            saved.attachments.push(SavedAttachment {
                attachment: route.attachment,
                epoch: 0,
                workers: by_home.into_iter().map(|(home, ids)| (home.clone(), ids)).collect(),
                kept_for: route.roster.values().map(|it| it.keeps_for).max().unwrap_or_default(),
                tasks: runs_of(&mut route.table, frontier),
            });
        }
        for failover in &mut self.failovers {
            let groups = failover.groups.iter();
            saved.attachments.push(SavedAttachment {
                attachment: failover.attachment,
                epoch: failover.epoch,
                workers: groups.map(|group| (group.home.clone(), group.workers.clone())).collect(),
                kept_for: failover.kept_for(),
                tasks: runs_of(&mut failover.table, failover.frontier),
            });
        }
        for task in self.backlog.returned().filter(|task| task.tried || is_member(task.spec.tag)) {
            let id = TaskId { index: 0, generation: 0 };
            TaskRun::add(&mut saved.returned, id, task.spec.tag, state_of(task, 0));
        }
        for (&number, Muster { task, roll, .. }) in &self.backlog.gangs.musters {
            let (tag, state) = (task.spec.tag, state_of(task, 0));
            saved.musters.push(SavedMuster { number, tag, state, roll: roll.clone() });
        }
        saved
    }

    /// Takes up the work of an earlier life. `describe` gives the task that has a tag.
    pub fn restore(
        &mut self,
        now: Time,
        saved: SavedClient,
        mut describe: impl FnMut(u64) -> (Spec, Rc<Terms>),
    ) {
        let mut members = BTreeMap::new();
        for SavedMuster { number, tag, state, roll } in saved.musters {
            let (spec, terms) = describe(tag);
            members.insert(number, (spec.clone(), member_terms(&terms)));
            let is_gathering = roll.meeting.is_none();
            let gangs = &mut self.backlog.gangs;
            gangs.open(restored(spec, &terms, state), Some((number, roll)));
            gangs.resume(now, number, is_gathering);
        }
        let mut pending = |tag, state| {
            let (spec, terms) =
                if is_member(tag) { members[&split_tag(tag).0].clone() } else { describe(tag) };
            restored(Spec { tag, ..spec }, &terms, state)
        };
        for SavedAttachment { attachment, epoch, workers, kept_for, tasks } in saved.attachments {
            let mut route = former_route(attachment, workers, kept_for);
            for run in tasks {
                run.tasks()
                    .for_each(|(id, tag)| route.table.insert_at(id, pending(tag, run.state)));
            }
            self.failovers.push(Failover::restored(route, epoch));
        }
        for run in saved.returned {
            run.tasks().for_each(|(_, tag)| self.backlog.restore(now, pending(tag, run.state)));
        }
        self.selection.has_changed = true;
        self.await_scheduler(now);
    }

    /// The tag of an outstanding task.
    pub fn tag_of(&self, attachment: Attachment, id: TaskId) -> Option<u64> {
        let own = self.routes.values().map(|route| (route.attachment, &route.table));
        let adopted = self.failovers.iter().map(|failover| (failover.attachment, &failover.table));
        let (_, table) = own.chain(adopted).find(|&(other, _)| other == attachment)?;
        let tag = table.get(id)?.spec.tag;
        if !is_member(tag) {
            return Some(tag);
        }
        // One member stands for its gang.
        let (number, place) = split_tag(tag);
        let Muster { task, roll, .. } = self.backlog.gangs.musters.get(&number)?;
        let is_first = roll.meeting.is_some() && roll.members.keys().next() == Some(&place);
        is_first.then_some(task.spec.tag)
    }
}

fn restored(spec: Spec, terms: &Rc<Terms>, state: SavedState) -> Pending {
    Pending {
        retries: state.retries,
        tried: state.was_tried,
        cancelled: state.is_cancelled,
        start: match state.has_started {
            true => StartKnowledge::NamedEarlier,
            false => StartKnowledge::Unknown,
        },
        // The frontier of a restored attachment is 1.
        number: (!state.may_start).into(),
        ..Pending::new(spec, terms)
    }
}

fn runs_of(table: &mut PendingTable, frontier: u64) -> Vec<TaskRun> {
    let mut runs = Vec::new();
    for (id, task) in table.iter_mut() {
        TaskRun::add(&mut runs, id, task.spec.tag, state_of(task, frontier));
    }
    runs
}

fn state_of(task: &Pending, frontier: u64) -> SavedState {
    SavedState {
        retries: task.retries,
        was_tried: task.tried,
        is_cancelled: task.cancelled,
        may_start: task.number < frontier,
        has_started: task.start != StartKnowledge::Unknown,
    }
}

/// A route with no tasks yet, to a scheduler that is not known. Its workers are named by their ids.
fn former_route(
    attachment: Attachment,
    workers: Vec<(CellName, Vec<NodeId>)>,
    keeps_for: Span,
) -> Route {
    let cell = workers.first().map(|(home, _)| home.clone()).unwrap_or_default();
    let mut route = Route::new(Peer(0), NodeId(0), cell, attachment);
    route.frontier = 1;
    for (home, ids) in workers {
        for id in ids {
            let profile =
                Profile { cell: Some(home.clone()), keeps_for, ..Profile::plain(id.short(), 1) };
            route.roster.insert(id, Arc::new(profile));
        }
    }
    route
}
