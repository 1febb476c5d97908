//! The types of protocol 2 that can gain fields, as Protocol Buffers.
//!
//! A reader skips the tags that it does not know, and gives those that are missing their defaults.
//! So a new field takes a new tag, and its default must mean what older builds do. Never reuse a tag.

mod census;
mod data;
mod resources;

use std::sync::Arc;

use prost::{Message, Oneof};

pub(super) use self::census::{Census, Progress};
use crate::{
    self as working, Capabilities, NodeId, Order, Policy, Runner, SchedulerProfile, Span, limits,
};

/// The most bytes in a greeting or a class. Every limit on their contents together stays below it,
/// and it bounds what decoding allocates before those limits are checked.
const SMALL: usize = 128 << 10;

#[derive(Message)]
pub(super) struct Hello {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(oneof = "Role", tags = "2, 3, 4")]
    role: Option<Role>,
}

#[derive(Oneof)]
enum Role {
    #[prost(message, tag = "2")]
    Scheduler(Scheduler),
    #[prost(message, tag = "3")]
    Worker(Profile),
    #[prost(message, tag = "4")]
    Client(Client),
}

#[derive(Message)]
struct Scheduler {
    #[prost(string, tag = "1")]
    address: String,
    #[prost(string, repeated, tag = "2")]
    capabilities: Vec<String>,
}

#[derive(Message)]
struct Client {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    user: String,
    #[prost(string, tag = "3")]
    host: String,
    #[prost(string, repeated, tag = "4")]
    capabilities: Vec<String>,
}

#[derive(Message)]
struct Profile {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    slots: u32,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
    #[prost(bool, tag = "4")]
    commands: bool,
    #[prost(string, repeated, tag = "5")]
    handlers: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    capabilities: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    resources: Vec<resources::Resource>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
pub(super) struct Class {
    /// Its place in [`Policy::ALL`].
    #[prost(uint32, tag = "1")]
    policy: u32,
    #[prost(uint32, tag = "2")]
    probe_hundredths: u32,
    #[prost(bool, tag = "3")]
    prefetch: bool,
    #[prost(uint64, optional, tag = "4")]
    timeout_nanos: Option<u64>,
    #[prost(sint32, tag = "5")]
    priority: i32,
    #[prost(bool, tag = "6")]
    preemptible: bool,
    #[prost(message, optional, tag = "7")]
    needs: Option<Needs>,
    #[prost(bool, tag = "8")]
    has_retry: bool,
    #[prost(bool, tag = "9")]
    tracked: bool,
    #[prost(bool, tag = "10")]
    oldest_first: bool,
    #[prost(message, optional, tag = "11")]
    data: Option<data::Data>,
    #[prost(bool, tag = "12")]
    reports_usage: bool,
}

#[derive(Message)]
struct Needs {
    #[prost(bool, tag = "1")]
    command: bool,
    #[prost(string, optional, tag = "2")]
    handler: Option<String>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
    #[prost(uint32, tag = "4")]
    slots: u32,
    #[prost(message, repeated, tag = "5")]
    preferred: Vec<Label>,
    #[prost(uint64, tag = "6")]
    prefer_wait_nanos: u64,
    #[prost(string, repeated, tag = "7")]
    capabilities: Vec<String>,
    #[prost(bool, tag = "8")]
    brought_handler: bool,
    #[prost(message, repeated, tag = "9")]
    resources: Vec<resources::Need>,
}

/// The workers that have joined a roster.
#[derive(Message)]
pub(super) struct Joined {
    #[prost(message, repeated, tag = "1")]
    workers: Vec<Worker>,
}

#[derive(Message)]
struct Worker {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "2")]
    profile: Profile,
}

fn decode<T: Message + Default>(bytes: &[u8], most_bytes: usize) -> Option<T> {
    if bytes.len() > most_bytes {
        return None;
    }
    T::decode(bytes).ok()
}

