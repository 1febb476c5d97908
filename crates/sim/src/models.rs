//! Models of other families of scheduler, for comparison. None of this is in the live path.
//!
//! `world` has what they share: the jobs, the workers and the network. Each model is an
//! `Architecture` that decides where tasks go. `docs/architectures.md` says what they leave out.

mod backlog;
mod flow;
mod hybrid;
mod min_cost_flow;
mod monolithic;
mod offers;
mod requests;
mod shared_state;
mod world;

use spadger_core::Span;
use spadger_loadgen::Plan;

use self::world::ModelWorld;
use crate::{Decision, ProgressWatcher, Simulated, SimulatedFleet};

/// A family of scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// One queue with a full view.
    Monolithic,
    /// An allocator offers free slots to one framework at a time.
    Offers,
    /// Frameworks ask a manager, which allocates on workers' heartbeats.
    Requests,
    /// Schedulers work on stale copies, and commit optimistically.
    SharedState,
    /// Long jobs are placed centrally, and short ones by sampling.
    Hybrid,
    /// One scheduler places all the waiting tasks at once, by a minimum-cost flow.
    Flow,
}

/// The settings of the models. Each reads only its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// How `monolithic` scores workers.
    pub fit: Fit,
    /// How long a framework may keep an offer.
    pub offer_timeout: Span,
    /// The period of each worker's heartbeat, under `requests`. It is positive.
    pub heartbeat: Span,
    /// How old a copy may be when a `shared-state` decision starts from it.
    pub staleness: Span,
    /// What becomes of that decision.
    pub commit: Commit,
    /// The mean task length from which `hybrid` counts a job as long.
    pub long_job: Span,
    /// The share of the workers that it keeps for short jobs.
    pub short_partition: f64,
    /// What a round of `flow` takes, for each worker and each waiting task.
    pub solver_time: Span,
}

/// Which of the workers with room is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The one with the least, which packs tasks together.
    Best,
    /// The one with the most, which spreads them.
    Worst,
}

/// What happens when some of a decision's placements no longer fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Those are tried again.
    Incremental,
    /// All of them are tried again.
    AllOrNothing,
    /// They queue at their workers.
    Queue,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            fit: Fit::Best,
            offer_timeout: Span::secs(1),
            heartbeat: Span::millis(10),
            staleness: Span::millis(10),
            commit: Commit::Incremental,
            long_job: Span::secs(1),
            short_partition: 0.1,
            solver_time: Span::micros(5),
        }
    }
}

impl Model {
    /// Every model.
    pub const ALL: [Self; 6] = [
        Self::Monolithic,
        Self::Offers,
        Self::Requests,
        Self::SharedState,
        Self::Hybrid,
        Self::Flow,
    ];

    /// The name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Monolithic => "monolithic",
            Self::Offers => "offers",
            Self::Requests => "requests",
            Self::SharedState => "shared-state",
            Self::Hybrid => "hybrid",
            Self::Flow => "flow",
        }
    }

    /// Something that `plans` ask for, and that this model does not have.
    pub fn lacks(self, plans: &[Plan]) -> Option<&'static str> {
        let (has_shares, has_rules) =
            (matches!(self, Self::Offers | Self::Requests), self != Self::Hybrid);
        plans.iter().find_map(|plan| {
            let (class, needs) = (&plan.terms.class, plan.terms.class.placement.needs.as_deref());
            let is_shared = plan.stream.tenant.id != plans[0].stream.tenant.id;
            let prefers = class.preference().is_some() || plan.shape.prefer_random.is_some();
            let lacking = [
                (
                    "priorities",
                    class.placement.priority != 0 && !matches!(self, Self::Monolithic | Self::Flow),
                ),
                ("fair shares between tenants", is_shared && !has_shares),
                (
                    "constraints",
                    needs.is_some_and(|needs| {
                        !(needs.labels.is_empty() && needs.excluded.is_empty())
                    }) && !has_rules,
                ),
                ("tasks of several slots", class.slots() > 1 && (!has_rules || self == Self::Flow)),
                ("gangs", class.gang().is_some()),
                ("quotas", plan.stream.tenant.quota.is_some()),
                ("resources", !class.resources().is_empty()),
                ("preferred workers", prefers && self != Self::Flow),
                ("preemption", class.attempt.preemptible),
                ("timeouts", class.attempt.timeout.is_some()),
            ];
            lacking.into_iter().find_map(|(feature, is_lacking)| is_lacking.then_some(feature))
        })
    }

    pub(crate) fn run(
        self,
        tuning: Tuning,
        (fleet, plans, decisions): (&SimulatedFleet, &[Plan], &[Decision]),
        watch: ProgressWatcher<'_>,
    ) -> Simulated {
        assert_eq!(self.lacks(plans), None, "the caller refuses what a model lacks");
        let setting = (fleet, plans, decisions);
        match self {
            Self::Monolithic => ModelWorld::run::<monolithic::Monolithic>(setting, tuning, watch),
            Self::Offers => ModelWorld::run::<offers::Offers>(setting, tuning, watch),
            Self::Requests => ModelWorld::run::<requests::RequestModel>(setting, tuning, watch),
            Self::SharedState => {
                ModelWorld::run::<shared_state::SharedState>(setting, tuning, watch)
            }
            Self::Flow => ModelWorld::run::<flow::Flow>(setting, tuning, watch),
            Self::Hybrid => ModelWorld::run::<hybrid::Hybrid>(setting, tuning, watch),
        }
    }
}
