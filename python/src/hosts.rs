//! The fleet that an executor has started over ssh.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::{PyConnectionError, PyValueError};
use pyo3::prelude::*;
use spadger::Error;
use spadger_hosts::{HostFleet, HostsConfig, Login, NoHost, Program, PythonVersion, SchedulerPlan};
use spadger_net::Key;
use spadger_os::environment;
use tokio::runtime::Builder;

use crate::connection::{is_fork, refuse_fork, to_exception};
use crate::{lock, warnings};

/// How often a wait looks for Ctrl-C.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// The fleet stops once this has been released, and every connection to it has been closed.
#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Hosts(Mutex<Option<Arc<HostFleet>>>);

#[pymethods]
impl Hosts {
    /// Begins to connect. `package` is what `_sending.pack` gives, and each resource is `NAME=AMOUNT`.
    #[new]
    fn new(
        hosts: Vec<String>,
        ssh: OsString,
        package: &[u8],
        resources: Vec<String>,
    ) -> PyResult<Self> {
        refuse_fork()?;
        warnings::keep();
        environment::freeze();
        let logins = hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>();
        let logins = logins.and_then(Login::distinct).map_err(PyValueError::new_err)?;
        let program = Program::package(package.to_vec().into(), PythonVersion::Same);
        let resources = resources.iter().map(|resource| format!("--resource={resource}"));
        let config = HostsConfig {
            ssh,
            program: program.map_err(PyValueError::new_err)?,
            key: Key::generate().map_err(std::io::Error::other)?,
            offload: true,
            schedulers: SchedulerPlan::PRIVATE,
            worker_flags: resources.chain(["--python".into()]).map(Into::into).collect(),
            hidden: Vec::new(),
            slots: Box::new(|given, cores| given.unwrap_or(cores)),
            explain_folder: Some(explain_folder),
            // What calls print comes back with them.
            shows_logs: false,
        };
        Ok(Self(Mutex::new(Some(Arc::new(HostFleet::start(config, logins)?)))))
    }

    /// Waits until one host is ready.
    fn wait_for_first(&self, py: Python<'_>) -> PyResult<()> {
        let fleet = self.fleet().map_err(to_exception)?;
        wait(py, || fleet.first_ready())
    }

    /// Waits until every host is ready or is not coming, and returns their slots.
    fn wait_for_all(&self, py: Python<'_>) -> PyResult<u32> {
        let fleet = self.fleet().map_err(to_exception)?;
        Ok(wait(py, || fleet.all_ready())?.iter().map(|host| host.slots).sum())
    }

    fn release(&self, py: Python<'_>) {
        if !is_fork() {
            let fleet = lock(&self.0).take();
            py.detach(|| stop_if_last(fleet));
        }
    }
}

impl Hosts {
    pub(crate) fn fleet(&self) -> Result<Arc<HostFleet>, Error> {
        lock(&self.0).clone().ok_or(Error::Closed)
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        // A fork has no thread to stop.
        if is_fork() {
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}

/// Waits for the hosts to stop, unless something else still uses them.
pub(crate) fn stop_if_last(fleet: Option<Arc<HostFleet>>) {
    if let Some(fleet) = fleet.and_then(Arc::into_inner)
        && let Ok(runtime) = Builder::new_current_thread().build()
    {
        runtime.block_on(fleet.stop()).iter().for_each(|unused| tracing::warn!("{unused}"));
    }
}

fn wait<T: Send, F>(py: Python<'_>, ready: impl Fn() -> F + Sync) -> PyResult<T>
where
    F: Future<Output = Result<T, NoHost>>,
{
    let runtime = Builder::new_current_thread().enable_time().build()?;
    loop {
        let wait = || runtime.block_on(async { tokio::time::timeout(CHECK_EVERY, ready()).await });
        match py.detach(wait) {
            Ok(Ok(ready)) => return Ok(ready),
            Ok(Err(none)) => {
                return Err(PyConnectionError::new_err(format!("{none}\n{}", none.0.join("\n"))));
            }
            Err(_) => py.check_signals()?,
        }
    }
}

fn explain_folder(host: &str, _own: &str) -> String {
    format!(
        "{host} does not share this folder, so calls there run in a scratch folder, and files that they leave in it are removed"
    )
}
