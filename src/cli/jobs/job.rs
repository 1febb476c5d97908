//! One job, as the schedulers together describe it.

use serde::Serialize;
use spadger_core::{NodeId, TenantId, count};
use spadger_keeper::calls::{Hold, State};
use spadger_report::figures::elapsed;
use spadger_wire::{Class, ClientEntry, Occupant};

use crate::cli::stored::Found;

/// All the work of one client, or a stored job. What only the client knows is `None` if it has not said.
#[derive(Debug, Serialize)]
pub(in crate::cli) struct ListedJob {
    pub(in crate::cli) id: String,
    pub(in crate::cli) name: String,
    pub(in crate::cli) state: &'static str,
    pub(in crate::cli) tenant: String,
    key_id: Option<String>,
    pub(in crate::cli) user: String,
    pub(in crate::cli) host: String,
    pub(in crate::cli) age_secs: f64,
    priority: i8,
    pub(in crate::cli) running: u64,
    pub(in crate::cli) waiting: u64,
    /// Whether its client has no connection to any scheduler.
    pub(in crate::cli) absent: bool,
    /// The outcomes that workers are keeping for it meanwhile.
    pub(super) kept: u64,
    pub(in crate::cli) succeeded: Option<u64>,
    pub(in crate::cli) failed: Option<u64>,
    slot_seconds: Option<f64>,
    pub(super) waiting_reason: Option<Reason>,
    pub(in crate::cli) waiting_for: Option<String>,
    pub(in crate::cli) stored: Option<StoredDetails>,
    /// Why it waits, if its keeper has said.
    #[serde(skip)]
    pub(super) hold: Option<(Reason, String)>,
    /// Whether it is a keeper's client, which runs stored jobs.
    #[serde(skip)]
    pub(super) is_account: bool,
    #[serde(skip)]
    pub(in crate::cli) client: (TenantId, NodeId),
    /// That of its waiting tasks.
    #[serde(skip)]
    pub(super) class: Class,
    /// How many of those wait at workers for their files.
    #[serde(skip)]
    pub(super) loading: u64,
    #[serde(skip)]
    pub(super) is_silent: bool,
}

/// What only a stored job has.
#[derive(Debug, Serialize)]
pub(in crate::cli) struct StoredDetails {
    keeper: String,
    pub(in crate::cli) tasks: u32,
    bytes: u64,
    pub(in crate::cli) after: Vec<String>,
    took_secs: Option<f64>,
    exit_status: Option<u8>,
    pub(in crate::cli) stopped_because: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    Client,
    NoWorker,
    Resource,
    Files,
    Turn,
    Priority,
    Quota,
    Full,
    After,
    Store,
}

impl ListedJob {
    pub(in crate::cli) const TITLES: [&str; 11] = [
        "id",
        "name",
        "tenant",
        "host",
        "age",
        "running",
        "waiting",
        "succeeded",
        "failed",
        "slot time",
        "why it waits",
    ];
    /// How many of the first columns are text. The last is too.
    pub(in crate::cli) const TEXT_COLUMNS: usize = 4;

    /// There is one entry for each scheduler that has the client, and so at least one.
    pub(super) fn new(entries: &[&ClientEntry], occupants: &[&Occupant]) -> Self {
        // A scheduler that has never met an absent client does not know its name.
        let first = entries.iter().find(|entry| !entry.profile.name.is_empty());
        let first = first.unwrap_or(&entries[0]);
        let answers = entries.iter().filter_map(|entry| entry.progress.as_ref());
        let progress = answers.max_by_key(|progress| progress.age);
        let ages = entries.iter().map(|entry| entry.connected_for).chain(progress.map(|it| it.age));

        let running = occupants.iter().map(|it| u64::from(it.occupancy.tasks)).sum();
        let running_seconds: f64 = occupants.iter().map(|it| it.occupancy.slot_seconds).sum();
        let unfinished = match progress {
            Some(progress) => progress.unfinished,
            None => entries.iter().map(|entry| entry.outstanding).sum(),
        };

        let stranded =
            progress.filter(|progress| progress.stranded > 0).map(|progress| &progress.class);
        let at_scheduler = entries.iter().find_map(|entry| entry.waiting_class.as_ref());
        let class = stranded.or(at_scheduler).or(progress.map(|progress| &progress.class));
        let class = class.cloned().unwrap_or_default();
        Self {
            id: first.id.short(),
            name: first.profile.name.clone(),
            state: live_state(running),
            tenant: first.tenant_name.clone(),
            key_id: first.key.map(|key| key.to_string()),
            user: first.profile.user.clone(),
            host: first.profile.host.clone(),
            age_secs: ages.max().unwrap_or_default().as_secs_f64(),
            priority: class.placement.priority,
            running,
            waiting: unfinished.saturating_sub(running),
            absent: entries.iter().all(|entry| entry.is_absent),
            kept: occupants.iter().map(|it| u64::from(it.occupancy.kept)).sum(),
            succeeded: progress.map(|progress| progress.succeeded),
            failed: progress.map(|progress| progress.failed),
            slot_seconds: progress.map(|progress| progress.slot_seconds + running_seconds),
            waiting_reason: None,
            waiting_for: None,
            stored: None,
            hold: entries
                .iter()
                .find_map(|entry| entry.full_quota.as_ref())
                .filter(|_| unfinished > running && !entries.iter().all(|entry| entry.is_silent))
                .map(|quota| {
                    (Reason::Quota, format!("{} is at its quota of {quota}", first.tenant_name))
                }),
            is_account: first.profile.runs_stored_jobs,
            client: (first.tenant, first.id),
            class,
            loading: occupants.iter().map(|it| u64::from(it.occupancy.loading)).sum(),
            is_silent: entries.iter().all(|entry| entry.is_silent),
        }
    }

