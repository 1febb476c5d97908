//! Tasks that make or take [values](crate::values), on their way to a scheduler and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;
use spadger_core::{NodeId, Span, Time};
use spadger_wire::task_io::{self, Printed};
use spadger_wire::{BlobId, Class, Needs, Outcome, Profile, Status, ValueName, limits};

use super::{Backlog, NOWHERE, OFFER_AGAIN_AFTER};
use crate::suspects::Site;
use crate::table::Pending;
use crate::values::holders::Reach;
use crate::values::{Place, inputs_of};
use crate::{Source, Terms, Trail};

/// How fast values are taken to move between workers, in bytes a second. A task waits for the workers
/// that have most of its inputs for as long as moving those would take.
const MOVING_RATE: f64 = 250e6;
/// How the cause starts, of a task that is lost for want of a value.
const LACKS_INPUT: &str = "a result that it needs cannot be had: ";

impl<S: Source> Backlog<S> {
    /// Looks at a new job that has data. If that lists values, its tasks go one by one.
    pub(super) fn admit_job(&mut self, now: Time) {
        if inputs_of(&self.terms).next().is_none() {
            return self.admit_producers();
        }
        for task in self.take_job() {
            if self.values.add_consumer(&task) {
                self.ready.push_back(task);
            } else {
                self.fail_for_input(now, task, "its client does not know of it");
            }
        }
    }

    /// Sees to it that the first task that is ready can have its values, and lists them as they are now.
    pub(super) fn prepare_first(&mut self, now: Time) {
        while let Some(first) = self.ready.front()
            && let Some(terms) = self.values.terms_of(first.spec.tag).cloned()
        {
            let task = self.ready.pop_front().expect("it was just seen");
            let mut absent = Vec::new();
            absent.extend(inputs_of(&terms).filter(|&input| !self.seek_value(now, input)));
            let cause = absent.iter().find_map(|&input| match &self.values.get(input)?.place {
                Place::Failed(cause) => Some(cause.clone()),
                _ => None,
            });
            if let Some(cause) = cause {
                self.fail_for_input(now, task, &cause);
            } else if let Some(value) = absent.first().and_then(|&it| self.values.get_mut(it)) {
                let key = (now + OFFER_AGAIN_AFTER, task.spec.tag);
                value.waiting.retain(|&(due, _)| now < due);
                value.waiting.push(key);
                self.delayed.insert(key, task);
            } else {
                let class = self.with_values(&terms, task.terms.class.avoided());
                return self.ready.push_front(task.with_class(class));
            }
        }
    }

    /// Whether a value can be had now. If it is lost, this has it made again, or gives it up.
    pub(crate) fn seek_value(&mut self, now: Time, tag: u64) -> bool {
        let value = self.values.get(tag).expect("it has a user");
        if value.place == Place::Holder {
            match self.values.holders.reach(now, value.id) {
                Reach::Through(_) => return true,
                Reach::InDoubt if self.values.can_remake(now, tag) => self.values.lose(tag),
                Reach::Gone => self.values.lose(tag),
                Reach::NotNow | Reach::InDoubt => return false,
            }
        }
        let place = self.values.get(tag).expect("it has a user").place.clone();
        let Place::Nowhere(cause) = place else { return place == Place::Client };
        self.source.restart(tag, Status::Lost);
        match self.values.remake(tag) {
            Some(attempt) => {
                tracing::debug!(tag, cause, "making a value again");
                self.ready.push_back(attempt);
            }
            None => self.complete_value(now, tag, Outcome::lost(NOWHERE, &cause)),
        }
        false
    }

    /// Gives a value's task its outcome: the value has been fetched, or is lost for good.
    pub(crate) fn complete_value(&mut self, now: Time, tag: u64, outcome: Outcome) {
        let value = self.values.get(tag).expect("it has a user");
        let Pending { terms, retries, .. } = &value.task;
        let trail = Trail { terms, input_bytes: 0, retries: *retries, worker: None, earlier: &[] };
        self.source.complete(now, tag, Outcome { ran: value.ran, ..outcome }, trail);
        self.note_end(tag, None);
    }

