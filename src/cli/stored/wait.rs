//! `spadger wait`: following stored jobs to their ends.

use spadger_keeper::calls::{Hold, Reply, Request, State, Summary};
use spadger_run::{Console, ERROR_STATUS, EndedTally, ProgressMode, Showing};

use super::keepers::unexpected;
use super::orders::oldest_first;
use super::results::{Selection, replay};
use super::{Found, Keepers, PlaceArgs};
use crate::cli::failure::Fallible;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is the number of failed tasks, 101 for over 100, and 255 for any other error."
)]
pub(in crate::cli) struct WaitArgs {
    /// The jobs: each is an id, a name or `last`
    #[arg(value_name = "ID", required = true)]
    jobs: Vec<String>,
    /// Show progress also where standard error is not a terminal
    #[arg(long, overrides_with = "no_progress")]
    progress: bool,
    /// Show no progress bar on a terminal
    #[arg(long)]
    no_progress: bool,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(in crate::cli) async fn run(args: WaitArgs) -> Fallible {
    let (mut keepers, jobs) = args.place.find("wait", &args.jobs).await?;
    let mode = ProgressMode::of_flags(args.progress, args.no_progress);
    let mut statuses = Vec::new();
    for mut found in oldest_first(jobs) {
        let console = Console::new(mode);
        follow(&mut keepers, &mut found, &console).await?;
        let job = &found.job;
        console.end_progress(tally(job), Some(job.tasks.into()));
        console.hide_progress();
        if job.failed > 0 {
            let selection = Selection { only_failed: true, ..Selection::ALL };
            let (failures, _) =
                replay(&mut keepers, &found, selection, Showing::Failures, &console).await?;
            failures.summarise(tally(job));
            console.say(&format!("`spadger output {} --failed` shows what they printed", job.id));
        }
        if let Some(cause) = &job.stopped_because {
            console.say(&format!("job {} has stopped: {cause}", job.id));
        }
        statuses.push(job.status);
    }
    keepers.close().await;
    Ok(match statuses[..] {
        [only] => only,
        _ if statuses.contains(&ERROR_STATUS) => ERROR_STATUS,
        _ => EndedTally { ended: 0, failed: statuses.into_iter().map(u64::from).sum() }.status(),
    })
}

/// How far the job has got, once it has ended or after a moment.
pub(super) async fn look_again(keepers: &mut Keepers, found: &mut Found) -> Fallible<()> {
    let reply = keepers.call_patiently(&found.keeper, &Request::Await(found.job.id)).await?;
    let Reply::Job(Some(job)) = reply else { return Err(unexpected()) };
    found.job = *job;
    Ok(())
}

async fn follow(keepers: &mut Keepers, found: &mut Found, console: &Console) -> Fallible<()> {
    let mut told = None;
    while found.job.state == State::Unfinished {
        let job = &found.job;
        // These may last until somebody does something.
        let lasting = job.hold.clone().filter(|(hold, _)| !matches!(hold, Hold::Job | Hold::Turn));
        if let Some((_, why)) = lasting.as_ref().filter(|_| lasting != told) {
            console.say(&format!("job {} waits: {why}", job.id));
            told = lasting;
        }
        let waiting_for = job.hold.as_ref().filter(|(hold, _)| *hold != Hold::Turn);
        console.set_waiting_for(waiting_for.map(|(_, why)| why.clone()));
        console.progress(tally(job), Some(job.tasks.into()));
        look_again(keepers, found).await?;
    }
    Ok(())
}

fn tally(job: &Summary) -> EndedTally {
    EndedTally { ended: (job.succeeded + job.failed).into(), failed: job.failed.into() }
}
