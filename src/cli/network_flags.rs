//! The flags of every command that talks to a fleet, and finding the key.

use std::path::{Path, PathBuf};

use spadger_net::{Key, KeyError, Network};
use spadger_os::key_files;
use spadger_wire::Purpose;

use super::failure::{Failure, Fallible};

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

impl NetworkArgs {
    /// The key, if it may be used for `purpose`.
    pub(super) fn key_for(&self, purpose: Purpose) -> Fallible<Key> {
        let path = self.existing_path()?;
        let key = Key::load(&path).and_then(|key| key.check_purpose(purpose).map(|()| key));
        key.map_err(|cause| refusal("use", &path, &cause))
    }

    /// Any key that a client may use.
    pub(super) fn any_key(&self) -> Fallible<Key> {
        self.key_for(Purpose::Submit)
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
        self.key_for(Purpose::Manage)
    }

    /// The fleet's own key. The default one is made on first use.
    pub(super) fn fleet_key_or_new(&self) -> Fallible<Key> {
        let path = self.path()?;
        if self.key.is_none() && !path.exists() {
            let folder = path.parent().expect("the default path has a folder");
            let made = spadger_os::state_folder::make_private(folder);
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
        let path = self.key.clone().or_else(key_files::default_path);
        path.ok_or_else(|| Failure::usage("there is no home folder to keep a key in: give --key"))
    }
}

pub(super) fn refusal(verb: &str, path: &Path, cause: &KeyError) -> Failure {
    Failure::usage(format!("cannot {verb} the key {}: {cause}", path.display()))
}
