//! The dashboard's jobs: listing them, keeping their attempts, and giving orders.

use std::collections::VecDeque;
use std::time::Duration;

use spadger_keeper::JobId;
use spadger_keeper::calls::Request;
use spadger_wire::FromClient;
use tokio::time::{Instant, timeout};

use super::fleet::WatchedFleet;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::jobs::{self, ListedJob};
use crate::cli::missing::Missing;
use crate::cli::stored::{Found, Keepers, StoredTasks, orders};

/// How long keepers have for what one view needs.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// How long one view spends on reading attempts. The next goes on with the rest.
const READ_FOR: Duration = Duration::from_millis(450);
/// The most jobs whose attempts are kept, and the most that are read of one.
const KEPT_JOBS: usize = 4;
pub(super) const MOST_ATTEMPTS: usize = 4_000_000;
/// A running job is read again after a pause this many times as long as the last reading took.
const REST: u32 = 10;

#[derive(Default)]
pub(super) struct StoredJobs {
    keepers: Option<Keepers>,
    /// The jobs that were last looked at, the latest last, each with when it may be read again.
    kept: VecDeque<(JobId, StoredTasks, Instant)>,
}

/// Waits for `work`, which calls keepers, for as long as a view may.
pub(super) async fn promptly<T>(work: impl Future<Output = Fallible<T>>) -> Fallible<T> {
    let late = |_| Err(Failure::other("the job's keeper does not answer"));
    timeout(ANSWER_WITHIN, work).await.unwrap_or_else(late)
}

impl StoredJobs {
    pub(super) fn new(keepers: Keepers) -> Self {
        Self { keepers: Some(keepers), kept: VecDeque::new() }
    }

    pub(super) fn keepers(&mut self) -> Fallible<&mut Keepers> {
        self.keepers.as_mut().ok_or_else(|| Failure::other("the fleet has not been reached"))
    }

    /// A job's attempts, as far as they can be read in a moment.
    pub(super) async fn tasks(&mut self, found: &Found) -> Fallible<&StoredTasks> {
        let (id, began) = (found.job.id, Instant::now());
        let known = self.kept.iter().position(|(kept, ..)| *kept == id);
        let entry = known.and_then(|index| self.kept.remove(index));
        self.kept.push_back(entry.unwrap_or_else(|| (id, StoredTasks::new(&found.job), began)));
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_JOBS));

        let (_, tasks, rests_until) = self.kept.back_mut().expect("it was just added");
        tasks.keep_to_round(&found.job);
        let is_due =
            tasks.is_partial() || tasks.report.log().attempts.is_empty() || *rests_until <= began;
        if let Some(keepers) = &mut self.keepers
            && is_due
            && tasks.report.log().attempts.len() < MOST_ATTEMPTS
        {
            tasks.read(keepers, found, Some(began + READ_FOR)).await?;
            *rests_until = Instant::now() + REST * began.elapsed();
        }
        Ok(tasks)
    }
}

impl WatchedFleet {
    /// The jobs as `spadger jobs` has them, and the nodes that have not answered.
    pub(super) async fn list(&self, all: bool) -> (Vec<ListedJob>, Vec<Missing>) {
        let list = async {
            if !self.seen().view.has_keepers() {
                return Ok(Default::default());
            }
            let mut stored = self.stored.lock().await;
            stored.keepers()?.refresh();
            stored.keepers()?.list(all).await
        };
        let (stored, missing) = promptly(list).await.unwrap_or_else(|failure| {
            (
                Vec::new(),
                vec![Missing {
                    role: "keeper",
                    name: "of the fleet".into(),
                    cause: failure.into_cause(),
                }],
            )
        });
        (jobs::list_with(&self.seen().view, stored), missing)
    }

    /// The job of this id, and its keeper if it is stored.
    pub(super) async fn find(&self, id: &str) -> Fallible<(ListedJob, Option<Found>)> {
        let (under_way, _) = self.list(false).await;
        let listed = under_way.into_iter().find(|job| job.id == id);
        let may_be_stored = listed.as_ref().is_none_or(|job| job.stored.is_some())
            && self.seen().view.has_keepers();
        let found = match may_be_stored {
            true => promptly(async { self.stored.lock().await.keepers()?.find(id).await }).await?,
            false => None,
        };
        let of_found = || {
            let jobs = jobs::list_with(&self.seen().view, vec![found.clone()?]);
            jobs.into_iter().find(|job| job.stored.is_some())
        };
        match listed.or_else(of_found) {
            Some(job) => Ok((job, found)),
            None if self.seen().is_lost() => {
                Err(Failure::other("its jobs show again once the fleet answers"))
            }
            None => Err(Failure::usage(format!(
                "no job has the id {id}: if one had, it has ended and was not stored, or has been forgotten"
            ))),
        }
    }

    /// It also says whether the job is stored, and so is still there.
    pub(super) async fn cancel(&self, id: &str) -> Fallible<bool> {
        let (job, found) = self.find(id).await?;
        let Some(Found { keeper, job }) = found else {
            let observer = self.seen().observer.clone().expect("it has listed the job");
            observer.order(FromClient::CancelClients(vec![job.client])).await;
            return Ok(false);
        };
        let cancel = async {
            self.stored.lock().await.keepers()?.call(&keeper, &Request::Cancel(job.id)).await
        };
        promptly(cancel).await.map(|_| true)
    }

    pub(super) async fn retry(&self, id: &str) -> Fallible<()> {
        let found = self.find_stored(id).await?;
        promptly(async { orders::retry_one(self.stored.lock().await.keepers()?, &found).await })
            .await
            .map(drop)
    }

    pub(super) async fn find_stored(&self, id: &str) -> Fallible<Found> {
        let (_, found) = self.find(id).await?;
        found.ok_or_else(|| {
            Failure::usage(format!("job {id} is not stored, so only its own client has its tasks"))
        })
    }
}
