//! Producers that wait, because the workers have no room for more of this client's values.
//!
//! A producer that is turned away tries a few other workers, and then waits. Some go again whenever a
//! value is freed or made. If nothing that could free a value is under way, waiting would never end.
//! Producers then run without leave to keep their answers, which come to the client, until a value is freed.

use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_wire::Class;

use super::inputs::keeps_answer;
use super::{Backlog, OFFER_AGAIN_AFTER};
use crate::Source;
use crate::suspects::Site;
use crate::table::Pending;

/// The workers that a producer tries before it waits.
const MOST_TRIED: usize = 8;
/// How many go again at a time. With more than one, their number grows for as long as they find room.
const AT_A_TIME: usize = 2;
/// How long nothing must be under way. The source may be about to submit a consumer.
const STUCK_AFTER: Span = Span::secs(1);

/// The producers themselves are among the delayed tasks, and are never due.
#[derive(Debug, Default)]
pub(super) struct RoomWait {
    /// It is set while any waits.
    pub(super) look_at: Option<Time>,
    /// When a value could last have been freed.
    hopeful_at: Time,
    is_given_up: bool,
}

impl<S: Source> Backlog<S> {
    /// Takes back a producer that the worker at `site` has no room for.
    pub(super) fn wait_for_room(&mut self, now: Time, task: Pending, site: Option<Site<'_>>) {
        let mut tried = task.terms.class.avoided().to_vec();
        tried.extend(site.map(|site| site.profile.name.clone()));
        if task.cancelled || self.room.is_given_up {
            let class = not_keeping(&task.terms.class);
            self.restore(now, task.with_class(class));
        } else if site.is_some() && !task.is_out_of_workers && tried.len() < MOST_TRIED {
            let class = task.terms.class.avoiding(tried);
            self.restore(now, task.with_class(class));
        } else {
            if self.room.look_at.is_none() {
                self.values.evacuate_fetched();
                (self.room.look_at, self.room.hopeful_at) = (Some(now + OFFER_AGAIN_AFTER), now);
            }
            let class = task.terms.class.avoiding(Vec::new());
            let task = Pending { is_out_of_workers: false, ..task.with_class(class) };
            self.delayed.insert((Time::NEVER, task.spec.tag), task);
        }
    }

    /// Looks at a new job that lists no value.
    #[inline]
    pub(super) fn admit_producers(&mut self) {
        if self.room.is_given_up && keeps_answer(&self.terms.class) {
            let class = not_keeping(&self.terms.class);
            Rc::make_mut(&mut self.terms).class = class;
        }
    }

    pub(super) fn let_producers_try(&mut self) {
        let waiting = self.delayed.extract_if((Time::NEVER, 0).., |_, _| true);
        self.ready.extend(waiting.take(AT_A_TIME).map(|(_, task)| task));
    }

    /// Lets producers go on, if a value has been freed or their time is up.
    pub(crate) fn tend_room(&mut self, now: Time) {
        if std::mem::take(&mut self.values.has_freed) {
            (self.room.is_given_up, self.room.hopeful_at) = (false, now);
            self.let_producers_try();
        }
        if self.room.look_at.is_none_or(|at| now < at) {
            return;
        }
        self.values.evacuate_fetched();
        if self.values.has_running_consumers(&self.delayed) || self.values.is_any_being_fetched() {
            self.room.hopeful_at = now;
        }
        let has_waiting = self.delayed.range((Time::NEVER, 0)..).next().is_some();
        self.room.look_at = has_waiting.then_some(now + OFFER_AGAIN_AFTER);
        if has_waiting && now - self.room.hopeful_at >= STUCK_AFTER {
            tracing::debug!("no room will come, so answers go to the client");
            (self.room.is_given_up, self.room.look_at) = (true, None);
            for task in self.delayed.split_off(&(Time::NEVER, 0)).into_values() {
                self.wait_for_room(now, task, None);
            }
        }
    }
}

fn not_keeping(class: &Class) -> Class {
    let mut class = class.avoiding(Vec::new());
    if let Some(data) = &mut class.data {
        Arc::make_mut(data).keeps_answer = false;
    }
    class
}
