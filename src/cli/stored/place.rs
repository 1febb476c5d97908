//! Where a command looks for jobs: on the fleet that it names, or on this machine.

use std::net::UdpSocket;

use super::local::LocalFolder;
use super::{Found, Keepers};
use crate::cli::failure::{Failure, Fallible};
use crate::cli::network_flags::NetworkArgs;
use crate::cli::nodes::DEFAULT_ADDRESS;
use crate::cli::observer::FleetArgs;
use crate::cli::values::ConnectAddress;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct PlaceArgs {
    /// Schedulers of the fleet. One is enough [default: this machine]
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", value_delimiter = ',', value_parser = ConnectAddress(std::convert::identity))]
    connect: Vec<Option<String>>,
    #[command(flatten)]
    network: NetworkArgs,
}

impl PlaceArgs {
    /// Finds each of the jobs that `names` stand for, or else none. `command` is what is asking.
    pub(in crate::cli) async fn find(
        &self,
        command: &'static str,
        names: &[String],
    ) -> Fallible<(Keepers, Vec<Found>)> {
        let mut keepers = match (self.named_fleet(), self.local_store()) {
            (Some(fleet), _) => Keepers::of_fleet(fleet, command).await?,
            (None, Some(folder)) => Keepers::of_this_machine(folder, command).await?,
            (None, None) => {
                return Err(Failure::usage(
                    "no job has been submitted on this machine: give --connect for those of a fleet",
                ));
            }
        };
        let found = keepers.find_all(names).await?;
        Ok((keepers, found))
    }

    /// Whether there is anywhere to find a stored job.
    pub(in crate::cli) fn may_have_jobs(&self) -> bool {
        self.named_fleet().is_some() || self.local_store().is_some()
    }

    /// The folder of this machine's own keeper, if no fleet is named and any job has been submitted to it.
    pub(in crate::cli) fn local_store(&self) -> Option<LocalFolder> {
        LocalFolder::find().ok().filter(|folder| self.named_fleet().is_none() && folder.has_store())
    }

    /// The fleet that is named, or else the one at the default address. Beside a local store, that counts
    /// only if it is there.
    pub(in crate::cli) fn fleet(&self) -> Option<FleetArgs> {
        let is_there =
            || self.network.existing_path().is_ok() && UdpSocket::bind(DEFAULT_ADDRESS).is_err();
        let default =
            || FleetArgs { connect: vec![DEFAULT_ADDRESS.into()], network: self.network.clone() };
        self.named_fleet().or_else(|| (self.local_store().is_none() || is_there()).then(default))
    }

    fn named_fleet(&self) -> Option<FleetArgs> {
        let connect: Vec<_> = self.connect.iter().flatten().cloned().collect();
        (!connect.is_empty()).then(|| FleetArgs { connect, network: self.network.clone() })
    }
}
