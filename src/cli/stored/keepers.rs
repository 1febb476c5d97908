//! Calling a fleet's keepers, through their restarts, and finding which has a job.

use std::collections::VecDeque;
use std::time::Duration;

use spadger_core::printable;
use spadger_keeper::calls::{Reply, Request, Summary};
use spadger_keeper::{Connection, JobId};
use spadger_net::REVOKED;
use spadger_nodes::Nodes;
use spadger_wire::{KeeperEntry, KeeperId, Tenant};
use tokio::time::{Instant, sleep, timeout};

use super::local::LocalFolder;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::missing::Missing;
use crate::cli::note;
use crate::cli::observer::FleetArgs;

/// How often a keeper that is away is tried again, when the user is told, and when it is given up on.
const TRY_EVERY: Duration = Duration::from_millis(20);
const TELL_AFTER: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a fleet may list no keeper at all, in case one is only now joining.
const JOINS_WITHIN: Duration = Duration::from_secs(2);
/// How long this machine's own fleet has to answer, before it is looked for again.
const LOCAL_ANSWERS_WITHIN: Duration = Duration::from_millis(200);

/// The keepers of one fleet.
pub(in crate::cli) struct Keepers {
    connection: Connection,
    /// Set if the fleet is this machine's own, which is started whenever it is not running.
    local: Option<(LocalFolder, FleetArgs)>,
    /// Whose key the user has.
    pub(super) tenant: Tenant,
    command: &'static str,
}

/// A stored job, and its keeper.
#[derive(Clone)]
pub(in crate::cli) struct Found {
    pub(in crate::cli) keeper: KeeperEntry,
    pub(in crate::cli) job: Summary,
}

impl Keepers {
    pub(in crate::cli) async fn of_fleet(
        fleet: FleetArgs,
        command: &'static str,
    ) -> Fallible<Self> {
        let key = fleet.network.any_key()?;
        Self::among(fleet.nodes(&key)?, key.tenant(), command).await
    }

    /// Those of the fleet that `nodes` leads to, with a key of this `tenant`.
    pub(in crate::cli) async fn among(
        nodes: Nodes,
        tenant: Tenant,
        command: &'static str,
    ) -> Fallible<Self> {
        Ok(Self {
            connection: Connection::open(nodes, command).await?,
            local: None,
            tenant,
            command,
        })
    }

    pub(in crate::cli) async fn of_this_machine(
        folder: LocalFolder,
        command: &'static str,
    ) -> Fallible<Self> {
        let fleet = folder.start_fleet().await?;
        let keepers = Self::of_fleet(fleet.clone(), command).await?;
        Ok(Self { local: Some((folder, fleet)), ..keepers })
    }

    /// The way to this machine's own fleet, if they are of that.
    pub(in crate::cli) fn local_fleet(&self) -> Option<&FleetArgs> {
        self.local.as_ref().map(|(_, fleet)| fleet)
    }

    /// Has the keepers listed again, and does not wait.
    pub(in crate::cli) fn refresh(&self) {
        self.connection.refresh();
    }

    /// The keepers, of which there is at least one. Some may be away.
    pub(super) async fn entries(&mut self) -> Fallible<Vec<KeeperEntry>> {
        let give_up_at =
            Instant::now() + if self.local.is_some() { PATIENCE } else { JOINS_WITHIN };
        loop {
            match self.listed().await {
                Ok(entries) if !entries.is_empty() => return Ok(entries),
                Err(cause) if self.local.is_none() => return Err(Failure::other(cause)),
                _ if Instant::now() < give_up_at => self.look_again().await?,
                Err(cause) => return Err(Failure::other(cause)),
                Ok(_) => {
                    return Err(Failure::other(
                        "the fleet has no keeper: start one with `spadger keeper`, or give `spadger up` --keep",
                    ));
                }
            }
        }
    }

    /// Calls a keeper. If it is away, that waits for it a while.
    pub(in crate::cli) async fn call(
        &mut self,
        keeper: &KeeperEntry,
        request: &Request,
    ) -> Fallible<Reply> {
        self.call_within(keeper, request, PATIENCE).await
    }

    /// The same, but it waits for as long as it takes.
    pub(super) async fn call_patiently(
        &mut self,
        keeper: &KeeperEntry,
        request: &Request,
    ) -> Fallible<Reply> {
        self.call_within(keeper, request, Duration::MAX).await
    }

    /// The jobs that each of `names` stands for.
    pub(super) async fn find_all(&mut self, names: &[String]) -> Fallible<Vec<Found>> {
        let mut all = Vec::new();
        for name in names {
            let unknown = || {
                Failure::usage(format!(
                    "no stored job has the id `{name}`, and none of your tenant's has that name: see `spadger jobs --all`"
                ))
            };
            all.push(self.find(name).await?.ok_or_else(unknown)?);
        }
        Ok(all)
    }

