//! What `-j` asks for.

use std::str::FromStr;

use spadger_os::cores;
use spadger_wire::limits;

/// What `-j 0` stands for.
const MANY: u32 = 256;

/// How many tasks run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jobs {
    /// This many.
    Exactly(u32),
    /// This many more than there are cores or, on a fleet, slots.
    More(i32),
    /// This share of those.
    Percent(i32),
}

impl Jobs {
    /// What it comes to, with this many cores or slots. That is at least 1.
    pub fn of(self, available: u64) -> u32 {
        let jobs = match self {
            Self::Exactly(jobs) => f64::from(jobs),
            Self::More(more) => available as f64 + f64::from(more),
            Self::Percent(percent) => (available as f64 * f64::from(percent) / 100.0).ceil(),
        };
        jobs.max(1.0) as u32
    }
}

impl FromStr for Jobs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let jobs = text.trim_end_matches('%').parse().ok().map(|number: i32| match text {
            "0" => Self::Exactly(MANY),
            _ if text.ends_with('%') => Self::Percent(number),
            _ if text.starts_with(['+', '-']) => Self::More(number),
            _ => Self::Exactly(number.unsigned_abs()),
        });
        jobs.filter(|jobs| jobs.of(cores() as u64) <= limits::SLOTS).ok_or_else(|| {
            format!("it must be N, +N, -N or N%, and come to at most {}", limits::SLOTS)
        })
    }
}
