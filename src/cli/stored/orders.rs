//! Orders for stored jobs: `spadger retry`, `spadger forget`, and their part of `spadger cancel`.

use std::time::Duration;

use spadger_core::{counted, printable};
use spadger_keeper::calls::{Reply, Request, State, Summary};
use spadger_os::entropy;
use tokio::time::timeout;

use super::keepers::unexpected;
use super::wait::look_again;
use super::{Found, Keepers, PlaceArgs};
use crate::cli::failure::{Failure, Fallible, SUCCESS};
use crate::cli::print;

/// How long a cancelled job's tasks have to stop.
const STOP_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct OrderArgs {
    /// The jobs: each is an id, a name or `last`
    #[arg(value_name = "ID", required = true)]
    jobs: Vec<String>,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(in crate::cli) async fn retry(args: OrderArgs) -> Fallible {
    let (mut keepers, jobs) = args.place.find("retry", &args.jobs).await?;
    for found in oldest_first(jobs) {
        let job = &found.job;
        print(&match retry_one(&mut keepers, &found).await? {
            0 => format!("nothing has failed in {}\n", title(job)),
            tasks => format!("retrying {} of {}\n", counted(tasks.into(), "task"), title(job)),
        })?;
    }
    keepers.close().await;
    Ok(SUCCESS)
}

/// Returns how many tasks are to run again.
pub(in crate::cli) async fn retry_one(keepers: &mut Keepers, found: &Found) -> Fallible<u32> {
    let request = Request::Retry { job: found.job.id, nonce: entropy::seed() };
    match keepers.call(&found.keeper, &request).await? {
        Reply::Retrying(tasks) => Ok(tasks),
        _ => Err(unexpected()),
    }
}

pub(in crate::cli) async fn forget(args: OrderArgs) -> Fallible {
    let (mut keepers, jobs) = args.place.find("forget", &args.jobs).await?;
    if let Some(Found { job, .. }) = jobs.iter().find(|found| found.job.state == State::Unfinished)
    {
        return Err(Failure::other(format!(
            "job {0} has not ended, so nothing was forgotten: `spadger cancel {0}` stops it",
            job.id
        )));
    }
    for Found { keeper, job } in oldest_first(jobs) {
        keepers.call(&keeper, &Request::Forget(job.id)).await?;
        print(&format!("forgot {}\n", title(&job)))?;
    }
    keepers.close().await;
    Ok(SUCCESS)
}

/// Cancels `jobs`, and waits a while for their tasks to stop.
pub(in crate::cli) async fn cancel(mut keepers: Keepers, jobs: Vec<Found>) -> Fallible {
    let (mut jobs, mut status) = (oldest_first(jobs), SUCCESS);
    for Found { keeper, job } in &jobs {
        keepers.call(keeper, &Request::Cancel(job.id)).await?;
    }
    for found in &mut jobs {
        let stopped = async {
            look_again(&mut keepers, found).await?;
            while found.job.state == State::Unfinished {
                look_again(&mut keepers, found).await?;
            }
            Fallible::Ok(())
        };
        let has_stopped = timeout(STOP_WITHIN, stopped).await.ok().transpose()?.is_some();
        let job = &found.job;
        print(&match job.state {
            State::Succeeded => format!("{} had already succeeded\n", title(job)),
            _ => format!("cancelled {}\n", title(job)),
        })?;
        if !has_stopped {
            let cause = format!("some tasks of {} have yet to stop: see `spadger jobs`", job.id);
            status = Failure::other(cause).report();
        }
    }
    keepers.close().await;
    Ok(status)
}

/// Each job once, and after those that it comes after.
pub(super) fn oldest_first(mut jobs: Vec<Found>) -> Vec<Found> {
    jobs.sort_by_key(|found| (found.job.submitted_at, found.job.id));
    jobs.dedup_by_key(|found| found.job.id);
    jobs
}

/// Such as `3fa91c07de, align (ann)`.
pub(in crate::cli) fn title(job: &Summary) -> String {
    printable(&format!("{}, {} ({})", job.id, job.name, job.tenant.name))
}