    /// The job that `name` stands for, if any: that of an id, or else the newest of a name, or `last`.
    pub(in crate::cli) async fn find(&mut self, name: &str) -> Fallible<Option<Found>> {
        let (request, id) = (Request::Find(name.into()), JobId::parse(name));
        let entries = self.entries().await?;
        let (mut candidates, give_up_at) = (Vec::new(), Instant::now() + PATIENCE);
        let mut unasked = VecDeque::from_iter(&entries);
        while let Some(keeper) = unasked.pop_front() {
            // One that is away must not hold up an id that another has.
            let patience = if unasked.is_empty() { PATIENCE } else { TRY_EVERY };
            match self.call_within(keeper, &request, patience).await {
                Ok(Reply::Job(Some(job))) => {
                    let found = Found { keeper: keeper.clone(), job: *job };
                    if id == Some(found.job.id) {
                        return Ok(Some(found));
                    }
                    candidates.push(found);
                }
                Ok(_) => {}
                Err(_) if !unasked.is_empty() && Instant::now() < give_up_at => {
                    unasked.push_back(keeper)
                }
                Err(failure) if entries.len() > 1 && id.is_none() => {
                    return Err(Failure::other(format!(
                        "{}, and it may have a job of that name: give the job's id",
                        failure.into_cause()
                    )));
                }
                Err(failure) => return Err(failure),
            }
        }
        let user = spadger_os::system::user_name();
        Ok(candidates.into_iter().max_by_key(|it| (it.job.user == user, it.job.submitted_at)))
    }

    /// The stored jobs, and the keepers that have not given theirs. Without `all`, only those that have not ended.
    pub(in crate::cli) async fn list(&mut self, all: bool) -> Fallible<(Vec<Found>, Vec<Missing>)> {
        let (mut jobs, mut missing) = (Vec::new(), Vec::new());
        let patience = if self.local.is_some() { PATIENCE } else { TRY_EVERY * 5 };
        for keeper in self.entries().await? {
            let mut from = 0;
            loop {
                match self.call_within(&keeper, &Request::List { from, all }, patience).await {
                    Ok(Reply::Jobs(page)) if !page.is_empty() => {
                        from = page[page.len() - 1].serial + 1;
                        jobs.extend(
                            page.into_iter().map(|job| Found { keeper: keeper.clone(), job }),
                        );
                    }
                    Ok(_) => break,
                    Err(failure) if self.local.is_some() => return Err(failure),
                    Err(_) => {
                        let cause = "it is away, so its jobs are not listed".into();
                        missing.push(Missing { role: "keeper", name: keeper.name.clone(), cause });
                        break;
                    }
                }
            }
        }
        Ok((jobs, missing))
    }

    pub(in crate::cli) async fn close(self) {
        self.connection.close().await;
    }

    async fn call_within(
        &mut self,
        keeper: &KeeperEntry,
        request: &Request,
        patience: Duration,
    ) -> Fallible<Reply> {
        let (mut away_since, mut has_told) = (None, false);
        loop {
            match self.connection.call(keeper.id, request).await {
                Some(Reply::Invalid(cause)) => return Err(Failure::usage(cause)),
                Some(Reply::Failed(cause)) => return Err(Failure::other(cause)),
                Some(reply) => return Ok(reply),
                None => {}
            }
            let (name, away_for) =
                (&keeper.name, away_since.get_or_insert_with(Instant::now).elapsed());
            match self.listed().await {
                Err(cause) if cause.contains(REVOKED) || away_for > patience => {
                    return Err(Failure::other(cause));
                }
                _ if away_for > patience => {
                    return Err(Failure::other(format!(
                        "the keeper {name} is away, or cannot write its store"
                    )));
                }
                Ok(entries) if self.local.is_some() => check_same_store(&entries, keeper.id)?,
                _ => {}
            }
            if away_for > TELL_AFTER && !std::mem::replace(&mut has_told, true) {
                note(&printable(&format!("spadger: waiting for the keeper {name}")));
            }
            self.look_again().await?;
        }
    }

    async fn listed(&self) -> Result<Vec<KeeperEntry>, String> {
        let limit = if self.local.is_some() { LOCAL_ANSWERS_WITHIN } else { PATIENCE };
        let listed = timeout(limit, self.connection.keepers()).await;
        listed.unwrap_or_else(|_| Err("no scheduler answers".into()))
    }

    /// Pauses, and has the keepers listed again. This machine's own fleet may have to be started first.
    async fn look_again(&mut self) -> Fallible<()> {
        if let Some((folder, fleet)) = self.local.clone()
            && folder.start_fleet().await?.connect != fleet.connect
        {
            *self = Self::of_this_machine(folder, self.command).await?;
        }
        self.refresh();
        sleep(TRY_EVERY).await;
        Ok(())
    }
}

/// This machine has one keeper, so another one means that the store has been replaced.
fn check_same_store(entries: &[KeeperEntry], wanted: KeeperId) -> Fallible<()> {
    if entries.is_empty() || entries.iter().any(|entry| entry.id == wanted) {
        return Ok(());
    }
    Err(Failure::other("the store of this machine's jobs has been replaced"))
}

/// The failure for a reply of the wrong kind.
pub(in crate::cli) fn unexpected() -> Failure {
    Failure::other("the keeper's answer does not fit the question")
}