fn names(capabilities: &working::Capabilities) -> Vec<String> {
    capabilities.names().map(String::from).collect()
}

fn wire_labels(labels: &[working::Label]) -> Vec<Label> {
    labels.iter().cloned().map(|(key, value)| Label { key, value }).collect()
}

fn working_labels(labels: Vec<Label>) -> Vec<working::Label> {
    labels.into_iter().map(|Label { key, value }| (key, value)).collect()
}

impl From<&working::Hello> for Hello {
    fn from(hello: &working::Hello) -> Self {
        let role = match &hello.role {
            working::Role::Scheduler(scheduler) => Role::Scheduler(Scheduler {
                address: scheduler.address.clone(),
                capabilities: names(&scheduler.capabilities),
            }),
            working::Role::Worker(profile) => Role::Worker(Profile::from(&**profile)),
            working::Role::Client(client) => Role::Client(Client::from(&**client)),
        };
        Self { id: hello.id.0, role: Some(role) }
    }
}

impl Hello {
    pub(super) fn read(bytes: &[u8]) -> Option<working::Hello> {
        let hello: Self = decode(bytes, SMALL)?;
        let role = match hello.role? {
            Role::Scheduler(scheduler) => working::Role::Scheduler(SchedulerProfile {
                address: scheduler.address,
                capabilities: scheduler.capabilities.into_iter().collect(),
            }),
            Role::Worker(profile) => working::Role::Worker(profile.into_working()),
            Role::Client(client) => working::Role::Client(client.into_working()),
        };
        Some(working::Hello { id: NodeId(hello.id), role })
    }
}

impl From<&working::ClientProfile> for Client {
    fn from(client: &working::ClientProfile) -> Self {
        let working::ClientProfile { name, user, host, capabilities } = client.clone();
        Self { name, user, host, capabilities: names(&capabilities) }
    }
}

impl Client {
    fn into_working(self) -> Arc<working::ClientProfile> {
        let Self { name, user, host, capabilities } = self;
        let capabilities = capabilities.into_iter().collect();
        Arc::new(working::ClientProfile { name, user, host, capabilities })
    }
}

impl From<&working::Profile> for Profile {
    fn from(profile: &working::Profile) -> Self {
        Self {
            name: profile.name.clone(),
            slots: profile.slots,
            labels: wire_labels(&profile.labels),
            commands: profile.commands,
            handlers: profile.handlers.clone(),
            resources: profile.resources.iter().map(Into::into).collect(),
            capabilities: names(&profile.capabilities),
        }
    }
}

impl Profile {
    fn into_working(self) -> Arc<working::Profile> {
        Arc::new(working::Profile {
            name: self.name,
            slots: self.slots,
            labels: working_labels(self.labels),
            commands: self.commands,
            handlers: self.handlers,
            resources: self.resources.into_iter().map(Into::into).collect(),
            capabilities: self.capabilities.into_iter().collect(),
        })
    }
}

impl From<&working::Class> for Class {
    fn from(class: &working::Class) -> Self {
        let needs = class.needs.as_deref().map(|needs| Needs {
            command: needs.runner == Runner::Command,
            handler: match &needs.runner {
                Runner::Handler(name) => Some(name.clone()),
                Runner::Synthetic | Runner::Command | Runner::BroughtHandler => None,
            },
            labels: wire_labels(&needs.labels),
            slots: needs.slots,
            resources: needs.resources.iter().map(Into::into).collect(),
            preferred: wire_labels(&needs.preferred),
            prefer_wait_nanos: needs.prefer_wait.0,
            capabilities: names(&needs.capabilities),
            brought_handler: needs.runner == Runner::BroughtHandler,
        });
        Self {
            policy: class.policy as u32,
            probe_hundredths: class.probe_ratio.hundredths().into(),
            prefetch: class.prefetch,
            timeout_nanos: class.timeout.map(|timeout| timeout.0),
            priority: class.priority.into(),
            preemptible: class.preemptible,
            needs,
            has_retry: class.has_retry,
            tracked: class.tracked,
            reports_usage: class.reports_usage,
            oldest_first: class.order == Order::Oldest,
            data: class.data.as_deref().map(Into::into),
        }
    }
}

