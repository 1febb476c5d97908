//! A census, and a client's part of it.

use prost::Message;

use super::{Class, Client, Profile, SMALL, decode};
use crate::{self as working, KeyId, NodeId, Span, TenantId, limits};

#[derive(Message)]
struct Load {
    #[prost(uint32, tag = "1")]
    running: u32,
    #[prost(uint32, tag = "2")]
    queued: u32,
}

#[derive(Message)]
pub(in crate::codec::v2) struct Census {
    #[prost(uint32, tag = "1")]
    clients: u32,
    #[prost(uint64, tag = "2")]
    waiting: u64,
    #[prost(uint64, repeated, tag = "3")]
    wait_counts: Vec<u64>,
    #[prost(double, tag = "4")]
    wait_seconds: f64,
    #[prost(message, repeated, tag = "5")]
    tenants: Vec<Tenant>,
    #[prost(message, repeated, tag = "6")]
    workers: Vec<Worker>,
    #[prost(bool, tag = "7")]
    more: bool,
    #[prost(message, repeated, tag = "8")]
    listed: Vec<ClientEntry>,
    #[prost(message, repeated, tag = "9")]
    occupants: Vec<Occupant>,
}

#[derive(Message)]
struct Tenant {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    weight: u32,
    #[prost(uint64, tag = "3")]
    submitted: u64,
    #[prost(uint64, tag = "4")]
    outstanding: u64,
    #[prost(uint64, repeated, tag = "5")]
    ended_by_status: Vec<u64>,
    #[prost(double, tag = "6")]
    slot_seconds: f64,
}

#[derive(Message)]
struct Worker {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "2")]
    profile: Profile,
    #[prost(message, optional, tag = "3")]
    load: Option<Load>,
    #[prost(uint64, tag = "4")]
    round_trip_nanos: u64,
    #[prost(bool, tag = "5")]
    leaving: bool,
    #[prost(uint64, repeated, tag = "6")]
    thousandths_in_use: Vec<u64>,
    #[prost(uint64, optional, tag = "7")]
    nanos_left: Option<u64>,
}

#[derive(Message)]
struct ClientEntry {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "2")]
    profile: Client,
    #[prost(fixed64, tag = "3")]
    tenant: u64,
    #[prost(string, tag = "4")]
    tenant_name: String,
    #[prost(fixed64, optional, tag = "5")]
    key: Option<u64>,
    #[prost(uint64, tag = "6")]
    connected_nanos: u64,
    #[prost(bool, tag = "7")]
    is_silent: bool,
    #[prost(uint64, tag = "8")]
    outstanding: u64,
    #[prost(message, optional, tag = "9")]
    waiting_class: Option<Class>,
    #[prost(message, optional, tag = "10")]
    progress: Option<Progress>,
}

#[derive(Message)]
pub(in crate::codec::v2) struct Progress {
    #[prost(uint64, tag = "1")]
    age_nanos: u64,
    #[prost(uint64, tag = "2")]
    unfinished: u64,
    #[prost(uint64, tag = "3")]
    succeeded: u64,
    #[prost(uint64, tag = "4")]
    failed: u64,
    #[prost(double, tag = "5")]
    slot_seconds: f64,
    #[prost(message, required, tag = "6")]
    class: Class,
    #[prost(bool, tag = "7")]
    is_stranded: bool,
}

#[derive(Message)]
struct Occupant {
    #[prost(fixed64, tag = "1")]
    worker: u64,
    #[prost(fixed64, optional, tag = "2")]
    client: Option<u64>,
    #[prost(sint32, tag = "3")]
    priority: i32,
    #[prost(uint32, tag = "4")]
    tasks: u32,
    #[prost(uint32, tag = "5")]
    slots: u32,
    #[prost(double, tag = "6")]
    slot_seconds: f64,
    #[prost(uint32, tag = "7")]
    resources: u32,
    #[prost(uint32, tag = "8")]
    loading: u32,
}

impl From<&working::Census> for Census {
    fn from(census: &working::Census) -> Self {
        let tenants = census.tenants.iter().map(|tenant| Tenant {
            name: tenant.name.clone(),
            weight: tenant.weight,
            submitted: tenant.submitted,
            outstanding: tenant.outstanding,
            ended_by_status: tenant.ended.counts().to_vec(),
            slot_seconds: tenant.ended.slot_seconds,
        });
        let workers = census.workers.iter().map(|worker| Worker {
            id: worker.id.0,
            profile: Profile::from(&*worker.profile),
            load: worker.load.map(|load| Load { running: load.running, queued: load.queued }),
            thousandths_in_use: worker.in_use.iter().map(|amount| amount.0).collect(),
            round_trip_nanos: worker.round_trip.0,
            nanos_left: worker.time_left.map(|left| left.0),
            leaving: worker.leaving,
        });
        Self {
            clients: census.clients,
            waiting: census.waiting,
            wait_counts: census.waits.counts.clone(),
            wait_seconds: census.waits.seconds,
            tenants: tenants.collect(),
            workers: workers.collect(),
            listed: census.listed.iter().map(Into::into).collect(),
            occupants: census.occupants.iter().map(Into::into).collect(),
            more: census.more,
        }
    }
}

