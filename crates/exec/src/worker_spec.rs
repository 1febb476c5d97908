//! What a worker is started with.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use spadger_wire::{CellName, HandlerProtocol, Label, Profile, Resource};

use crate::{Function, Python};

/// A worker's settings.
#[derive(Clone, Debug)]
pub struct WorkerSpec {
    /// What people call it.
    pub name: String,
    /// Its home, unless it is to be given one.
    pub cell: Option<CellName>,
    /// Its slots and its timers.
    pub config: spadger_worker::WorkerConfig,
    /// How much faster than they say it runs synthetic tasks.
    pub speed: f64,
    /// Keys and values that describe it.
    pub labels: Vec<Label>,
    /// What it has besides slots.
    pub resources: Vec<Resource>,
    /// Whether it runs commands.
    pub commands: bool,
    /// Its handlers, by name.
    pub handlers: Vec<(String, Handler)>,
    /// The most bytes of blobs that it keeps.
    pub cache_size: u64,
    /// Where it makes its folder for blobs and scratch folders, if not in the temporary folder.
    pub cache_dir: Option<PathBuf>,
    /// What tenants' tasks must not see, besides keys and other tenants' files.
    pub hidden: Vec<PathBuf>,
    /// Whether tenants' tasks run unconfined, as those of the fleet key do.
    pub trusts_tenants: bool,
}

/// What answers the calls of one name.
#[derive(Clone, Debug)]
pub enum Handler {
    /// Processes that this shell command starts.
    Process(HandlerProtocol, OsString),
    /// A function of this process.
    Function(Arc<Function>),
    /// Python processes, of which each client gets its own.
    Python(Python),
}

impl WorkerSpec {
    /// The default for [`WorkerSpec::cache_size`].
    const CACHE_SIZE: u64 = 16 << 30;

    /// A worker that runs only synthetic tasks.
    pub fn plain(name: String, slots: u32) -> Self {
        let config = spadger_worker::WorkerConfig::new(slots);
        Self {
            name,
            cell: None,
            config,
            speed: 1.0,
            labels: Vec::new(),
            resources: Vec::new(),
            commands: false,
            handlers: Vec::new(),
            cache_size: Self::CACHE_SIZE,
            cache_dir: None,
            hidden: Vec::new(),
            trusts_tenants: false,
        }
    }

    /// How the worker describes itself, if that is within the limits.
    pub fn profile(&self) -> Result<Profile, String> {
        let handlers: Vec<_> = self.handlers.iter().map(|(name, _)| name.clone()).collect();
        if let Some(twice) = (1..handlers.len()).find(|&i| handlers[..i].contains(&handlers[i])) {
            return Err(format!("there are two handlers called `{}`", handlers[twice]));
        }
        let Self { ref name, config, ref labels, commands, .. } = *self;
        let profile = Profile {
            host: spadger_os::system::hostname(),
            cell: self.cell.clone(),
            keeps_for: config.keep_for,
            labels: labels.clone(),
            commands,
            handlers,
            resources: self.resources.clone(),
            cache_size: self.cache_size,
            ..Profile::plain(name, config.slots)
        };
        profile.check().map(|()| profile)
    }
}
