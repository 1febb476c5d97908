//! `spadger sim`: the same runs as `bench`, in virtual time.

use spadger_core::Span;
use spadger_experiment::{DecisionCosts, Simulation, StudyOptions};
use spadger_sim::{Commit, Fit};
use spadger_wire::limits;

use super::experiment::{Flags, Terminal};
use super::failure::Fallible;
use super::values;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The default fleet is 10 schedulers and 1,000 workers × 4 slots, with sleep:exp:100ms tasks. \
    Given no load, sim runs 10-task jobs at 80%. The same flags and seed give the same bytes."
)]
pub(super) struct SimArgs {
    #[command(flatten)]
    flags: Flags,
    /// The round trip between a scheduler and a worker. Clients sit beside their schedulers
    #[arg(
        long,
        value_name = "T,..",
        value_delimiter = ',',
        default_value = "1ms",
        allow_hyphen_values = true,
        help_heading = "Network"
    )]
    rtt: Vec<Span>,
    /// Add an exponential delay with this mean to each one-way trip
    #[arg(
        long,
        value_name = "T",
        default_value = "0s",
        allow_hyphen_values = true,
        help_heading = "Network"
    )]
    jitter: Span,
    /// Clients that share each stream's load [default: one for every two cells]
    #[arg(long, value_name = "N", value_parser = values::count::<{ limits::CLIENTS }>, help_heading = "Network")]
    clients: Option<u32>,
    /// Taken for the sake of bench's command lines. A simulation waits for every outcome
    #[arg(long, value_name = "T", hide = true)]
    drain: Option<Span>,
    /// Taken for the sake of bench's command lines. A simulation rejects nothing
    #[arg(long, value_name = "T", hide = true)]
    max_wait: Option<Span>,
    #[command(flatten)]
    study: StudyArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Other architectures")]
struct StudyArgs {
    /// What a scheduler spends on each job, under every policy [default: 100us beside a model, or 0]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    decision_per_job: Option<Span>,
    /// And on each task [default: 10us beside a model, or 0]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    decision_per_task: Option<Span>,
    /// monolithic: best (the default) packs tasks together, and worst spreads them
    #[arg(long, value_name = "FIT", value_parser = StudyOptions::parse_fit)]
    fit: Option<Fit>,
    /// offers: how long a framework may keep an offer [default: 1s]
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span)]
    offer_timeout: Option<Span>,
    /// requests: the period of each worker's heartbeat [default: 10ms]
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span)]
    heartbeat: Option<Span>,
    /// shared-state: how old a scheduler's copy may be [default: 10ms]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    staleness: Option<Span>,
    /// shared-state: incremental (the default), all-or-nothing, or queue at the shortest estimated wait
    #[arg(long, value_name = "HOW", value_parser = StudyOptions::parse_commit)]
    commit: Option<Commit>,
    /// hybrid: the mean task length from which a job is long [default: 1s]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    long_job: Option<Span>,
    /// hybrid: the share of the workers that is kept for short jobs [default: 10%]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, value_parser = values::partition)]
    short_partition: Option<f64>,
    /// flow: what a round of the solver takes, for each worker and each waiting task [default: 5us]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    solver_time: Option<Span>,
}

pub(super) async fn run(args: SimArgs) -> Fallible {
    let (experiment, outputs) = args.flags.check(&Simulation::DEFAULTS, args.rtt)?;
    let simulation = Simulation::new(experiment, args.jitter, args.clients, args.study.options())?;
    if args.drain.is_some() || args.max_wait.is_some() {
        super::note(
            "note: sim waits for every outcome and rejects nothing, so --drain and --max-wait change nothing",
        );
    }
    let runs = simulation.measure(&mut Terminal::new()?).await?;
    outputs.deliver("sim", None, runs)
}

impl StudyArgs {
    fn options(&self) -> StudyOptions {
        StudyOptions {
            decision: DecisionCosts {
                per_job: self.decision_per_job,
                per_task: self.decision_per_task,
            },
            fit: self.fit,
            offer_timeout: self.offer_timeout,
            heartbeat: self.heartbeat,
            staleness: self.staleness,
            commit: self.commit,
            long_job: self.long_job,
            short_partition: self.short_partition,
            solver_time: self.solver_time,
        }
    }
}
