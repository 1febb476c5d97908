//! One job, as the schedulers together describe it.

use serde::Serialize;
use spadger_core::{NodeId, TenantId, count};
use spadger_report::figures::elapsed;
use spadger_wire::{Class, ClientEntry, Occupant};

/// All the work of one client. What only the client knows is `None` if it has not said.
#[derive(Debug, Serialize)]
pub(in crate::cli) struct ListedJob {
    pub(in crate::cli) id: String,
    pub(in crate::cli) name: String,
    pub(in crate::cli) tenant: String,
    key_id: Option<String>,
    user: String,
    host: String,
    pub(super) age_secs: f64,
    priority: i8,
    pub(in crate::cli) running: u64,
    pub(super) waiting: u64,
    /// Whether its client has no connection to any scheduler.
    pub(in crate::cli) absent: bool,
    /// The outcomes that workers are keeping for it meanwhile.
    pub(super) kept: u64,
    succeeded: Option<u64>,
    failed: Option<u64>,
    slot_seconds: Option<f64>,
    pub(super) waiting_reason: Option<Reason>,
    pub(in crate::cli) waiting_for: Option<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    Client,
    NoWorker,
    Resource,
    Files,
    Turn,
    Priority,
    Full,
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
            progress.filter(|progress| progress.is_stranded).map(|progress| &progress.class);
        let at_scheduler = entries.iter().find_map(|entry| entry.waiting_class.as_ref());
        let class = stranded.or(at_scheduler).or(progress.map(|progress| &progress.class));
        let class = class.cloned().unwrap_or_default();
        Self {
            id: first.id.short(),
            name: first.profile.name.clone(),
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
            client: (first.tenant, first.id),
            class,
            loading: occupants.iter().map(|it| u64::from(it.occupancy.loading)).sum(),
            is_silent: entries.iter().all(|entry| entry.is_silent),
        }
    }

    /// Its name and its tenant, as in `train (ann)`. Those of an absent client may not be known.
    pub(in crate::cli) fn title(&self) -> String {
        let name = if self.name.is_empty() { &self.id } else { &self.name };
        if self.tenant.is_empty() { name.clone() } else { format!("{name} ({})", self.tenant) }
    }

    /// Its row under [`ListedJob::TITLES`].
    pub(in crate::cli) fn cells(&self) -> [String; 11] {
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
            self.waiting_for.clone().unwrap_or_default(),
        ]
    }
}