    /// Takes an attempt that says that its answer is kept. If it cannot be, it has failed.
    pub(super) fn keep(
        &mut self,
        now: Time,
        task: Pending,
        outcome: Outcome,
        site: Option<Site<'_>>,
    ) {
        let is_possible = |id: &BlobId| {
            id.value().is_some() && id.len <= limits::BLOB && self.values.find(*id).is_none()
        };
        let id = task_io::decode(&outcome.output).filter(is_possible);
        let Some(id) = id.filter(|_| keeps_answer(&task.terms.class)) else {
            let output =
                Printed::failure(None, "its worker has kept what it may not".into()).encode();
            return self.conclude_unusual(
                now,
                task,
                Outcome { status: Status::Failed, output, ..outcome },
                site,
            );
        };
        if let Some(site) = site.filter(|_| !self.suspects.is_empty()) {
            self.note_answer(now, &task, site, None);
        }
        self.succeeded += 1;
        let tag = task.spec.tag;
        let earlier = self.history.take(now, tag);
        if self.values.get(tag).is_none() {
            self.source.kept(tag, id.len, outcome.ran, super::trail_of(&task, site, &earlier));
        }
        self.values.add(task, id, outcome.ran, site);
        self.wake_waiting(tag);
        self.values.note_end(tag, site, &mut self.source);
        self.let_producers_try();
    }

    /// Notes that the source has had a task's outcome. That task may have used values, or made one.
    pub(super) fn note_end(&mut self, tag: u64, site: Option<Site<'_>>) {
        if self.values.get(tag).is_some() {
            self.wake_waiting(tag);
            // No worker holds an answer that has come straight here, so any name will do that is new.
            let new_id = |len| ValueName { holder: NodeId(self.rng.random()), serial: 0 }.id(len);
            self.values.conclude(tag, new_id, &mut self.source);
        }
        self.values.note_end(tag, site, &mut self.source);
    }

    fn wake_waiting(&mut self, tag: u64) {
        let waiting = self.values.get_mut(tag).map(|value| std::mem::take(&mut value.waiting));
        self.ready
            .extend(waiting.into_iter().flatten().filter_map(|key| self.delayed.remove(&key)));
    }

    fn fail_for_input(&mut self, now: Time, task: Pending, cause: &str) {
        // Down a chain, each task names the first cause.
        let cause = cause.trim_start_matches("lost: ").trim_start_matches(LACKS_INPUT);
        let outcome = Outcome::lost(NOWHERE, &format!("{LACKS_INPUT}{cause}"));
        self.failed += 1;
        self.complete(now, task, outcome, None);
    }

    /// The class of `terms`, with the values in place of their stand-ins. Unless it has a preference
    /// of its own, it prefers the workers that have the most of them.
    fn with_values(&self, terms: &Terms, avoided: &[String]) -> Class {
        let mut class = terms.class.avoiding(avoided.to_vec());
        let data = Arc::make_mut(class.data.as_mut().expect("it lists values"));
        let mut bytes_at = BTreeMap::<&str, u64>::new();
        for id in data.inputs_mut() {
            if let Some(value) = id.value().and_then(|name| self.values.get(name.serial)) {
                *id = value.id;
                for worker in value.sites.values() {
                    *bytes_at.entry(&worker.name).or_default() += id.len;
                }
            }
        }
        let most = bytes_at.values().copied().max().unwrap_or(0);
        if most > 0 && class.preference().is_none() {
            bytes_at.retain(|_, bytes| *bytes == most);
            let names = bytes_at.into_keys().take(limits::LABELS);
            let needs = Needs {
                preferred: names.map(|name| (Profile::NAME_KEY.into(), name.into())).collect(),
                prefer_wait: Span::secs(1).scale(most as f64 / MOVING_RATE),
                ..class.placement.needs.as_deref().cloned().unwrap_or_default()
            };
            class.placement.needs = needs.shared();
        }
        class
    }
}

pub(super) fn keeps_answer(class: &Class) -> bool {
    class.data.as_ref().is_some_and(|data| data.keeps_answer)
}
