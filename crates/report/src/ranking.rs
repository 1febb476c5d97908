//! Which policy did best in a study of architectures, as a plot and in words.

use spadger_loadgen::{Latencies, Waste};

use crate::figures::{micros, rate, share};
use crate::histogram::bar;
use crate::labels::Labels;
use crate::statistics::median;
use crate::{Record, Table};

/// One policy's repeats at one setting.
struct Entrant<'a>(&'a [Record]);

/// Runs that differ only in their policy, and the words for what they have in common.
struct Heat<'a> {
    setting: String,
    /// The best comes first.
    entrants: Vec<Entrant<'a>>,
}

impl Entrant<'_> {
    fn median(&self, of: impl Fn(&Record) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<_> = self.0.iter().filter_map(of).collect();
        values.sort_by(f64::total_cmp);
        (!values.is_empty()).then(|| median(&values))
    }

    fn name(&self) -> &str {
        &self.0[0].policy
    }

    fn passed(&self) -> bool {
        self.0.iter().all(Record::passed)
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

fn heats(runs: &[Record]) -> Vec<Heat<'_>> {
    let labels = Labels::new(runs);
    let heat = |runs| Heat {
        entrants: <[Record]>::chunk_by(runs, |a, b| a.policy == b.policy).map(Entrant).collect(),
        setting: labels.of_setting(&runs[0]),
    };
    let same_setting = |a: &Record, b: &Record| labels.of_setting(a) == labels.of_setting(b);
    let mut heats: Vec<_> = runs.chunk_by(same_setting).map(heat).collect();
    heats.retain(|heat| heat.entrants.len() > 1 && heat.entrants[0].0[0].waste.is_some());
    for Heat { entrants, .. } in &mut heats {
        entrants.sort_by(|a, b| a.rank().partial_cmp(&b.rank()).expect("figures are numbers"));
    }
    heats
}

/// Bars of mean job delay, if the runs are a study at one setting.
pub(crate) fn plot(runs: &[Record]) -> Option<Table> {
    let [Heat { entrants, .. }] = &heats(runs)[..] else { return None };
    let delay = |entrant: &Entrant<'_>| entrant.median(|run| run.job_delay_us.mean);
    let delays = || entrants.iter().filter_map(delay).filter(|&delay| delay > 0.0);
    let floor = delays().reduce(f64::min)? / 2.0;
    let length = |delay: f64| (delay / floor).ln().max(0.0);
    let longest = length(delays().reduce(f64::max)?);
    let mut table = Table::new(2);
    table.row(["", "mean job delay (log scale)"]);
    for entrant in entrants {
        let drawn = bar(delay(entrant).map_or(0.0, length) / longest);
        table.row([entrant.name(), &drawn, &micros(delay(entrant))]);
    }
    Some(table)
}

/// For each setting of a study, which policy did best and why.
pub(crate) fn conclusions(runs: &[Record]) -> Vec<String> {
    let conclude = |Heat { setting, entrants }: Heat<'_>| {
        let at = if setting.is_empty() { setting } else { format!(" at {setting}") };
        let best = &entrants[0];
        if !best.passed() {
            return format!("No policy passed{at}.");
        }
        let figure = if best.capacity().is_some() { "capacity" } else { "mean job response" };
        let ideal = best
            .median(|run| run.over_ideal(Latencies::mean))
            .filter(|_| best.capacity().is_none());
        let ideal = ideal.map_or(String::new(), |over| format!(" ({over:.2}× the ideal's)"));
        let (level, behind) = entrants[1..]
            .split_at(entrants[1..].iter().take_while(|it| it.is_level_with(best)).count());
        let names: Vec<_> = level.iter().map(Entrant::name).collect();
        let near = if names.is_empty() {
            String::new()
        } else {
            format!(" Within 1% of it: {}.", names.join(", "))
        };
        let lead = behind.first().map_or(String::new(), |next| {
            format!(" It beat {} ({}) {}.", next.name(), next.score(), reason(best, next))
        });
        format!(
            "{} did best{at}, with a {figure} of {}{ideal}.{near}{lead}",
            best.name(),
            best.score()
        )
    };
    heats(runs).into_iter().map(conclude).collect()
}

fn reason(best: &Entrant<'_>, next: &Entrant<'_>) -> String {
    let idle = [best, next].map(|entrant| entrant.waste(|waste| waste.idle_slot_share));
    let both = |[ours, theirs]: [f64; 2]| format!("{} against {}", share(ours), share(theirs));
    // Only another order of tasks can beat the ideal, which is a FIFO.
    let reorders =
        best.median(|run| run.over_ideal(Latencies::mean)).is_some_and(|over| over < 0.99);
    if next.0.iter().any(|run| run.limited_by.as_deref() == Some("scheduler")) {
        let busy = share(next.waste(|waste| waste.scheduler_utilization));
        format!("because scheduling was the limit there, with the busiest scheduler {busy} busy")
    } else if idle[0] < idle[1] && !reorders {
        format!("because it left less slot time idle while tasks waited: {}", both(idle))
    } else {
        format!("because of which tasks it ran first: idle slot time was {}", both(idle))
    }
}
