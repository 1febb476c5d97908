//! Time as the state machines see it: nanoseconds on a clock that their driver owns.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of one process's monotonic clock. It means nothing elsewhere, so it is never sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

/// A length of time in nanoseconds. Arithmetic saturates.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub u64);

/// The earlier of two optional deadlines.
#[inline]
pub fn earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

impl Time {
    /// The clock's origin. As a deadline, it means "at once".
    pub const ZERO: Self = Self(0);
    /// Later than any reading.
    pub const NEVER: Self = Self(u64::MAX);
}

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// Longer than any other span.
    pub const FOREVER: Self = Self(u64::MAX);
    /// The longest span that users may give: ten years, so that sums of them stay in range.
    pub const LONGEST: Self = Self::secs(3650 * 86_400);

    /// `n` microseconds.
    pub const fn micros(n: u64) -> Self {
        Self(n * 1_000)
    }

    /// `n` milliseconds.
    pub const fn millis(n: u64) -> Self {
        Self(n * 1_000_000)
    }

    /// `n` seconds.
    pub const fn secs(n: u64) -> Self {
        Self(n * 1_000_000_000)
    }

    /// `secs` seconds, to the nearest nanosecond.
    pub fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e9).round() as u64)
    }

    /// This span in seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// This span multiplied by `factor`.
    #[inline]
    pub fn scale(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor + 0.5) as u64)
    }
}

/// Units from the largest down, in nanoseconds. Of two spellings, the first is printed.
const UNITS: [(&str, u64); 11] = [
    ("d", 86_400_000_000_000),
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("sec", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ns", 1),
];

impl FromStr for Span {
    type Err = String;

    /// Reads a number and a unit, such as `1.5ms`. Only zero may go without a unit.
    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = &text.trim()[digits.len()..];
        let number = digits.trim_end().parse::<f64>().ok().filter(|n| n.is_finite());
        let nanos = match (number, UNITS.iter().find(|(name, _)| *name == unit)) {
            (Some(n), _) if n < 0.0 => return Err(format!("the time `{text}` is negative")),
            (Some(n), Some((_, nanos))) => (n * *nanos as f64).round(),
            (Some(0.0), None) if unit.is_empty() => 0.0,
            _ => return Err(format!("`{text}` is not a time such as 250us, 10ms, 1.5s or 2m")),
        };
        if nanos > Self::LONGEST.0 as f64 {
            return Err(format!("the time `{text}` is over the limit of ten years"));
        }
        Ok(Self(nanos as u64))
    }
}

impl fmt::Display for Span {
    /// Writes the span exactly, in the largest unit that divides it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, nanos)| self.0 >= *nanos && self.0.is_multiple_of(*nanos)) {
            Some((unit, nanos)) => write!(f, "{}{unit}", self.0 / nanos),
            None => f.write_str("0s"),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    #[inline]
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

macro_rules! saturating {
    ($($left:ty: $op:ident $method:ident $right:ty => $output:ident by $with:ident;)*) => {$(
        impl $op<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, right: $right) -> $output {
                $output(self.0.$with(right.0))
            }
        }
    )*};
}

saturating! {
    Time: Add add Span => Time by saturating_add;
    Time: Sub sub Span => Time by saturating_sub;
    Time: Sub sub Time => Span by saturating_sub;
    Span: Add add Span => Span by saturating_add;
    Span: Sub sub Span => Span by saturating_sub;
}

impl AddAssign for Span {
    #[inline]
    fn add_assign(&mut self, right: Self) {
        *self = *self + right;
    }
}

impl Mul<u64> for Span {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Span {
    type Output = Self;

    #[inline]
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_people_write_them() {
        for (text, nanos) in [
            ("0", 0),
            ("1.5ms", 1_500_000),
            ("250 µs", 250_000),
            ("1e3ns", 1_000),
            ("2m", 120e9 as u64),
        ] {
            assert_eq!(text.parse(), Ok(Span(nanos)), "{text}");
            assert_eq!(Span(nanos).to_string().parse(), Ok(Span(nanos)), "{text}");
        }
    }

    #[test]
    fn ambiguous_or_impossible_spans_are_refused() {
        for text in ["", "10", "-1s", "ms", "nans", "infs", "1e30s", "3 fortnights"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
