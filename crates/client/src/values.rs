//! The answers that are kept on workers: where each is, what needs it, and how it could be made again.
//!
//! - A value's *users* are its source, until that releases it, and the tasks that list it and have
//!   yet to end. With none, it is freed.
//! - A value whose task has a retry left keeps that task as its *recipe*. The values that a recipe
//!   lists stay in this table even once they are freed, so that they can be made again too.
//!
//! For example, task 3 takes the value of 2, which took that of 1. All have retries, and 1 is freed
//! once 2 has ended. Then the holder of 2 dies. Task 3 waits while 1 runs again, and then 2.

pub(crate) mod fetches;
pub(crate) mod holders;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{NodeId, Span, Time};
use spadger_wire::{BlobId, Outcome, Profile, task_io};

use self::fetches::Fetches;
use self::holders::{Holders, Reach};
use crate::suspects::Site;
use crate::table::Pending;
use crate::{Source, Terms};

#[derive(Debug, Default)]
pub(crate) struct Values {
    /// By the tags of their tasks.
    all: BTreeMap<u64, Value>,
    /// The tags of those that can be had, by their ids.
    tags: BTreeMap<BlobId, u64>,
    /// The tasks that list values and have yet to end, each with its terms as its source gave them.
    consumers: BTreeMap<u64, Rc<Terms>>,
    pub(crate) holders: Holders,
    pub(crate) fetches: Fetches,
    /// Whether any has been freed, since this was last cleared.
    pub(crate) has_freed: bool,
}

#[derive(Debug)]
pub(crate) struct Value {
    /// The attempt that made it. Unless that is its recipe, it has no payload.
    pub(crate) task: Pending,
    pub(crate) ran: Span,
    pub(crate) id: BlobId,
    pub(crate) place: Place,
    /// The workers that have it: its holder, and those that have run tasks which list it.
    pub(crate) sites: BTreeMap<NodeId, Arc<Profile>>,
    /// Whether its holder wants it gone, once the client has it.
    pub(crate) is_evacuated: bool,
    /// The tasks that wait for it, by their keys among those that are delayed.
    pub(crate) waiting: Vec<(Time, u64)>,
    is_recipe: bool,
    is_released: bool,
    consumers: usize,
    /// The recipes that list it.
    recipes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// At its holder, as far as the client knows.
    Holder,
    /// At the client, and perhaps at its holder too.
    Client,
    /// It is being made again.
    Remaking,
    /// It has been freed or lost, as this says.
    Nowhere(String),
    /// It cannot be had, for this cause.
    Failed(String),
}

