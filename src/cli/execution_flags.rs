//! The flags of `worker` and `up` that say what a worker runs besides synthetic tasks.

use std::ffi::OsString;
use std::path::PathBuf;

use spadger_exec::{Handler, Python, WorkerSpec};
use spadger_os::invocation;
use spadger_wire::{HandlerProtocol, Resource};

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
    trust_tenants: bool,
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
        if let Some(interpreter) = &self.python {
            let interpreter = interpreter.clone().unwrap_or_else(invocation::python);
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
