//! When a run stops early, and the exit status that it ends with. Both are as in GNU parallel.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The exit status for anything but failed tasks.
pub const ERROR_STATUS: u8 = 255;

/// A rule such as `now,fail=1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Halt(Option<Rule>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    now: bool,
    counts: HaltCount,
    limit: u64,
    percent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum HaltCount {
    Failures,
    Successes,
    Both,
}

/// The tasks that have ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct EndedTally {
    /// All of them.
    pub ended: u64,
    /// Those that did not succeed.
    pub failed: u64,
}

/// The order to start no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    /// Whether the running ones are cancelled too.
    pub now: bool,
    /// The run's exit status.
    pub status: u8,
}

impl EndedTally {
    /// The exit status of a run that was not halted.
    pub fn status(self) -> u8 {
        self.failed.min(101) as u8
    }
}

impl Halt {
    /// Whether it can ever stop a run.
    pub fn is_set(self) -> bool {
        self.0.is_some()
    }

    /// Whether it needs to know how many tasks there are.
    pub fn needs_total(self) -> bool {
        self.0.is_some_and(|rule| rule.percent)
    }

    /// Judges a run of `total` tasks, after one has ended with the exit status `last`.
    pub fn judge(self, tally: EndedTally, total: u64, last: u8) -> Option<Stop> {
        let Rule { now, counts, limit, percent } = self.0?;
        let count = match counts {
            HaltCount::Failures if last != 0 => tally.failed,
            HaltCount::Successes if last == 0 => tally.ended - tally.failed,
            HaltCount::Both => tally.ended,
            _ => return None,
        };
        let hundredths = limit.saturating_mul(if percent { total } else { 100 });
        let status = match counts {
            HaltCount::Successes => 0,
            _ if hundredths == 100 => last,
            _ if percent => (100 * tally.failed).div_ceil(total.max(1)) as u8,
            _ => tally.status(),
        };
        (100 * count >= hundredths).then_some(Stop { now, status })
    }
}

impl FromStr for Halt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "it is `never`, or `now` or `soon` and then one of fail, success and done, such as now,fail=1 or soon,fail=20%";
        let (when, counted, limit) = match text.split([',', '=']).collect::<Vec<_>>()[..] {
            ["never" | "0"] => return Ok(Self(None)),
            ["1"] => ("soon", "fail", "1"),
            ["2"] => ("now", "fail", "1"),
            [percent] if percent.ends_with('%') => ("soon", "fail", percent),
            [when @ ("now" | "soon"), counted, limit] => (when, counted, limit),
            _ => return Err(FORMS),
        };
        let counts = match counted {
            "fail" => HaltCount::Failures,
            "success" => HaltCount::Successes,
            "done" => HaltCount::Both,
            _ => return Err(FORMS),
        };
        let (limit, percent) =
            limit.strip_suffix('%').map_or((limit, false), |limit| (limit, true));
        Ok(Self(Some(Rule {
            now: when == "now",
            counts,
            limit: limit.parse().map_err(|_| FORMS)?,
            percent,
        })))
    }
}
