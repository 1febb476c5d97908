//! `-S`: the flags that name hosts, and the hidden command that runs on each of them.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use clap::{Arg, Parser};
use spadger_exec::{WorkerSpec, with_discovered};
use spadger_hosts::{
    HostFleet, HostsConfig, Login, NoHost, Program, PythonVersion, SchedulerPlan, agent,
};
use spadger_net::Key;
use spadger_os::{environment, invocation};
use tracing::Level;

use super::execution_flags::ExecutionArgs;
use super::failure::{Failure, Fallible};
use super::network_flags::NetworkArgs;
use super::signals::survive_user_signals;
use super::{logs, note};

/// What GNU parallel takes for the user's own file of hosts, and where that is.
const OWN_FILE: (&str, &str) = ("..", ".parallel/sshloginfile");

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Hosts")]
pub(super) struct HostArgs {
    /// Start a worker on each of these hosts, over ssh. Each is [SLOTS/][USER@]HOST[:PORT], or : for this machine
    #[arg(short = 'S', long, value_name = "HOSTS", allow_hyphen_values = true)]
    sshlogin: Vec<String>,
    /// The same, for a file with a host on each line
    #[arg(long, alias = "slf", value_name = "FILE")]
    sshloginfile: Vec<PathBuf>,
    /// The command that logs in to a host, such as 'ssh -F my.conf'
    #[arg(long, env = "SPADGER_SSH", value_name = "COMMAND", default_value = "ssh")]
    ssh: OsString,
}

// What an agent's worker is started with.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct WorkerFlags {
    #[command(flatten)]
    execution: ExecutionArgs,
}

impl HostArgs {
    pub(super) fn any(&self) -> bool {
        !self.sshlogin.is_empty() || !self.sshloginfile.is_empty()
    }

    /// Whether the list has files, and no pipe that could be read only once.
    pub(super) fn can_change(&self) -> bool {
        let files = self.files();
        !files.is_empty() && files.iter().all(|path| path.is_file())
    }

    fn files(&self) -> Vec<PathBuf> {
        let own = self.words().filter(|&word| word == OWN_FILE.0).map(PathBuf::from);
        let find = |path: PathBuf| match path.as_os_str() == OWN_FILE.0 {
            true => environment::home_dir().unwrap_or_default().join(OWN_FILE.1),
            false => path,
        };
        own.chain(self.sshloginfile.clone()).map(find).collect()
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.sshlogin.iter().flat_map(|list| list.split([',', '\n']))
    }

    /// The hosts, as their files list them now.
    pub(super) fn logins(&self) -> Result<Vec<Login>, String> {
        let named = self.words().filter(|&word| word != OWN_FILE.0).map(Login::parse_list);
        let lists = named.chain(self.files().into_iter().map(|path| Login::read_file(&path)));
        let logins = lists.collect::<Result<Vec<_>, _>>()?.concat();
        Login::distinct(logins)
    }

    /// The hosts, of which there must be one.
    pub(super) fn some_logins(&self) -> Fallible<Vec<Login>> {
        let logins = self.logins().map_err(Failure::usage)?;
        if logins.is_empty() {
            Err(Failure::usage("the list of hosts is empty"))
        } else {
            Ok(logins)
        }
    }

    /// Refuses a `--connect` beside them. `$SPADGER_CONNECT` gives way.
    pub(super) fn check_alone(&self, connect: &[String]) -> Fallible<()> {
        let variable = environment::text("SPADGER_CONNECT").unwrap_or_default();
        if self.any() && !connect.iter().all(|address| variable.contains(address)) {
            return Err(Failure::usage("-S starts a fleet of its own: leave out --connect"));
        }
        Ok(())
    }

    /// The settings of a private fleet, whose workers run only synthetic tasks and have a slot for each
    /// core. They are sent the package of any `python`, so that they can take its calls.
    pub(super) fn config(
        &self,
        key: Key,
        network: &NetworkArgs,
        python: Option<OsString>,
    ) -> Fallible<HostsConfig> {
        let program = match python {
            Some(python) => Program::package_of(&python, PythonVersion::Same),
            None if invocation::is_package() => {
                Program::package_of(&invocation::python(), PythonVersion::Any)
            }
            None => {
                Program::this_binary().map_err(|cause| format!("cannot read this program: {cause}"))
            }
        };
        Ok(HostsConfig {
            ssh: self.ssh.clone(),
            program: program.map_err(Failure::usage)?,
            key,
            offload: !network.no_offload,
            schedulers: SchedulerPlan::PRIVATE,
            worker_flags: Vec::new(),
            hidden: Vec::new(),
            slots: Box::new(|given, cores| given.unwrap_or(cores)),
            explain_folder: None,
            shows_logs: true,
        })
    }
}

/// Has a command refuse these of its flags beside a list of hosts.
pub(super) fn not_with_hosts(flags: &'static [&'static str]) -> impl FnMut(Arg) -> Arg {
    move |flag| match flag.get_id().as_str() {
        "sshlogin" | "sshloginfile" => flag.conflicts_with_all(flags),
        _ => flag,
    }
}

/// Stops `fleet` once `work` on it is over.
pub(super) async fn with_fleet(
    fleet: HostFleet,
    work: impl AsyncFnOnce(&HostFleet) -> Fallible,
) -> Fallible {
    let result = work(&fleet).await;
    for unused in fleet.stop().await {
        note(&format!("spadger: {unused}"));
    }
    result
}

/// What to say of a host that does not have this folder.
pub(super) fn explain_folder(host: &str, folder: &str) -> String {
    format!(
        "{host} does not share this folder, so tasks there start in its own {folder}, and their files land there: --basefile and --trc send files and bring them back"
    )
}

impl From<NoHost> for Failure {
    /// Each host's cause has been logged.
    fn from(no_host: NoHost) -> Self {
        Self::other(no_host)
    }
}

/// `spadger agent`.
pub(super) async fn agent() -> Fallible {
    logs::show_bare(io::stderr(), Level::ERROR)?;
    survive_user_signals()?;
    let has_drained = agent::serve(read_flags).await?;
    Ok(u8::from(!has_drained))
}

fn read_flags(plain: WorkerSpec, flags: Vec<OsString>) -> Result<WorkerSpec, String> {
    let flags = WorkerFlags::try_parse_from(flags).map_err(Failure::from);
    let mut spec = flags.and_then(|it| it.execution.add_to(plain)).map_err(Failure::into_cause)?;
    spec.resources = with_discovered(&spec.resources, 0, 1)?;
    Ok(spec)
}
