//! Which policy did best in a study of architectures, as a plot and in words.

use spadger_loadgen::{Latencies, Waste};

use crate::figures::{micros, rate, share};
use crate::histogram::bar;
use crate::labels::{Labels, ListSetting};
use crate::sizes::BETTER;
use crate::statistics::median;
use crate::{Record, Table};

/// One policy's repeats at one setting.
struct PolicyRuns<'a> {
    name: String,
    runs: &'a [Record],
}

/// Runs that differ only in their policy, and the words for what they have in common.
struct Ranking<'a> {
    setting: String,
    /// The best comes first.
    policies: Vec<PolicyRuns<'a>>,
}

impl<'a> PolicyRuns<'a> {
    fn new(runs: &'a [Record], labels: &Labels) -> Self {
        let name = match &runs[0].settings.order {
            Some(order) if labels.shows(ListSetting::Order) => {
                format!("{} ({order})", runs[0].policy)
            }
            _ => runs[0].policy.clone(),
        };
        Self { name, runs }
    }

    fn median(&self, of: impl Fn(&Record) -> Option<f64>) -> Option<f64> {
        median(self.runs.iter().filter_map(of))
    }

    fn passed(&self) -> bool {
        self.runs.iter().all(Record::passed)
    }

    fn mean(&self) -> Option<f64> {
        self.median(|run| run.job_response_us.mean)
    }

    fn capacity(&self) -> Option<f64> {
        self.median(|run| run.capacity.as_ref()?.tasks_per_sec)
    }

    fn waste(&self, of: fn(Waste) -> f64) -> f64 {
        self.median(|run| run.waste.map(of)).unwrap_or(0.0)
    }

    /// Less is better.
    fn rank(&self) -> (bool, f64, f64) {
        (!self.passed(), -self.capacity().unwrap_or(0.0), self.mean().unwrap_or(f64::INFINITY))
    }

    fn is_level_with(&self, best: &Self) -> bool {
        let over = best.capacity().zip(self.capacity()).or(self.mean().zip(best.mean()));
        self.passed() && over.is_some_and(|(more, less)| more <= 1.01 * less)
    }

    /// The figure that it is ranked by.
    fn score(&self) -> String {
        self.capacity().map_or(micros(self.mean()), |most| format!("{} tasks/s", rate(most)))
    }
}

fn rankings(runs: &[Record]) -> Vec<Ranking<'_>> {
    let labels = Labels::new(runs);
    let are_repeats =
        |a: &Record, b: &Record| a.policy == b.policy && a.settings.order == b.settings.order;
    let ranking = |runs| Ranking {
        policies: <[Record]>::chunk_by(runs, are_repeats)
            .map(|runs| PolicyRuns::new(runs, &labels))
            .collect(),
        setting: labels.of_setting(&runs[0]),
    };
    let same_setting = |a: &Record, b: &Record| labels.of_setting(a) == labels.of_setting(b);
    let mut rankings: Vec<_> = runs.chunk_by(same_setting).map(ranking).collect();
    rankings.retain(|ranking| {
        ranking.policies.len() > 1 && ranking.policies[0].runs[0].waste.is_some()
    });
    for Ranking { policies, .. } in &mut rankings {
        policies.sort_by(|a, b| a.rank().partial_cmp(&b.rank()).expect("figures are numbers"));
    }
    rankings
}

/// Bars of mean job delay, if the runs are a study at one setting.
pub(crate) fn plot(runs: &[Record]) -> Option<Table> {
    let [Ranking { policies, .. }] = &rankings(runs)[..] else { return None };
    let delay = |policy: &PolicyRuns<'_>| policy.median(|run| run.job_delay_us.mean);
    let delays = || policies.iter().filter_map(delay).filter(|&delay| delay > 0.0);
    let floor = delays().reduce(f64::min)? / 2.0;
    let length = |delay: f64| (delay / floor).ln().max(0.0);
    let longest = length(delays().reduce(f64::max)?);
    let mut table = Table::new(2);
    table.row(["", "mean job delay (log scale)"]);
    for policy in policies {
        let drawn = bar(delay(policy).map_or(0.0, length) / longest);
        table.row([&policy.name, &drawn, &micros(delay(policy))]);
    }
    Some(table)
}

/// For each setting of a study, which policy did best and why.
pub(crate) fn conclusions(runs: &[Record]) -> Vec<String> {
    let conclude = |Ranking { setting, policies }: Ranking<'_>| {
        let at = if setting.is_empty() { setting } else { format!(" at {setting}") };
        let best = &policies[0];
        if !best.passed() {
            return format!("No policy passed{at}.");
        }
        let figure = if best.capacity().is_some() { "capacity" } else { "mean job response" };
        let ideal = best
            .median(|run| run.over_ideal(Latencies::mean))
            .filter(|_| best.capacity().is_none());
        let ideal = ideal.map_or(String::new(), |over| format!(" ({over:.2}× the ideal's)"));
        let (level, behind) = policies[1..]
            .split_at(policies[1..].iter().take_while(|it| it.is_level_with(best)).count());
        let names: Vec<_> = level.iter().map(|it| it.name.as_str()).collect();
        let near = if names.is_empty() {
            String::new()
        } else {
            format!(" Within 1% of it: {}.", names.join(", "))
        };
        let lead = behind.first().map_or(String::new(), |next| {
            format!(" It beat {} ({}) {}.", next.name, next.score(), reason(best, next))
        });
        format!(
            "{} did best{at}, with a {figure} of {}{ideal}.{near}{lead}",
            best.name,
            best.score()
        )
    };
    rankings(runs).into_iter().map(conclude).collect()
}

fn reason(best: &PolicyRuns<'_>, next: &PolicyRuns<'_>) -> String {
    let idle = [best, next].map(|policy| policy.waste(|waste| waste.idle_slot_share));
    let both = |[ours, theirs]: [f64; 2]| format!("{} against {}", share(ours), share(theirs));
    // Only another order of tasks can beat the ideal, which is a FIFO.
    let reorders =
        best.median(|run| run.over_ideal(Latencies::mean)).is_some_and(|over| over < BETTER);
    if next.runs.iter().any(|run| run.limited_by.as_deref() == Some("scheduler")) {
        let busy = share(next.waste(|waste| waste.scheduler_utilization));
        format!("because scheduling was the limit there, with the busiest scheduler {busy} busy")
    } else if idle[0] < idle[1] && !reorders {
        format!("because it left less slot time idle while tasks waited: {}", both(idle))
    } else {
        format!("because of which tasks it ran first: idle slot time was {}", both(idle))
    }
}
