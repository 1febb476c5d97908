//! The flags of `worker`, `up` and `allocate` that say what a worker runs besides synthetic tasks.

use std::ffi::OsString;
use std::path::PathBuf;

use spadger_exec::{Handler, Python, WorkerSpec};
use spadger_os::invocation;
use spadger_wire::{HandlerProtocol, Profile, Resource};

use super::failure::{Failure, Fallible};
use super::values;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct ExecutionArgs {
    /// Let every holder of a key to the fleet run any command here, as this user
    #[arg(long, env = "SPADGER_ALLOW_COMMANDS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) allow_commands: bool,
    /// Keep a process of this shell command for each slot, to answer calls of NAME on descriptors 3
    /// and 4. Repeatable
    #[arg(long, env = "SPADGER_FRAMED_HANDLER", value_name = "NAME=COMMAND", value_parser = values::handler)]
    framed_handler: Vec<(String, String)>,
    /// The same, for a handler that speaks in lines on its standard input and output
    #[arg(long, env = "SPADGER_HANDLER", value_name = "NAME=COMMAND", value_parser = values::handler)]
    handler: Vec<(String, String)>,
    /// Let every holder of a key to the fleet run any Python call here, as this user. The interpreter
    /// needs the spadger package [default: the one that this command came with, or python3]
    #[arg(long, env = "SPADGER_PYTHON", value_name = "INTERPRETER")]
    python: Option<Option<OsString>>,
    /// What a worker has that tasks can need: an amount, such as mem=64GiB or licences=4, or devices,
    /// such as 'gpus=[0,1]'. Repeat it, or separate several with semicolons [default: the mem and gpus that are found]
    #[arg(long, env = "SPADGER_RESOURCE", value_name = "NAME=AMOUNT", value_delimiter = ';')]
    resource: Vec<Resource>,
    /// The most of clients' files and blobs that a worker keeps on disk
    #[arg(long, env = "SPADGER_CACHE_SIZE", value_name = "SIZE", default_value = "16GiB", value_parser = values::bytes)]
    cache_size: u64,
    /// Where a worker keeps those, and its tasks' scratch folders [default: the temporary folder]
    #[arg(long, env = "SPADGER_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// A file or folder that tenants' tasks must not see, besides keys and each other's files. Repeat
    /// it, or separate several with colons
    #[arg(long, env = "SPADGER_HIDE", value_name = "PATH", value_delimiter = ':')]
    hide: Vec<PathBuf>,
    /// Run tenants' tasks unconfined, so that they can read all that this user can, keys included
    #[arg(long, env = "SPADGER_TRUST_TENANTS", conflicts_with = "hide", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) trust_tenants: bool,
}

impl ExecutionArgs {
    /// Whether it runs anything.
    pub(super) fn any(&self) -> bool {
        self.allow_commands || self.python.is_some() || self.handlers().next().is_some()
    }

    /// The handlers, by name.
    pub(super) fn handlers(&self) -> impl Iterator<Item = (String, Handler)> {
        let kinds = [
            (HandlerProtocol::Frames, &self.framed_handler),
            (HandlerProtocol::Lines, &self.handler),
        ];
        kinds.into_iter().flat_map(|(protocol, handlers)| {
            handlers.iter().map(move |(name, command)| {
                (name.clone(), Handler::Process(protocol, command.into()))
            })
        })
    }

    /// The interpreter whose calls it takes, if it takes any.
    pub(super) fn interpreter(&self) -> Option<OsString> {
        self.python.clone().map(|named| named.unwrap_or_else(invocation::python))
    }

    /// These flags again, for a worker elsewhere. `--python` is left to the caller.
    pub(super) fn words(&self) -> Vec<OsString> {
        let mut words = vec![format!("--cache-size={}", self.cache_size).into()];
        let switches =
            [("--allow-commands", self.allow_commands), ("--trust-tenants", self.trust_tenants)];
        words.extend(switches.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
        for (flag, handlers) in
            [("--framed-handler", &self.framed_handler), ("--handler", &self.handler)]
        {
            words
                .extend(handlers.iter().map(|(name, line)| format!("{flag}={name}={line}").into()));
        }
        words.extend(resource_words(&self.resource));
        for (flag, paths) in [("--cache-dir=", self.cache_dir.as_slice()), ("--hide=", &self.hide)]
        {
            words.extend(
                paths.iter().map(|path| OsString::from_iter([flag.as_ref(), path.as_os_str()])),
            );
        }
        words
    }

    /// How such a worker would describe itself on another host, whose folders cannot be checked here.
    pub(super) fn profile_elsewhere(&self, spec: WorkerSpec) -> Fallible<Profile> {
        let without_folders = Self { cache_dir: None, hide: Vec::new(), ..self.clone() };
        without_folders.add_to(spec)?.profile().map_err(Failure::usage)
    }

    /// `spec` with these added, if it is within the limits.
    pub(super) fn add_to(&self, spec: WorkerSpec) -> Fallible<WorkerSpec> {
        if let Some(folder) = &self.cache_dir {
            std::fs::create_dir_all(folder).map_err(|cause| {
                Failure::usage(format!("cannot use --cache-dir {}: {cause}", folder.display()))
            })?;
        }
        for path in &self.hide {
            path.metadata().map_err(|cause| {
                Failure::usage(format!("cannot use --hide {}: {cause}", path.display()))
            })?;
        }
        let mut handlers: Vec<_> = self.handlers().collect();
        if let Some(interpreter) = self.interpreter() {
            let (name, python) =
                Python::ask(interpreter, &spec.name, spec.config.slots).map_err(Failure::usage)?;
            handlers.push((name, Handler::Python(python)));
        }
        let spec = WorkerSpec {
            resources: self.resource.clone(),
            commands: self.allow_commands,
            handlers,
            cache_size: self.cache_size,
            cache_dir: self.cache_dir.clone(),
            hidden: self.hide.clone(),
            trusts_tenants: self.trust_tenants,
            ..spec
        };
        spec.profile().map_err(Failure::usage)?;
        Ok(spec)
    }
}

/// The flags that declare these resources.
pub(super) fn resource_words(resources: &[Resource]) -> impl Iterator<Item = OsString> {
    resources.iter().map(|resource| format!("--resource={resource}").into())
}
