//! Quotas: the most that a tenant's tasks hold at once, over the whole fleet.
//!
//! In each cell, one scheduler at a time is the tenant's *steward*, and only it may grant tasks that
//! count. Where there are several cells, a *lender* divides the quota among their stewards.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};
use spadger_core::{NodeId, TenantId, counted};

use crate::{Amount, CellName, Class, Need, Standing, limits};

/// What can be capped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    /// Slots.
    Slots,
    /// A resource, in the units of an [`Amount`].
    Resource(String),
}

/// So much of each measure, and none of any other.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts(BTreeMap<Measure, u64>);

/// At most so much of each measure, and any amount of the others.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota(pub BTreeMap<Measure, u64>);

/// Orders the claims to be a tenant's steward. A worker keeps to the highest that it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ballot {
    /// It is above any that the claimant has heard of.
    pub round: u64,
    /// A random number, for ties.
    pub lot: NodeId,
}

/// What a worker has of a tenant's tasks that are not preemptible.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The tenant.
    pub tenant: TenantId,
    /// That of the steward to which the worker keeps.
    pub ballot: Ballot,
    /// Whether the hearer met this worker later than the last steward, which is lost or leaving. Others
    /// that have the tenant's tasks may then be on their way to it.
    pub is_after_outage: bool,
    /// What those tasks take, whether they run or wait.
    pub held: Amounts,
    /// What the hearer has granted under the quota, and the worker has got since it last said.
    pub received: Amounts,
}

/// From one scheduler to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lending {
    /// A steward's request to its lender. It is repeated for as long as the steward needs a loan.
    Borrow(Box<LoanRequest>),
    /// Answers `Borrow`.
    Lend {
        /// The tenant.
        tenant: TenantId,
        /// That of the request.
        ballot: Ballot,
        /// The most that the tenant may hold in the steward's cell, from now on.
        loan: Amounts,
    },
}

/// How one cell stands with a tenant's quota.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoanRequest {
    /// The tenant.
    pub tenant: TenantId,
    /// Its quota.
    pub quota: Quota,
    /// The cell.
    pub cell: CellName,
    /// That of its steward.
    pub ballot: Ballot,
    /// What the tenant holds there, or may come to under the last loan.
    pub holds: Amounts,
    /// The part of that which is certain, and which a lender that is learning lets it keep.
    pub keeps: Amounts,
    /// The loan with which one more task could start.
    pub next: Amounts,
    /// The loan with which all could.
    pub wants: Amounts,
    /// The first of the gangs that wait there and hold some of the quota already, and the loan with
    /// which all its members there could be held.
    pub gathering: Option<(Standing, Amounts)>,
}

impl Amounts {
    /// So many slots, and these resources.
    pub fn new(slots: u64, resources: impl IntoIterator<Item = (String, Amount)>) -> Self {
        let resources = resources.into_iter().map(|(name, it)| (Measure::Resource(name), it.0));
        resources.chain([(Measure::Slots, slots)]).collect()
    }

    /// What so many `tasks` of `class` take.
    pub fn of(class: &Class, tasks: u64) -> Self {
        let resources = class.resources().iter();
        let all = |need: &Need| (need.name.clone(), Amount(need.amount.0.saturating_mul(tasks)));
        Self::new(u64::from(class.slots()) * tasks, resources.map(all))
    }

    /// How much it has of one measure.
    pub fn get(&self, measure: &Measure) -> u64 {
        self.0.get(measure).copied().unwrap_or(0)
    }

    /// Whether it has nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The greater of the two, in each measure.
    #[must_use]
    pub fn max(&self, other: &Self) -> Self {
        let measures = self.0.keys().chain(other.0.keys());
        measures.map(|it| (it.clone(), self.get(it).max(other.get(it)))).collect()
    }

    /// Whether a worker could have this many resources.
    pub fn is_valid(&self) -> bool {
        let is_short = |measure: &Measure| match measure {
            Measure::Slots => true,
            Measure::Resource(name) => name.len() <= limits::RESOURCE_NAME,
        };
        self.0.len() <= 1 + limits::RESOURCES && self.0.keys().all(is_short)
    }
}

impl FromIterator<(Measure, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Measure, u64)>>(all: I) -> Self {
        Self(all.into_iter().filter(|&(_, amount)| amount > 0).collect())
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        for (measure, &amount) in &other.0 {
            self.0.insert(measure.clone(), self.get(measure).saturating_add(amount));
        }
    }
}

/// It stops at zero.
impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        self.0.retain(|measure, amount| {
            *amount = amount.saturating_sub(other.get(measure));
            *amount > 0
        });
    }
}

impl Quota {
    /// The most slots that a quota can have.
    pub const MOST_SLOTS: usize = 1_000_000_000;

    /// The quota with these caps, if there are any.
    pub fn new(slots: Option<u32>, resources: &[Need]) -> Result<Option<Self>, String> {
        Need::check_all(resources)?;
        if let Some(need) = resources.iter().find(|need| need.amount == Amount::ZERO) {
            return Err(format!("the cap on `{}` must be above 0", need.name));
        }
        let resources =
            resources.iter().map(|it| (Measure::Resource(it.name.clone()), it.amount.0));
        let slots = slots.map(|slots| (Measure::Slots, slots.into()));
        Ok(Some(Self(resources.chain(slots).collect())).filter(|quota| !quota.0.is_empty()))
    }

    /// How many times `each` fits in it.
    pub fn times(&self, each: &Amounts) -> u64 {
        let times = self.0.iter().filter_map(|(measure, most)| most.checked_div(each.get(measure)));
        times.min().unwrap_or(u64::MAX)
    }

    /// What is left of it beside `used`.
    #[must_use]
    pub fn less(&self, used: &Amounts) -> Self {
        self.map(|measure, most| most.saturating_sub(used.get(measure)))
    }

    /// As much of `amounts` as it caps, and no more than the caps.
    pub fn clamp(&self, amounts: &Amounts) -> Amounts {
        self.map(|measure, most| most.min(amounts.get(measure))).0.into_iter().collect()
    }

    /// A quota on the same measures.
    #[must_use]
    pub fn map(&self, cap: impl Fn(&Measure, u64) -> u64) -> Self {
        Self(self.0.iter().map(|(measure, &most)| (measure.clone(), cap(measure, most))).collect())
    }

    /// Checks that a task of `class` could ever start under it.
    pub fn check(&self, class: &Class) -> Result<(), String> {
        let takes = Amounts::of(class, class.gang().map_or(1, |gang| gang.size.into()));
        match self.0.iter().find(|&(measure, &most)| takes.get(measure) > most) {
            Some((measure, &most)) if !class.attempt.preemptible => Err(format!(
                "a task that takes {} could never start under this key's quota of {}",
                measure.show(takes.get(measure)),
                measure.show(most)
            )),
            _ => Ok(()),
        }
    }
}

impl Measure {
    fn show(&self, amount: u64) -> String {
        match self {
            Self::Slots => counted(amount, "slot"),
            Self::Resource(name) => Need { name: name.clone(), amount: Amount(amount) }.to_string(),
        }
    }
}

fn show(amounts: &BTreeMap<Measure, u64>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let parts: Vec<_> = amounts.iter().map(|(measure, &amount)| measure.show(amount)).collect();
    f.write_str(&if parts.is_empty() { "nothing".into() } else { parts.join(" and ") })
}

/// As `8 slots and gpus=2`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&self.0, f)
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&self.0, f)
    }
}

impl fmt::Debug for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&self.0, f)
    }
}
