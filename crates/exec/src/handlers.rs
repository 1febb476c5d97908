//! A worker's handlers that are processes: its own, and those that clients have brought.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{BroughtHandler, Data, DataOwner, HandlerProtocol, limits};
use tokio::task::spawn_local;

use crate::Python;
use crate::framed_handler::FramedHandler;
use crate::line_handler::LineHandler;
use crate::process_pool::Recipe;
use crate::resource_variables::Variables;
use crate::scratch::Disk;

/// How long a brought handler's process is kept without a call. Loading it again may be slow.
const KEPT_FOR: Span = Span::secs(300);
/// The idle ones that are kept for that long, for each slot.
const KEPT_PER_SLOT: usize = 2;
/// How long those beyond that are kept, so that clients who take turns do not keep starting processes.
const SURPLUS_KEPT_FOR: Span = Span::secs(2);
const EXPIRE_EVERY: Span = Span::secs(1);

/// One handler's processes. Those that are idle end when the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) enum Processes {
    Lines(Rc<LineHandler>),
    Frames(Rc<FramedHandler>),
}

/// The handlers that clients have brought.
#[derive(Debug)]
pub(crate) struct Brought {
    /// Each client's handlers, the least recently used first.
    by_client: BTreeMap<(TenantId, DataOwner), Vec<(BroughtHandler, Processes)>>,
    disk: Disk,
    slots: u32,
    /// When to look for idle processes to end, while there are any handlers.
    expire_at: Option<Time>,
}

impl Processes {
    pub(crate) fn new(protocol: HandlerProtocol, recipe: Recipe) -> Self {
        match protocol {
            HandlerProtocol::Lines => Self::Lines(LineHandler::new(recipe)),
            HandlerProtocol::Frames => Self::Frames(FramedHandler::new(recipe)),
        }
    }

    /// Starts a process for each slot, so that the first calls need not wait.
    pub(crate) fn start_ahead(&self, variables: Variables) {
        match self.clone() {
            Self::Lines(handler) => spawn_local(handler.start_ahead(variables)),
            Self::Frames(handler) => spawn_local(handler.start_ahead(variables)),
        };
    }

    /// Since when each idle process has been so. A local Python pool's processes last as long as it does.
    fn idle_since(&self) -> Vec<Time> {
        match self {
            Self::Lines(handler) => handler.pool.idle_since(),
            Self::Frames(handler) if handler.pool.python().is_some_and(|it| it.shares_output) => {
                Vec::new()
            }
            Self::Frames(handler) => handler.pool.idle_since(),
        }
    }

    fn end_idle_since(&self, time: Time) {
        match self {
            Self::Lines(handler) => handler.pool.end_idle_since(time),
            Self::Frames(handler) => handler.pool.end_idle_since(time),
        }
    }
}

impl Brought {
    pub(crate) fn new(disk: Disk, slots: u32) -> Self {
        Self { by_client: BTreeMap::new(), disk, slots, expire_at: None }
    }

    /// The processes of the handler in `data`, if it has one. They start as calls need them.
    ///
    /// With `python`, the client brings only files: it is the worker that says what to start.
    pub(crate) fn get(&mut self, data: &Data, python: Option<&Python>) -> Option<Processes> {
        let wanted = data.handler.as_ref()?;
        self.expire_at.get_or_insert(Time::ZERO);
        let known = self.by_client.entry((data.tenant, data.owner)).or_default();
        if let Some(place) = known.iter().position(|(handler, _)| handler == wanted) {
            known[place..].rotate_left(1);
        } else {
            // The one that was used longest ago ends.
            if known.len() == limits::BROUGHT_HANDLERS {
                known.remove(0);
            }
            let script =
                python.map_or(OsStr::from_bytes(&wanted.command), |python| &python.command);
            let recipe = Recipe {
                name: wanted.name.clone(),
                script: script.into(),
                // With Python, it is the worker that says what to start, and so in what.
                setting: if python.is_some() { Default::default() } else { wanted.setting.clone() },
                python: python.cloned(),
                disk: self.disk.clone(),
                slots: self.slots,
                tenant: data.tenant,
            };
            known.push((wanted.clone(), Processes::new(wanted.protocol, recipe)));
        }
        known.last().map(|(_, processes)| processes.clone())
    }

    pub(crate) fn end(&mut self, tenant: TenantId, owner: DataOwner) {
        self.by_client.remove(&(tenant, owner));
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.expire_at
    }

    /// Ends the processes that have been idle for too long.
    pub(crate) fn expire(&mut self, now: Time) {
        let handlers = || self.by_client.values().flatten().map(|(_, processes)| processes);
        let idle_since = handlers().flat_map(Processes::idle_since).collect();
        if let Some(time) = last_to_end(idle_since, now, self.slots as usize * KEPT_PER_SLOT) {
            handlers().for_each(|processes| processes.end_idle_since(time));
        }
        self.expire_at = (!self.by_client.is_empty()).then_some(now + EXPIRE_EVERY);
    }
}

/// Of the times since which processes have been idle, the latest whose process is to end.
fn last_to_end(mut idle_since: Vec<Time>, now: Time, most_kept: usize) -> Option<Time> {
    idle_since.sort_unstable();
    let mut newest_first = idle_since.into_iter().rev().enumerate();
    let is_over = |&(newer, since): &(usize, Time)| {
        now - since >= if newer < most_kept { KEPT_FOR } else { SURPLUS_KEPT_FOR }
    };
    newest_first.find(is_over).map(|(_, since)| since)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn surplus_processes_end_soon_and_the_rest_after_five_minutes() {
        let at = |secs| Time::ZERO + Span::secs(secs);
        let last = |now| last_to_end([13, 10, 12, 11].map(at).into(), at(now), 2);
        assert_eq!(last(11), None);
        assert_eq!(last(12), Some(at(10)));
        assert_eq!(last(311), Some(at(11)));
        assert_eq!(last(313), Some(at(13)));
    }
}
