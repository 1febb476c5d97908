//! The types of protocol 1, as they were released. Their encoding is positional: change nothing.

use serde::{Deserialize, Serialize};

use crate::codec::at_most;
use crate::limits::{BATCH, COUNTED_TENANTS, HANDLERS, LABELS, SCHEDULERS, WORKERS};
use crate::{
    self as working, Attachment, Capabilities, Label, Load, Member, NodeId, Outcome, Policy,
    PoolId, Priority, ProbeRatio, SchedulerProfile, Span, Task, TaskId, TenantId, Traffic,
};

/// The most workers in one message. They have no resources here, so more fit than we send.
const PAGE: usize = 96;

const WAIT_BUCKETS: usize = 44;
const STATUSES: usize = 8;

/// One type for all directions. [`crate::Message`] says what each variant means.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Versions {
        oldest: u16,
        newest: u16,
    },
    Hello(Box<Hello>),
    Members {
        #[serde(deserialize_with = "at_most::<SCHEDULERS, _, _>")]
        schedulers: Vec<Member>,
        keep_alive: Span,
    },
    Attach(Attachment),
    Submit {
        class: Class,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    Ack {
        outcomes: u64,
        roster: u64,
    },
    Adopt {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        roster: Vec<NodeId>,
    },
    CountTraffic,
    TakeCensus,
    Cancel {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    Close(Attachment),
    Roster {
        version: Option<u64>,
        #[serde(deserialize_with = "at_most::<PAGE, _, _>")]
        joined: Vec<(NodeId, Profile)>,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        left: Vec<NodeId>,
    },
    Credit {
        tasks: u32,
        bytes: u64,
    },
    Outcomes {
        attachment: Attachment,
        worker: Option<NodeId>,
        #[serde(skip)]
        outcomes: Vec<Outcome>,
    },
    Adopted {
        attachment: Attachment,
        certain: bool,
    },
    Traffic(Traffic),
    Census(Box<Census>),
    Probe(Probe),
    Knock(Probe),
    Withdraw {
        pool: PoolId,
        count: u32,
    },
    Grant {
        attachment: Attachment,
        class: Class,
        weight: u32,
        answers: u32,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    Refuse {
        count: u32,
    },
    Gauge {
        query: u64,
    },
    Release {
        attachment: Attachment,
        count: u32,
    },
    Orphan(Attachment),
    Reclaim(Attachment),
    Fence {
        attachment: Attachment,
        epoch: u32,
    },
    Farewell,
    Ask {
        pool: PoolId,
        count: u32,
    },
    Offer {
        slots: u32,
    },
    Done {
        attachment: Attachment,
        window: u32,
        #[serde(skip)]
        outcomes: Vec<Outcome>,
    },
    HandBack {
        attachment: Attachment,
        class: Class,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    Load {
        query: u64,
        load: Load,
    },
    Started {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    Fenced {
        attachment: Attachment,
        epoch: u32,
        certain: bool,
    },
    Cleared {
        certain: bool,
    },
    Leaving,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    id: NodeId,
    role: Role,
}

#[derive(Serialize, Deserialize)]
enum Role {
    Scheduler { address: String },
    Worker(Profile),
    Client,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Profile {
    name: String,
    slots: u32,
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    labels: Vec<Label>,
    commands: bool,
    #[serde(deserialize_with = "at_most::<HANDLERS, _, _>")]
    handlers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Probe {
    pool: PoolId,
    tenant: TenantId,
    weight: u32,
    priority: Priority,
    slots: u32,
    count: u32,
    lead: Lead,
}

#[derive(Serialize, Deserialize)]
enum Lead {
    None,
    InTime,
    Early,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Class {
    policy: Policy,
    probe_ratio: ProbeRatio,
    prefetch: bool,
    timeout: Option<Span>,
    priority: Priority,
    preemptible: bool,
    needs: Option<Box<Needs>>,
}

#[derive(Serialize, Deserialize)]
struct Needs {
    runner: Runner,
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    labels: Vec<Label>,
    slots: u32,
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    preferred: Vec<Label>,
    prefer_wait: Span,
}

#[derive(Serialize, Deserialize)]
enum Runner {
    Synthetic,
    Command,
    Handler(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Census {
    clients: u32,
    waiting: u64,
    #[serde(deserialize_with = "at_most::<WAIT_BUCKETS, _, _>")]
    wait_counts: Vec<u64>,
    wait_seconds: f64,
    #[serde(deserialize_with = "at_most::<COUNTED_TENANTS, _, _>")]
    tenants: Vec<TenantEntry>,
    #[serde(deserialize_with = "at_most::<PAGE, _, _>")]
    workers: Vec<WorkerEntry>,
    more: bool,
}

#[derive(Serialize, Deserialize)]
struct TenantEntry {
    name: String,
    weight: u32,
    submitted: u64,
    outstanding: u64,
    ended_by_status: [u64; STATUSES],
    slot_seconds: f64,
}

#[derive(Serialize, Deserialize)]
struct WorkerEntry {
    id: NodeId,
    profile: Profile,
    load: Option<Load>,
    round_trip: Span,
    leaving: bool,
}

impl From<working::Hello> for Hello {
    fn from(hello: working::Hello) -> Self {
        let role = match hello.role {
            working::Role::Scheduler(scheduler) => Role::Scheduler { address: scheduler.address },
            working::Role::Worker(profile) => Role::Worker(Profile::from(&*profile)),
            working::Role::Client(_) => Role::Client,
        };
        Self { id: hello.id, role }
    }
}

impl From<Hello> for working::Hello {
    fn from(hello: Hello) -> Self {
        let role = match hello.role {
            Role::Scheduler { address } => working::Role::Scheduler(SchedulerProfile {
                address,
                capabilities: Capabilities::default(),
            }),
            Role::Worker(profile) => working::Role::Worker(working::Profile::from(profile).into()),
            Role::Client => working::Role::Client(Default::default()),
        };
        Self { id: hello.id, role }
    }
}

impl From<&working::Profile> for Profile {
    fn from(profile: &working::Profile) -> Self {
        let working::Profile { name, slots, labels, commands, handlers, .. } = profile.clone();
        Self { name, slots, labels, commands, handlers }
    }
}

impl From<Profile> for working::Profile {
    fn from(Profile { name, slots, labels, commands, handlers }: Profile) -> Self {
        Self { name, slots, labels, commands, handlers, ..Self::default() }
    }
}

impl From<working::Probe> for Probe {
    fn from(working::Probe { pool, claim, count, lead, .. }: working::Probe) -> Self {
        let working::Claim { tenant, weight, priority, slots } = claim;
        let lead = match lead {
            working::Lead::None | working::Lead::EarlyIfShort => Lead::None,
            working::Lead::InTime => Lead::InTime,
            working::Lead::Early => Lead::Early,
        };
        Self { pool, tenant, weight, priority, slots, count, lead }
    }
}

impl From<Probe> for working::Probe {
    fn from(Probe { pool, tenant, weight, priority, slots, count, lead }: Probe) -> Self {
        let claim = working::Claim { tenant, weight, priority, slots };
        let lead = match lead {
            Lead::None => working::Lead::None,
            Lead::InTime => working::Lead::InTime,
            Lead::Early => working::Lead::Early,
        };
        let flow = working::Flow::UNRANKED;
        Self { pool, claim, count, lead, flow, contended: false, data_owner: None }
    }
}

impl From<working::Class> for Class {
    fn from(class: working::Class) -> Self {
        let needs = class.needs.as_deref().cloned().map(|needs| {
            assert!(needs.capabilities.is_empty(), "such a task never goes to an older node");
            Box::new(Needs {
                runner: match needs.runner {
                    working::Runner::Synthetic => Runner::Synthetic,
                    working::Runner::Command => Runner::Command,
                    working::Runner::Handler(name) => Runner::Handler(name),
                    working::Runner::BroughtHandler => unreachable!("that needs a capability"),
                },
                labels: needs.labels,
                slots: needs.slots,
                preferred: needs.preferred,
                prefer_wait: needs.prefer_wait,
            })
        });
        Self {
            policy: class.policy,
            probe_ratio: class.probe_ratio,
            // The first release would prefetch a last attempt however long it takes.
            prefetch: class.prefetch && !class.tracked,
            timeout: class.timeout,
            priority: class.priority,
            preemptible: class.preemptible,
            needs,
        }
    }
}

impl From<Class> for working::Class {
    fn from(class: Class) -> Self {
        let needs = class.needs.map(|needs| working::Needs {
            runner: match needs.runner {
                Runner::Synthetic => working::Runner::Synthetic,
                Runner::Command => working::Runner::Command,
                Runner::Handler(name) => working::Runner::Handler(name),
            },
            labels: needs.labels,
            slots: needs.slots,
            preferred: needs.preferred,
            prefer_wait: needs.prefer_wait,
            ..working::Needs::default()
        });
        Self {
            policy: class.policy,
            probe_ratio: class.probe_ratio,
            prefetch: class.prefetch,
            timeout: class.timeout,
            priority: class.priority,
            preemptible: class.preemptible,
            needs: needs.map(Into::into),
            reports_usage: false,
            order: working::Order::default(),
            // Between hosts, the first release prefetches exactly those attempts.
            has_retry: class.prefetch,
            tracked: false,
            data: None,
        }
    }
}

impl From<working::Census> for Census {
    fn from(census: working::Census) -> Self {
        let tenants = census.tenants.into_iter().map(|tenant| TenantEntry {
            name: tenant.name,
            weight: tenant.weight,
            submitted: tenant.submitted,
            outstanding: tenant.outstanding,
            ended_by_status: std::array::from_fn(|status| tenant.ended.counts()[status]),
            slot_seconds: tenant.ended.slot_seconds,
        });
        let workers = census.workers.into_iter().map(|worker| WorkerEntry {
            id: worker.id,
            profile: Profile::from(&*worker.profile),
            load: worker.load,
            round_trip: worker.round_trip,
            leaving: worker.leaving,
        });
        Self {
            clients: census.clients,
            waiting: census.waiting,
            wait_counts: census.waits.counts,
            wait_seconds: census.waits.seconds,
            tenants: tenants.collect(),
            workers: workers.collect(),
            more: census.more,
        }
    }
}

impl From<Census> for working::Census {
    fn from(census: Census) -> Self {
        let tenants = census.tenants.into_iter().map(|tenant| working::TenantEntry {
            name: tenant.name,
            weight: tenant.weight,
            submitted: tenant.submitted,
            outstanding: tenant.outstanding,
            ended: working::Endings::from_counts(&tenant.ended_by_status, tenant.slot_seconds),
        });
        let workers = census.workers.into_iter().map(|worker| working::WorkerEntry {
            in_use: Vec::new(),
            time_left: None,
            id: worker.id,
            profile: working::Profile::from(worker.profile).into(),
            load: worker.load,
            round_trip: worker.round_trip,
            leaving: worker.leaving,
        });
        Self {
            clients: census.clients,
            waiting: census.waiting,
            waits: working::Waits { counts: census.wait_counts, seconds: census.wait_seconds },
            tenants: tenants.collect(),
            workers: workers.collect(),
            listed: Vec::new(),
            occupants: Vec::new(),
            more: census.more,
        }
    }
}
