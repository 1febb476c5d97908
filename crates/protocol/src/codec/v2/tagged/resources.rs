//! A worker's resources, and a task's needs of them, as Protocol Buffers.

use prost::Message;

use crate::{self as working, Amount, Capabilities, Supply};

#[derive(Message)]
pub(super) struct Resource {
    #[prost(string, tag = "1")]
    name: String,
    /// Unless it is devices.
    #[prost(uint64, optional, tag = "2")]
    thousandths: Option<u64>,
    #[prost(string, repeated, tag = "3")]
    devices: Vec<String>,
}

#[derive(Message)]
pub(super) struct Need {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "2")]
    thousandths: u64,
}

/// Whether a class's needs of resources are as [`working::Needs::shared`] leaves them. A worker
/// takes any others for its scheduler's fault, and without the capability they could reach an old one.
pub(super) fn are_well_formed(needs: &working::Needs) -> bool {
    needs.resources.is_empty()
        || (needs.capabilities.has(Capabilities::RESOURCES)
            && needs.resources.is_sorted()
            && needs.resources.iter().all(|need| need.amount > Amount::ZERO))
}

impl From<&working::Resource> for Resource {
    fn from(resource: &working::Resource) -> Self {
        let (thousandths, devices) = match &resource.supply {
            Supply::Amount(amount) => (Some(amount.0), Vec::new()),
            Supply::Devices(devices) => (None, devices.clone()),
        };
        Self { name: resource.name.clone(), thousandths, devices }
    }
}

impl From<Resource> for working::Resource {
    fn from(Resource { name, thousandths, devices }: Resource) -> Self {
        let supply = thousandths.map(Amount).map_or(Supply::Devices(devices), Supply::Amount);
        Self { name, supply }
    }
}

impl From<&working::Need> for Need {
    fn from(need: &working::Need) -> Self {
        Self { name: need.name.clone(), thousandths: need.amount.0 }
    }
}

impl From<Need> for working::Need {
    fn from(Need { name, thousandths }: Need) -> Self {
        Self { name, amount: Amount(thousandths) }
    }
}
