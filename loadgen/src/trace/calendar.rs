//! Dates, and spans such as `1m 5s` and `1-02:00:00`. Each error says what is wrong with the text.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SpanRelativeTo, Timestamp};
use spadger_core::Span;

use super::number::is_digits;

/// Ways to write a day, beside ISO 8601's, that leave no doubt which number is the month.
const DAYS: [&str; 7] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"];
const TIMES_OF_DAY: [&str; 4] = [" %H:%M:%S%.f", " %I:%M:%S%.f %p", " %H:%M", ""];

/// What dates are counted from. It is early enough for the start of 1970 in any zone.
const ORIGIN: Timestamp = Timestamp::constant(-86_400, 0);

/// This machine's time zone, in which dates without one are read.
#[derive(Debug)]
pub(super) struct LocalZone {
    zone: TimeZone,
    first_offset: Option<Offset>,
    /// Whether the clocks have changed between the dates so far.
    has_changed: bool,
}

/// What a moment is counted from. Only moments on one clock can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clock {
    /// Any origin.
    Elapsed,
    /// [`ORIGIN`], for dates that are read in this machine's zone.
    Local,
    /// [`ORIGIN`], for dates that name their zone.
    Utc,
}

impl Clock {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Elapsed => "a number",
            Self::Local => "a date without a zone",
            Self::Utc => "a date with a zone",
        }
    }
}

impl Default for LocalZone {
    fn default() -> Self {
        Self { zone: TimeZone::system(), first_offset: None, has_changed: false }
    }
}

impl LocalZone {
    /// In the hour that is repeated when summer time ends, it is the first time round.
    fn moment_of(&mut self, local: DateTime) -> Option<Timestamp> {
        let moment = self.zone.to_timestamp(local).ok()?;
        let offset = self.zone.to_offset(moment);
        self.has_changed |= *self.first_offset.get_or_insert(offset) != offset;
        Some(moment)
    }

    /// The later moment at which clocks showed the same as at `moment`, or else that one.
    pub(super) fn second_time_round(&mut self, moment: Span) -> Span {
        let local = self.zone.to_datetime(ORIGIN + std::time::Duration::from(moment));
        let later = self.zone.to_ambiguous_timestamp(local).later().ok().and_then(since_origin);
        let later = later.unwrap_or(moment);
        self.has_changed |= later != moment;
        later
    }

    /// A note, if the zone has made a difference to the times between dates.
    pub(super) fn note(&self) -> Option<String> {
        let name = self.zone.iana_name().map_or(String::new(), |name| format!(", {name}"));
        self.has_changed.then(|| {
            format!(
                "its dates span a change of the clocks in this machine's zone{name}. \
                 If they are from another, set TZ"
            )
        })
    }
}

fn since_origin(moment: Timestamp) -> Option<Span> {
    moment.duration_since(ORIGIN).as_nanos().try_into().ok().map(Span)
}

/// Which number comes first in a date such as `01/03/2025`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// Whether `text` is a date that can be read only once the order is known.
    pub(super) fn matters_to(text: &str) -> bool {
        leading_numbers(text).is_some()
    }

    /// The order that `text` proves, by having a number that can only be a day.
    pub(super) fn shown_by(text: &str) -> Option<Self> {
        match leading_numbers(text)? {
            (13..=31, 1..=12) => Some(Self::DayFirst),
            (1..=12, 13..=31) => Some(Self::MonthFirst),
            _ => None,
        }
    }

    fn days(self) -> &'static [&'static str] {
        match self {
            Self::DayFirst => &["%d/%m/%Y", "%d-%m-%Y"],
            Self::MonthFirst => &["%m/%d/%Y", "%m-%d-%Y"],
        }
    }
}

/// The two numbers before a year of four digits.
fn leading_numbers(text: &str) -> Option<(u8, u8)> {
    let mut parts = text.split(['/', '-', ' ']);
    let numbers = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    parts.next().filter(|year| year.len() == 4 && is_digits(year)).map(|_| numbers)
}

/// A span with several units, as a clock shows it, or in ISO 8601. A day is 24 hours.
pub(super) fn span(text: &str) -> Result<Span, &'static str> {
    const NO_SPAN: &str = "is not a number of seconds, nor a time such as 10ms or 1:02:03";
    let friendly = match (text.split_once('-'), text.split_once(':')) {
        // Slurm's days.
        (Some((days, rest)), Some(_)) if is_digits(days) => format!("{days}d {rest}"),
        (_, Some((first, second))) if is_digits(first) && is_digits(second) => {
            return Err("may be hours and minutes, or minutes and seconds: write all three");
        }
        // Only seconds have a fraction.
        (_, Some((first, rest))) if is_digits(first) && !rest.contains(':') => format!("0:{text}"),
        _ => text.to_owned(),
    };
    let span: jiff::Span = friendly.parse().map_err(|_| NO_SPAN)?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| NO_SPAN)?;
    std::time::Duration::try_from(duration).map(Span::from).map_err(|_| "is negative")
}

/// The time from [`ORIGIN`] to a date, or `None` if `text` looks like none.
pub(super) fn date(
    text: &str,
    order: Option<DateOrder>,
    zone: &mut LocalZone,
) -> Result<Option<(Span, Clock)>, &'static str> {
    let in_utc = |local: DateTime| Offset::UTC.to_timestamp(local).ok();
    let parsed = match (text.parse::<Timestamp>(), text.strip_suffix(" UTC")) {
        (Ok(zoned), _) => Some((zoned, Clock::Utc)),
        (_, Some(local)) => local_date(local, order).and_then(in_utc).map(|at| (at, Clock::Utc)),
        (_, None) => local_date(text, order)
            .and_then(|local| zone.moment_of(local))
            .map(|at| (at, Clock::Local)),
    };
    match parsed {
        Some((at, clock)) => match since_origin(at) {
            Some(elapsed) => Ok(Some((elapsed, clock))),
            None => Err("is not between the years 1970 and 2500"),
        },
        None if text.matches(['-', '/']).count() < 2 => Ok(None),
        None if order.is_some() => Err("is not a date like the file's others"),
        None if text.find(['-', '/']).is_some_and(|digits| matches!(digits, 1 | 2)) => {
            Err("may have the day or the month first: write dates as 2025-03-01 08:00:00")
        }
        None => Err("is not a date such as 2025-03-01 08:00:00"),
    }
}

/// Whether `text` could be a date from 2000 to 2050 as a spreadsheet stores it: in days since 1900.
pub(super) fn could_be_day_number(text: &str) -> bool {
    text.replace(',', ".").parse().is_ok_and(|days: f64| (36_526.0..54_789.0).contains(&days))
}

fn local_date(text: &str, order: Option<DateOrder>) -> Option<DateTime> {
    let in_other_form = || {
        let days = order.map_or(&[][..], DateOrder::days).iter().chain(&DAYS);
        let forms = days.flat_map(|day| TIMES_OF_DAY.map(|time| [day, time].concat()));
        let mut dates = forms.filter_map(|form| DateTime::strptime(form, text).ok());
        // A year of two digits may as well be a day.
        dates.find(|date| date.year() >= 100)
    };
    text.parse().ok().or_else(in_other_form)
}
