//! The settings of a worker inside this process.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use spadger_exec::{Function, Handler, Python, WorkerSpec, with_discovered};
use spadger_os::{cores, default_worker_name};
use spadger_wire::{Amount, CellName, HandlerProtocol, Resource, Supply};
use tokio::runtime;

use crate::{Blobs, Error};

/// A worker's settings, for [`WorkerBuilder::join`] or [`Fleet::local`](crate::Fleet::local).
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder {
    spec: WorkerSpec,
    name: Option<String>,
    cell: Option<String>,
}

impl WorkerBuilder {
    pub(crate) fn new() -> Self {
        Self { spec: WorkerSpec::plain(String::new(), cores() as u32), name: None, cell: None }
    }

    /// What `spadger status` calls it. By default, the host's name and a random suffix.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The cell to be in. By default, it is given the one that has fewest workers.
    pub fn cell(mut self, name: impl Into<String>) -> Self {
        self.cell = Some(name.into());
        self
    }

    /// How many tasks it runs at once.
    pub fn slots(mut self, slots: u32) -> Self {
        self.spec.config.slots = slots;
        self
    }

    /// Adds a label, which tasks can [require](crate::Job::require).
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.labels.push((key.into(), value.into()));
        self
    }

    /// Declares an amount of something that tasks can [need](crate::Job::need), such as `licences`.
    ///
    /// Unless they are declared, it has the `mem`, in bytes, and the `gpus` that this process may use.
    pub fn resource(self, name: impl Into<String>, amount: f64) -> Self {
        let name = name.into();
        let supply = Supply::Amount(Amount::of_resource(&name, amount));
        self.declare(Resource::new(name, supply))
    }

    /// Declares devices that tasks can [need](crate::Job::need), such as `gpus`. A process is told which it has.
    pub fn devices(
        self,
        name: impl Into<String>,
        devices: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let devices = devices.into_iter().map(Into::into).collect();
        self.declare(Resource::new(name.into(), Supply::Devices(devices)))
    }

    /// Declares a resource from text, such as `mem=64GiB` or `gpus=[0,1]`.
    pub fn parse_resource(self, text: &str) -> Result<Self, Error> {
        Ok(self.declare(text.parse().map_err(Error::Invalid)?))
    }

    /// Lets every holder of a key to the fleet run any command, as this process's user.
    pub fn allow_commands(mut self) -> Self {
        self.spec.commands = true;
        self
    }

    /// Adds an async handler, which runs on the current Tokio runtime and must not block.
    ///
    /// An error or a panic fails that one task, and a cancel or a timeout drops its future.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn handler<F, O, E>(
        self,
        name: impl Into<String>,
        handler: impl Fn(Bytes) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, E>> + Send + 'static,
        O: Into<Bytes>,
        E: Display,
    {
        self.handler_with_blobs(name, move |input, _| handler(input))
    }

    /// As [`WorkerBuilder::handler`], for a handler that is also given each call's blobs.
    pub fn handler_with_blobs<F, O, E>(
        mut self,
        name: impl Into<String>,
        handler: impl Fn(Bytes, Blobs) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, E>> + Send + 'static,
        O: Into<Bytes>,
        E: Display,
    {
        let function = Function::asynchronous(runtime::Handle::current(), move |input, blobs| {
            let call = handler(input, Blobs(blobs));
            Box::pin(async { call.await.map(Into::into).map_err(|error| format!("{error:#}")) })
        });
        self.spec.handlers.push((name.into(), Handler::Function(Arc::new(function))));
        self
    }

    /// Adds a handler that may block or compute, on the current Tokio runtime's blocking threads.
    ///
    /// An error or a panic fails that one task. A thread cannot be stopped, so after a cancel or a
    /// timeout the call runs on, without a slot.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn blocking_handler<O, E>(
        self,
        name: impl Into<String>,
        handler: impl Fn(Bytes) -> Result<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        O: Into<Bytes>,
        E: Display,
    {
        self.blocking_handler_with_blobs(name, move |input, _| handler(input))
    }

    /// As [`WorkerBuilder::blocking_handler`], for a handler that is also given each call's blobs.
    pub fn blocking_handler_with_blobs<O, E>(
        mut self,
        name: impl Into<String>,
        handler: impl Fn(Bytes, Blobs) -> Result<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        O: Into<Bytes>,
        E: Display,
    {
        let function = Function::blocking(runtime::Handle::current(), move |input, blobs| {
            handler(input, Blobs(blobs)).map(Into::into).map_err(|error| format!("{error:#}"))
        });
        self.spec.handlers.push((name.into(), Handler::Function(Arc::new(function))));
        self
    }

    /// Adds a handler in any language: a process for each slot, started by this shell command.
    ///
    /// It writes `ready` to descriptor 4, and then reads calls from descriptor 3 and answers them on 4.
    /// A call is the line `ID LENGTH` and its input. An answer is `ID ok LENGTH` or `ID error LENGTH`,
    /// and its bytes.
    pub fn framed_handler(mut self, name: impl Into<String>, command: impl Into<OsString>) -> Self {
        let handler = Handler::Process(HandlerProtocol::Frames, command.into());
        self.spec.handlers.push((name.into(), handler));
        self
    }

    /// As [`WorkerBuilder::framed_handler`], for a handler that speaks in lines.
    ///
    /// It reads each input as a line, and answers with the line `ok TEXT` or `error TEXT`.
    pub fn process_handler(
        mut self,
        name: impl Into<String>,
        command: impl Into<OsString>,
    ) -> Self {
        let handler = Handler::Process(HandlerProtocol::Lines, command.into());
        self.spec.handlers.push((name.into(), handler));
        self
    }

    /// Adds a handler of which each client gets processes of its own, in a scratch folder that has its
    /// job's [files](crate::Job::files). They share this process's standard output and error, and speak
    /// the Python package's dialect of the framed protocol.
    #[doc(hidden)]
    pub fn client_handler(mut self, name: impl Into<String>, command: impl Into<OsString>) -> Self {
        let python =
            Python { interpreter: OsString::new(), command: command.into(), shares_output: true };
        self.spec.handlers.push((name.into(), Handler::Python(python)));
        self
    }

    /// The most bytes of [blobs](crate::Blob) that it keeps on disk: 16 GiB by default.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.spec.cache_size = bytes;
        self
    }

    /// Where it keeps blobs and scratch folders, in a folder of its own that goes when it stops.
    /// By default, that is in the temporary folder.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spec.cache_dir = Some(folder.into());
        self
    }

    /// Keeps a file or folder from tenants' processes, as keys and other tenants' files are.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.spec.hidden.push(path.into());
        self
    }

    /// Runs tenants' processes unconfined, so that they can read all that this user can, keys included.
    pub fn trust_tenants(mut self) -> Self {
        self.spec.trusts_tenants = true;
        self
    }

    fn declare(mut self, resource: Resource) -> Self {
        self.spec.resources.push(resource);
        self
    }

    /// The settings of worker number `index`, of `sharers` workers that share this host.
    pub(crate) fn into_spec(self, index: usize, sharers: usize) -> Result<WorkerSpec, Error> {
        let spec = WorkerSpec {
            name: self.name.unwrap_or_else(default_worker_name),
            cell: self.cell.map(CellName::try_from).transpose().map_err(Error::Invalid)?,
            resources: with_discovered(&self.spec.resources, index, sharers)
                .map_err(Error::Invalid)?,
            ..self.spec
        };
        spec.profile().map_err(Error::Invalid)?;
        Ok(spec)
    }
}