    /// A stored job. Schedulers have `granted` so many of its tasks, and its client has so many running in all.
    pub(super) fn of_stored(Found { keeper, job }: Found, granted: u64, of_client: u64) -> Self {
        let running = granted.min(job.outstanding.into()).min(of_client);
        let has_ended = job.state != State::Unfinished;
        let unfinished = match job.stopped_because {
            Some(_) => job.outstanding,
            None => job.tasks - job.succeeded - job.failed,
        };
        let reason = |hold| match hold {
            Hold::Job | Hold::FailedJob => Reason::After,
            Hold::Worker => Reason::NoWorker,
            Hold::Store => Reason::Store,
            Hold::Turn => Reason::Turn,
        };
        // Others who wait for its client's slots wait for this job, if it has them all.
        let client = job.client.filter(|_| running > 0 && running == of_client);
        Self {
            id: job.id.to_string(),
            name: job.name,
            state: match job.state {
                State::Unfinished => live_state(running),
                State::Succeeded => "succeeded",
                State::Failed => "failed",
                State::Cancelled => "cancelled",
            },
            tenant: job.tenant.name.to_string(),
            key_id: job.tenant.key.map(|key| key.to_string()),
            user: job.user,
            host: job.host,
            age_secs: job.age.as_secs_f64(),
            priority: job.class.placement.priority,
            running,
            waiting: u64::from(unfinished).saturating_sub(running),
            absent: false,
            kept: 0,
            succeeded: Some(job.succeeded.into()),
            failed: Some(job.failed.into()),
            slot_seconds: Some(job.slot_seconds),
            waiting_reason: None,
            waiting_for: None,
            stored: Some(StoredDetails {
                keeper: keeper.name,
                tasks: job.tasks,
                bytes: job.bytes,
                after: job.after.iter().map(ToString::to_string).collect(),
                took_secs: job.took.map(|took| took.as_secs_f64()),
                exit_status: has_ended.then_some(job.status),
                stopped_because: job.stopped_because,
            }),
            hold: job.hold.map(|(hold, why)| (reason(hold), why)),
            is_account: false,
            client: (job.tenant.id, client.unwrap_or(NodeId(0))),
            class: job.class,
            loading: 0,
            is_silent: false,
        }
    }

    /// Its name and its tenant, as in `train (ann)`. Those of an absent client may not be known.
    pub(in crate::cli) fn title(&self) -> String {
        let name = if self.name.is_empty() { &self.id } else { &self.name };
        if self.tenant.is_empty() { name.clone() } else { format!("{name} ({})", self.tenant) }
    }

    pub(in crate::cli) fn has_ended(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.exit_status.is_some())
    }

    /// Its row under [`ListedJob::TITLES`].
    pub(in crate::cli) fn cells(&self) -> [String; 11] {
        let stopped_because = || self.stored.as_ref()?.stopped_because.clone();
        let or_dash =
            |cell: Option<String>| cell.filter(|cell| !cell.is_empty()).unwrap_or("-".into());
        [
            self.id.clone(),
            or_dash(Some(self.name.clone())),
            or_dash(Some(self.tenant.clone())),
            or_dash(Some(self.host.clone())),
            elapsed(self.age_secs),
            count(self.running),
            count(self.waiting),
            or_dash(self.succeeded.map(count)),
            or_dash(self.failed.map(count)),
            or_dash(self.slot_seconds.map(elapsed)),
            self.waiting_for.clone().or_else(stopped_because).unwrap_or_default(),
        ]
    }
}

fn live_state(running: u64) -> &'static str {
    if running > 0 { "running" } else { "waiting" }
}