impl Class {
    pub(super) fn read(bytes: &[u8]) -> Option<working::Class> {
        decode::<Self>(bytes, SMALL)?.into_working()
    }

    fn into_working(self) -> Option<working::Class> {
        let needs = self.needs.map(|needs| working::Needs {
            runner: match needs.handler {
                Some(name) => Runner::Handler(name),
                None if needs.command => Runner::Command,
                None if needs.brought_handler => Runner::BroughtHandler,
                None => Runner::Synthetic,
            },
            labels: working_labels(needs.labels),
            slots: needs.slots,
            resources: needs.resources.into_iter().map(Into::into).collect(),
            preferred: working_labels(needs.preferred),
            prefer_wait: Span(needs.prefer_wait_nanos),
            capabilities: needs.capabilities.into_iter().collect(),
        });
        if needs
            .as_ref()
            .is_some_and(|needs| needs.check().is_err() || !resources::are_well_formed(needs))
        {
            return None;
        }
        let data = match self.data {
            Some(data) => Some(Arc::new(data.into_working()?)),
            None => None,
        };
        // Without the capability, it could reach a node that knows nothing of either.
        let needs_blobs =
            needs.as_ref().is_some_and(|needs| needs.capabilities.has(Capabilities::BLOBS));
        let is_brought = needs.as_ref().is_some_and(|needs| needs.runner == Runner::BroughtHandler);
        if (data.is_some() || is_brought) && !needs_blobs {
            return None;
        }
        Some(working::Class {
            data,
            policy: *Policy::ALL.get(self.policy as usize)?,
            probe_ratio: u16::try_from(self.probe_hundredths).ok()?.try_into().ok()?,
            prefetch: self.prefetch,
            timeout: self.timeout_nanos.map(Span),
            priority: self.priority.try_into().ok()?,
            preemptible: self.preemptible,
            needs: needs.map(Arc::new),
            has_retry: self.has_retry,
            tracked: self.tracked,
            reports_usage: self.reports_usage,
            order: if self.oldest_first { Order::Oldest } else { Order::LeastServed },
        })
    }
}

impl From<&[(NodeId, Arc<working::Profile>)]> for Joined {
    fn from(joined: &[(NodeId, Arc<working::Profile>)]) -> Self {
        let workers = joined
            .iter()
            .map(|(id, profile)| Worker { id: id.0, profile: Profile::from(&**profile) });
        Self { workers: workers.collect() }
    }
}

impl Joined {
    pub(super) fn read(bytes: &[u8]) -> Option<Vec<(NodeId, Arc<working::Profile>)>> {
        let workers = decode::<Self>(bytes, limits::FRAME)?.workers.into_iter();
        Some(workers.map(|worker| (NodeId(worker.id), worker.profile.into_working())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Field 100, holding the text `new`.
    const LATER_FIELD: &[u8] = b"\xa2\x06\x03new";

    #[test]
    fn a_field_from_a_later_build_is_skipped() {
        let with_more = |bytes: Vec<u8>| [&bytes[..], LATER_FIELD].concat();
        let class = working::Class { priority: 3, ..Default::default() };
        assert_eq!(Class::read(&with_more(Class::from(&class).encode_to_vec())), Some(class));

        let profile = working::Profile::plain("w", 4);
        let bytes = with_more(Profile::from(&profile).encode_to_vec());
        assert_eq!(*Profile::decode(&bytes[..]).unwrap().into_working(), profile);

        let census = working::Census { waiting: 5, ..Default::default() };
        assert_eq!(Census::read(&with_more(Census::from(&census).encode_to_vec())), Some(census));
    }
}
