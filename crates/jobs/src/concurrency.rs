//! What `-j` asks for.

use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What `-j 0` stands for.
const MANY: u32 = 256;

/// How many tasks run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let number: i32 = text.trim_end_matches('%').parse()?;
        Ok(match text {
            "0" => Self::Exactly(MANY),
            _ if text.ends_with('%') => Self::Percent(number),
            _ if text.starts_with(['+', '-']) => Self::More(number),
            _ => Self::Exactly(number.unsigned_abs()),
        })
    }
}
