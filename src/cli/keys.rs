//! Finding the key, and `spadger keygen`.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use spadger_protocol::{Priority, Span, Tenant, TenantId};
use spadger_runtime::{Key, KeyError, Network};

use super::failure::{Failure, Fallible, SUCCESS};
use super::values;

/// The flags of every command that talks to a fleet.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Network")]
pub(super) struct NetworkArgs {
    /// The key file [default: ~/.config/spadger/fleet.key]
    #[arg(long, env = "SPADGER_KEY", value_name = "FILE")]
    pub(super) key: Option<PathBuf>,
    /// Send each packet by itself, for drivers that mishandle UDP segmentation offload
    #[arg(long, env = "SPADGER_NO_OFFLOAD", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) no_offload: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct KeygenArgs {
    /// The file to write. It must not exist
    file: PathBuf,
    /// Write nothing, and describe the key that is in the file: its id, tenant and expiry
    #[arg(long, conflicts_with = "tenant")]
    show: bool,
    /// Write a key that can only submit, as this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The tenant's share of slot time, beside other tenants' weights [default: 1]
    #[arg(long, value_name = "W", requires = "tenant", value_parser = values::count::<{ Tenant::MAX_WEIGHT as usize }>)]
    weight: Option<u32>,
    /// The highest priority that the tenant may ask for [default: 0]
    #[arg(long, value_name = "P", requires = "tenant", allow_hyphen_values = true, value_parser = values::priority)]
    max_priority: Option<Priority>,
    /// How long the tenant's key is good for, such as 12h or 90d [default: for ever]
    #[arg(long, value_name = "T", requires = "tenant", value_parser = values::positive_span)]
    expires_after: Option<Span>,
    /// The fleet key that signs the tenant's [default: ~/.config/spadger/fleet.key]
    #[arg(long, value_name = "FLEET", requires = "tenant")]
    key: Option<PathBuf>,
}

pub(super) fn keygen(args: &KeygenArgs) -> Fallible {
    if args.show {
        let key = Key::load(&args.file).map_err(|cause| refusal("read", &args.file, &cause))?;
        super::print(&format!("{key}\n"))?;
        return Ok(SUCCESS);
    }
    let key = match &args.tenant {
        None => Key::generate().map_err(Failure::other)?,
        Some(tenant) => {
            let path = args.key.clone().or_else(|| env::var_os("SPADGER_KEY").map(PathBuf::from));
            let fleet = NetworkArgs { key: path, no_offload: false }.fleet_key()?;
            let (weight, priority) = (args.weight.unwrap_or(1), args.max_priority.unwrap_or(0));
            fleet
                .issue(tenant, weight, priority, args.expires_after.map(Into::into))
                .map_err(Failure::usage)?
        }
    };
    key.save(&args.file).map_err(|cause| refusal("write", &args.file, &cause))?;
    super::note(&format!("wrote {key} to {}", args.file.display()));
    Ok(SUCCESS)
}

impl NetworkArgs {
    /// Any key to the fleet.
    pub(super) fn any_key(&self) -> Fallible<Key> {
        let path = self.existing_path()?;
        Key::load(&path).map_err(|cause| refusal("use", &path, &cause))
    }

    /// The key's path, unless it is the default one and nothing is there.
    pub(super) fn existing_path(&self) -> Fallible<PathBuf> {
        let path = self.path()?;
        if self.key.is_none() && !path.exists() {
            return Err(Failure::usage(format!(
                "there is no key at {}: copy the fleet's key there, or give --key",
                path.display()
            )));
        }
        Ok(path)
    }

    /// The fleet's own key.
    pub(super) fn fleet_key(&self) -> Fallible<Key> {
        match self.any_key()? {
            key if key.tenant().id == TenantId::FLEET => Ok(key),
            _ => Err(refusal("use", &self.path()?, &KeyError::SubmitOnly)),
        }
    }

    /// The fleet's own key. The default one is made on first use.
    pub(super) fn fleet_key_or_new(&self) -> Fallible<Key> {
        let path = self.path()?;
        if self.key.is_none() && !path.exists() {
            let folder = path.parent().expect("the default path has a folder");
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            match made.map_err(KeyError::from).and_then(|()| Key::generate()?.save(&path)) {
                Ok(()) => tracing::info!("wrote a new fleet key to {}", path.display()),
                // Another node got there first, and that one's key serves both.
                Err(KeyError::Exists) => {}
                Err(cause) => return Err(refusal("write", &path, &cause)),
            }
        }
        self.fleet_key()
    }

    pub(super) fn network(&self, key: &Key) -> Fallible<Network> {
        Network::new(key, !self.no_offload)
            .map_err(|cause| Failure::usage(format!("cannot use the key: {cause}")))
    }

    /// The same, for a `key` that came from its file. It takes up any new key that is written there.
    pub(super) fn following(&self, key: &Key) -> Fallible<Network> {
        let network = self.network(key)?;
        network.follow_key(&self.path()?)?;
        Ok(network)
    }

    fn path(&self) -> Fallible<PathBuf> {
        let path = self.key.clone().or_else(Key::default_path);
        path.ok_or_else(|| Failure::usage("there is no home folder to keep a key in: give --key"))
    }
}

fn refusal(verb: &str, path: &Path, cause: &KeyError) -> Failure {
    Failure::usage(format!("cannot {verb} the key {}: {cause}", path.display()))
}