impl Values {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty() && self.consumers.is_empty()
    }

    #[inline]
    pub(crate) fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// Whether any task that lists values is not among those that are `delayed`.
    pub(crate) fn has_running_consumers(&self, delayed: &BTreeMap<(Time, u64), Pending>) -> bool {
        let delayed = delayed.range(..(Time::NEVER, 0));
        delayed.filter(|((_, tag), _)| self.consumers.contains_key(tag)).count()
            < self.consumers.len()
    }

    /// Whether any is on its way to the client. One that must first be made again is not.
    pub(crate) fn is_any_being_fetched(&self) -> bool {
        self.fetches
            .wanted()
            .any(|tag| self.all.get(&tag).is_some_and(|it| it.place == Place::Holder))
    }

    pub(crate) fn get(&self, tag: u64) -> Option<&Value> {
        self.all.get(&tag)
    }

    pub(crate) fn get_mut(&mut self, tag: u64) -> Option<&mut Value> {
        self.all.get_mut(&tag)
    }

    /// The tag of the value that has this id now, if it can be had.
    pub(crate) fn find(&self, id: BlobId) -> Option<u64> {
        self.tags.get(&id).copied()
    }

    /// The terms of a task that lists values, with their stand-ins.
    pub(crate) fn terms_of(&self, consumer: u64) -> Option<&Rc<Terms>> {
        self.consumers.get(&consumer)
    }

    /// Has a task use the values that it lists. It returns false, and does nothing, if any is unknown.
    pub(crate) fn add_consumer(&mut self, task: &Pending) -> bool {
        if !inputs_of(&task.terms).all(|input| self.all.contains_key(&input)) {
            return false;
        }
        for input in inputs_of(&task.terms) {
            self.value(input).consumers += 1;
            self.consumers.insert(task.spec.tag, Rc::clone(&task.terms));
        }
        true
    }

    /// Notes the value that `task` has made at `site`, for the first time or again.
    pub(crate) fn add(&mut self, mut task: Pending, id: BlobId, ran: Span, site: Option<Site<'_>>) {
        let tag = task.spec.tag;
        if let Some(terms) = self.consumers.get(&tag) {
            task.terms = Rc::clone(terms);
        }
        let is_recipe = task.has_retry();
        if is_recipe {
            inputs_of(&task.terms).for_each(|input| self.value(input).recipes += 1);
        } else {
            task.spec.payload = Default::default();
        }
        let mut value = Value {
            task,
            ran,
            id,
            place: Place::Holder,
            sites: site.map(|site| (site.id, Arc::clone(site.profile))).into_iter().collect(),
            is_evacuated: false,
            waiting: Vec::new(),
            is_recipe,
            is_released: false,
            consumers: 0,
            recipes: 0,
        };
        if let Some(Value { waiting, is_released, consumers, recipes, .. }) = self.all.remove(&tag)
        {
            value = Value { waiting, is_released, consumers, recipes, ..value };
        }
        self.all.insert(tag, value);
        self.tags.insert(id, tag);
        self.holders.add(id);
    }

    /// Notes that a task has ended, or been kept, at `site`. It frees what only that task used.
    pub(crate) fn note_end(&mut self, tag: u64, site: Option<Site<'_>>, source: &mut impl Source) {
        let mut changed = vec![tag];
        for input in self.consumers.remove(&tag).iter().flat_map(|terms| inputs_of(terms)) {
            let value = self.value(input);
            value.consumers -= 1;
            value.sites.extend(site.map(|site| (site.id, Arc::clone(site.profile))));
            changed.push(input);
        }
        self.settle(changed, source);
    }

    /// Notes that a value's task has had its outcome. If its answer is new, `new_id` names that.
    pub(crate) fn conclude(
        &mut self,
        tag: u64,
        new_id: impl FnOnce(u64) -> BlobId,
        source: &mut impl Source,
    ) {
        self.fetches.end(tag);
        let inputs = self.drop_recipe(tag);
        let value = self.value(tag);
        match source.answer_len(tag) {
            Ok(_) if value.place == Place::Holder => value.place = Place::Client,
            Ok(len) => {
                let id = new_id(len);
                (value.id, value.place) = (id, Place::Client);
                self.tags.insert(id, tag);
            }
            Err(cause) => self.vacate(tag, Place::Failed(cause)),
        }
        if self.all[&tag].is_evacuated {
            self.evacuate(tag);
        }
        self.settle(inputs, source);
    }

    pub(crate) fn release(&mut self, tag: u64, source: &mut impl Source) {
        if let Some(value) = self.all.get_mut(&tag) {
            value.is_released = true;
            self.settle(vec![tag], source);
        }
    }

    /// Has a value brought to the client, and then freed at its holder.
    pub(crate) fn evacuate(&mut self, tag: u64) {
        let value = self.value(tag);
        value.is_evacuated = true;
        let id = value.id;
        match value.place {
            Place::Holder => self.fetches.begin(tag),
            Place::Client => {
                value.sites.remove(&holders::holder_of(id));
                self.has_freed |= self.holders.remove(id);
            }
            Place::Remaking | Place::Nowhere(_) | Place::Failed(_) => {}
        }
    }

    /// Frees at their holders the values that the client has too.
    pub(crate) fn evacuate_fetched(&mut self) {
        let fetched =
            self.all.iter().filter(|(_, it)| it.place == Place::Client && !it.is_evacuated);
        for tag in fetched.map(|(&tag, _)| tag).collect::<Vec<_>>() {
            self.evacuate(tag);
        }
    }

    /// Takes it that a value's holder no longer has it.
    pub(crate) fn lose(&mut self, tag: u64) {
        let value = &self.all[&tag];
        if value.place == Place::Holder {
            let holder = holders::holder_of(value.id);
            let name = value.sites.get(&holder).map_or(holder.to_string(), |it| it.name.clone());
            self.vacate(
                tag,
                Place::Nowhere(format!(
                    "it was kept on the worker {name}, which is gone or has lost it"
                )),
            );
        }
    }

    /// The next attempt at a value that is nowhere, if its task has a retry left.
    pub(crate) fn remake(&mut self, tag: u64) -> Option<Pending> {
        let value = self.all.get_mut(&tag).filter(|value| value.is_recipe)?;
        value.place = Place::Remaking;
        let attempt = Pending::new(value.task.spec.clone(), &value.task.terms);
        let attempt = Pending { retries: value.task.retries + 1, tried: true, ..attempt };
        // From here on, it is as a consumer that it keeps its inputs in the table.
        self.add_consumer(&attempt);
        self.drop_recipe(tag);
        Some(attempt)
    }

    /// Whether a value could be made again, with every input that is not to be had at `now`.
    pub(crate) fn can_remake(&self, now: Time, tag: u64) -> bool {
        let (mut unseen, mut seen) = (vec![tag], BTreeSet::new());
        while let Some(tag) = unseen.pop() {
            let value = &self.all[&tag];
            let is_there = match value.place {
                Place::Holder => matches!(self.holders.reach(now, value.id), Reach::Through(_)),
                Place::Client | Place::Remaking => true,
                Place::Nowhere(_) | Place::Failed(_) => false,
            };
            if is_there || !seen.insert(tag) {
                continue;
            } else if !value.is_recipe {
                return false;
            }
            unseen.extend(inputs_of(&value.task.terms));
        }
        true
    }

    /// Frees the value of an attempt that the client has given up on. Its outcome may also be one
    /// that has come a second time.
    pub(crate) fn free_if_stray(&mut self, kept: &Outcome) {
        let id = task_io::decode::<BlobId>(&kept.output);
        if let Some(id) = id.filter(|&id| id.value().is_some() && self.find(id).is_none()) {
            self.holders.free_at(holders::holder_of(id), id);
        }
    }

    /// Has every value freed, as the client leaves.
    pub(crate) fn free_all(&mut self) {
        for tag in self.tags.values().copied().collect::<Vec<_>>() {
            self.vacate(tag, Place::Failed("its client has been closed".into()));
        }
    }

    pub(crate) fn check_invariants(&self) {
        let mut uses = BTreeMap::<u64, (usize, usize)>::new();
        for input in self.consumers.values().flat_map(|terms| inputs_of(terms)) {
            uses.entry(input).or_default().0 += 1;
        }
        let recipes = self.all.values().filter(|value| value.is_recipe);
        for input in recipes.flat_map(|value| inputs_of(&value.task.terms)) {
            uses.entry(input).or_default().1 += 1;
        }
        for (tag, value) in &self.all {
            assert_eq!(uses.remove(tag).unwrap_or_default(), (value.consumers, value.recipes));
            let can_be_had = matches!(value.place, Place::Holder | Place::Client);
            assert_eq!(self.find(value.id) == Some(*tag), can_be_had);
            assert!(value.place != Place::Holder || value.is_used(), "a value was not freed");
        }
        assert!(uses.is_empty(), "a value was forgotten while a task listed it");
    }

    /// Frees those of these values that have no user, and forgets those that no recipe lists either.
    fn settle(&mut self, mut tags: Vec<u64>, source: &mut impl Source) {
        while let Some(tag) = tags.pop() {
            let Some(value) = self.all.get(&tag) else { continue };
            if value.is_used() || value.place == Place::Remaking {
                continue;
            }
            self.fetches.end(tag);
            if value.place == Place::Holder || value.recipes == 0 {
                self.vacate(tag, Place::Nowhere("it has been freed".into()));
            } else {
                self.free_at_workers(tag);
            }
            if self.all[&tag].recipes == 0 {
                tags.extend(self.drop_recipe(tag));
                self.all.remove(&tag);
                source.forget(tag);
            }
        }
    }

    /// Has no more use made of a value's present id.
    fn vacate(&mut self, tag: u64, place: Place) {
        self.free_at_workers(tag);
        let value = self.value(tag);
        value.place = place;
        let id = value.id;
        self.tags.remove(&id);
    }

    fn free_at_workers(&mut self, tag: u64) {
        let value = self.value(tag);
        let (id, sites) = (value.id, std::mem::take(&mut value.sites));
        let was_held = self.holders.remove(id);
        self.has_freed |= was_held;
        // A holder that has given it up may have a copy since.
        for worker in sites.into_keys().filter(|&it| !was_held || it != holders::holder_of(id)) {
            self.holders.free_at(worker, id);
        }
    }

    /// Returns the values that the recipe listed.
    fn drop_recipe(&mut self, tag: u64) -> Vec<u64> {
        let value = self.value(tag);
        if !std::mem::take(&mut value.is_recipe) {
            return Vec::new();
        }
        value.task.spec.payload = Default::default();
        let inputs: Vec<_> = inputs_of(&value.task.terms).collect();
        inputs.iter().for_each(|&input| self.value(input).recipes -= 1);
        inputs
    }

    fn value(&mut self, tag: u64) -> &mut Value {
        self.all.get_mut(&tag).expect("a value stays while anything lists it")
    }
}

impl Value {
    fn is_used(&self) -> bool {
        !self.is_released || self.consumers > 0
    }
}

/// The tags of the values whose stand-ins these terms list.
pub(crate) fn inputs_of(terms: &Terms) -> impl Iterator<Item = u64> {
    terms.class.data.iter().flat_map(|data| data.values()).map(|name| name.serial)
}