impl Census {
    pub(in crate::codec::v2) fn read(bytes: &[u8]) -> Option<working::Census> {
        let census: Self = decode(bytes, limits::FRAME)?;
        let tenants = census.tenants.into_iter().map(|tenant| working::TenantEntry {
            name: tenant.name,
            weight: tenant.weight,
            submitted: tenant.submitted,
            outstanding: tenant.outstanding,
            ended: working::Endings::from_counts(&tenant.ended_by_status, tenant.slot_seconds),
        });
        let workers = census.workers.into_iter().map(|worker| working::WorkerEntry {
            id: NodeId(worker.id),
            profile: worker.profile.into_working(),
            load: worker.load.map(|Load { running, queued }| working::Load { running, queued }),
            in_use: worker.thousandths_in_use.into_iter().map(working::Amount).collect(),
            round_trip: Span(worker.round_trip_nanos),
            time_left: worker.nanos_left.map(Span),
            leaving: worker.leaving,
        });
        Some(working::Census {
            clients: census.clients,
            waiting: census.waiting,
            waits: working::Waits { counts: census.wait_counts, seconds: census.wait_seconds },
            tenants: tenants.collect(),
            workers: workers.collect(),
            listed: census.listed.into_iter().map(ClientEntry::into_working).collect(),
            occupants: census
                .occupants
                .into_iter()
                .map(Occupant::into_working)
                .collect::<Option<_>>()?,
            more: census.more,
        })
    }
}

impl From<&working::ClientEntry> for ClientEntry {
    fn from(client: &working::ClientEntry) -> Self {
        Self {
            id: client.id.0,
            profile: Client::from(&*client.profile),
            tenant: client.tenant.0,
            tenant_name: client.tenant_name.clone(),
            key: client.key.map(|key| key.0),
            connected_nanos: client.connected_for.0,
            is_silent: client.is_silent,
            outstanding: client.outstanding,
            waiting_class: client.waiting_class.as_ref().map(Into::into),
            progress: client.progress.as_ref().map(Into::into),
        }
    }
}

impl ClientEntry {
    fn into_working(self) -> working::ClientEntry {
        working::ClientEntry {
            id: NodeId(self.id),
            profile: self.profile.into_working(),
            tenant: TenantId(self.tenant),
            tenant_name: self.tenant_name,
            key: self.key.map(KeyId),
            connected_for: Span(self.connected_nanos),
            is_silent: self.is_silent,
            outstanding: self.outstanding,
            // One client's class may be too new for this build, which must not hide the others.
            waiting_class: self.waiting_class.and_then(Class::into_working),
            progress: self.progress.map(Progress::into_working),
        }
    }
}

impl From<&working::Progress> for Progress {
    fn from(progress: &working::Progress) -> Self {
        Self {
            age_nanos: progress.age.0,
            unfinished: progress.unfinished,
            succeeded: progress.succeeded,
            failed: progress.failed,
            slot_seconds: progress.slot_seconds,
            class: Class::from(&progress.class),
            is_stranded: progress.is_stranded,
        }
    }
}

impl Progress {
    pub(in crate::codec::v2) fn read(bytes: &[u8]) -> Option<working::Progress> {
        decode(bytes, SMALL).map(Self::into_working)
    }

    fn into_working(self) -> working::Progress {
        working::Progress {
            age: Span(self.age_nanos),
            unfinished: self.unfinished,
            succeeded: self.succeeded,
            failed: self.failed,
            slot_seconds: self.slot_seconds,
            class: self.class.into_working().unwrap_or_default().without_data(),
            is_stranded: self.is_stranded,
        }
    }
}

impl From<&working::Occupant> for Occupant {
    fn from(occupant: &working::Occupant) -> Self {
        let working::Occupancy { priority, tasks, slots, slot_seconds, resources, loading } =
            occupant.occupancy;
        Self {
            worker: occupant.worker.0,
            client: occupant.client.map(|client| client.0),
            priority: priority.into(),
            tasks,
            slots,
            slot_seconds,
            resources,
            loading,
        }
    }
}

impl Occupant {
    fn into_working(self) -> Option<working::Occupant> {
        let Self { worker, client, priority, tasks, slots, slot_seconds, resources, loading } =
            self;
        let priority = priority.try_into().ok()?;
        Some(working::Occupant {
            worker: NodeId(worker),
            client: client.map(NodeId),
            occupancy: working::Occupancy {
                priority,
                tasks,
                slots,
                slot_seconds,
                resources,
                loading,
            },
        })
    }
}
