//! A worker's handlers that are processes: its own, and those that clients have brought.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use spadger_protocol::{BroughtHandler, Data, DataOwner, HandlerProtocol, TenantId};
use tokio::task::spawn_local;

use super::framed_handler::FramedHandler;
use super::line_handler::LineHandler;
use super::process_pool::Recipe;
use super::scratch::Disk;
use crate::Python;

/// The most that one client has running at a worker. Beyond that, the one that it used longest ago ends.
const MOST_BROUGHT: usize = 8;

/// One handler's processes. Those that are idle end when the last clone is dropped.
#[derive(Clone, Debug)]
pub(super) enum Processes {
    Lines(Rc<LineHandler>),
    Frames(Rc<FramedHandler>),
}

/// The handlers that clients have brought.
#[derive(Debug)]
pub(super) struct Brought {
    /// The one that was used last comes last.
    by_client: BTreeMap<(TenantId, DataOwner), Vec<(BroughtHandler, Processes)>>,
    disk: Disk,
    slots: u32,
}

impl Processes {
    pub(super) fn new(protocol: HandlerProtocol, recipe: Recipe) -> Self {
        match protocol {
            HandlerProtocol::Lines => Self::Lines(LineHandler::new(recipe)),
            HandlerProtocol::Frames => Self::Frames(FramedHandler::new(recipe)),
        }
    }

    /// Starts a process for each slot, so that the first calls need not wait.
    pub(super) fn start_ahead(&self) {
        match self.clone() {
            Self::Lines(handler) => spawn_local(handler.start_ahead()),
            Self::Frames(handler) => spawn_local(handler.start_ahead()),
        };
    }
}

impl Brought {
    pub(super) fn new(disk: Disk, slots: u32) -> Self {
        Self { by_client: BTreeMap::new(), disk, slots }
    }

    /// The processes of the handler in `data`, if it has one. They start as calls need them.
    ///
    /// With `python`, the client brings only files: it is the worker that says what to start.
    pub(super) fn get(&mut self, data: &Data, python: Option<&Python>) -> Option<Processes> {
        let wanted = data.handler.as_ref()?;
        let known = self.by_client.entry((data.tenant, data.owner)).or_default();
        if let Some(place) = known.iter().position(|(handler, _)| handler == wanted) {
            known[place..].rotate_left(1);
        } else {
            if known.len() == MOST_BROUGHT {
                known.remove(0);
            }
            let script =
                python.map_or(OsStr::from_bytes(&wanted.command), |python| &python.command);
            let recipe = Recipe {
                name: wanted.name.clone(),
                script: script.into(),
                python: python.cloned(),
                disk: self.disk.clone(),
                slots: self.slots,
            };
            known.push((wanted.clone(), Processes::new(wanted.protocol, recipe)));
        }
        known.last().map(|(_, processes)| processes.clone())
    }

    pub(super) fn end(&mut self, tenant: TenantId, owner: DataOwner) {
        self.by_client.remove(&(tenant, owner));
    }
}
