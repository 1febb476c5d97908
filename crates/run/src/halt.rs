//! When a run stops early, and the exit status that it ends with. Both are as in GNU parallel.

use std::str::FromStr;

/// The exit status for anything but failed tasks.
pub const ERROR_STATUS: u8 = 255;
/// The exit status once nobody reads the output: that of death by SIGPIPE.
pub(crate) const BROKEN_PIPE_STATUS: u8 = 141;

/// A rule such as `now,fail=1`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Halt(Option<Rule>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Rule {
    now: bool,
    counts: HaltCount,
    limit: u64,
    percent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HaltCount {
    Failures,
    Successes,
    Both,
}

/// The tasks that have ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EndedTally {
    /// All of them.
    pub(crate) ended: u64,
    /// Those that did not succeed.
    pub(crate) failed: u64,
}

/// The order to start no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stop {
    /// Whether the running ones are cancelled too.
    pub(crate) now: bool,
    /// The run's exit status.
    pub(crate) status: u8,
}

impl EndedTally {
    /// The exit status of a run that was not halted.
    pub(crate) fn status(self) -> u8 {
        self.failed.min(101) as u8
    }
}

impl Halt {
    /// Whether it can ever stop a run.
    pub(crate) fn is_set(self) -> bool {
        self.0.is_some()
    }

    /// Whether it needs to know how many tasks there are.
    pub(crate) fn needs_total(self) -> bool {
        self.0.is_some_and(|rule| rule.percent)
    }

    /// Judges a run of `total` tasks, after one has ended with the exit status `last`.
    pub(crate) fn judge(self, tally: EndedTally, total: u64, last: u8) -> Option<Stop> {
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
