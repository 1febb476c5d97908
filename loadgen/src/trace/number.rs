//! Times as people write them: with a point or a comma, grouped digits, or a unit.
//!
//! `1,250` is 1.25 or 1250. The rest of the file decides, and if it cannot, the file is refused.

use spadger_protocol::Span;

use super::Error;

/// A time whose one separator may yet turn out to group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    /// Its value if the separator is the decimal mark.
    pub(super) value: Span,
    doubtful: Option<char>,
    /// What rounding took off `value`, in picoseconds. The other reading makes those nanoseconds.
    rest: i16,
}

impl Number {
    /// Its value if the separator groups thousands.
    fn grouped(self) -> Span {
        Span((self.value * 1000).0.saturating_add_signed(self.rest.into()))
    }

    /// Whether this is `span`, give or take a spreadsheet's rounding.
    pub(super) fn is_near(self, span: Span) -> bool {
        self.value.0.abs_diff(span.0) < span.0 / 1000
    }

    /// Whether the two are the same time, under some reading.
    pub(super) fn matches(self, other: Self) -> bool {
        let grouped_as = |a: Self, b: Self| a.doubtful.is_some() && a.grouped() == b.value;
        self.value == other.value || grouped_as(self, other) || grouped_as(other, self)
    }
}

/// What the numbers so far have shown of the file's decimal mark.
#[derive(Debug, Default)]
pub(super) struct Numbers {
    proven: Option<char>,
    /// Whether the layout suggests decimal commas, as semicolons between fields do.
    pub(super) expects_commas: bool,
    first_doubtful_comma: Option<(Option<u64>, String)>,
    first_doubtful_point: Option<(Option<u64>, String)>,
}

/// A unit's length, from its symbol or its name.
pub(super) fn unit(name: &str) -> Option<Span> {
    let symbol = match name.to_lowercase().as_str() {
        "nanos" | "nanoseconds" => "ns".into(),
        "usec" | "micros" | "microseconds" => "us".into(),
        "msec" | "millis" | "milliseconds" => "ms".into(),
        "secs" | "second" | "seconds" => "s".into(),
        "mins" | "minute" | "minutes" => "m".into(),
        "hour" | "hours" => "h".into(),
        "day" | "days" => "d".into(),
        other => other.to_owned(),
    };
    symbol.chars().all(char::is_alphabetic).then(|| format!("1{symbol}").parse().ok())?
}

/// The start of `text`, fit to quote in a message.
pub(super) fn excerpt(text: &str) -> String {
    let mut shown: String =
        text.chars().take(40).map(|c| if c.is_control() { ' ' } else { c }).collect();
    shown.extend(text.chars().nth(40).map(|_| '…'));
    shown
}

impl Numbers {
    /// Reads the time `what`, which is in `default_unit` unless it names its own.
    pub(super) fn time(
        &mut self,
        text: &str,
        what: &str,
        default_unit: Span,
        line: Option<u64>,
    ) -> Result<Number, String> {
        let text = text.trim();
        let refuse = |why: &str| format!("the {what} `{}` {why}", excerpt(text));
        if text.is_empty() {
            return Err(format!("the {what} is missing"));
        }
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[digits.len()..] {
            "" => Some(default_unit),
            name => unit(name),
        };
        let (Some(unit), Some((number, mark))) = (unit, split(digits.trim_end())) else {
            return Err(refuse("is not a number of seconds, nor a time such as 10ms"));
        };
        let nanos = (number * unit.0 as f64).round();
        if number < 0.0 {
            return Err(refuse("is negative"));
        }
        if nanos >= u64::MAX as f64 {
            return Err(refuse("is too large: is it in seconds?"));
        }

        let mut doubtful = None;
        match mark {
            Mark::Absent => {}
            Mark::Decimal(mark) if *self.proven.get_or_insert(mark) == mark => {}
            Mark::Decimal(_) => {
                return Err(refuse("has another decimal mark than the numbers above it"));
            }
            Mark::Doubtful(mark) => {
                let first = if mark == ',' {
                    &mut self.first_doubtful_comma
                } else {
                    &mut self.first_doubtful_point
                };
                first.get_or_insert_with(|| (line, excerpt(text)));
                doubtful = Some(mark);
            }
        }
        let rest = ((number * unit.0 as f64 - nanos) * 1e3).round() as i16;
        Ok(Number { value: Span(nanos as u64), doubtful, rest })
    }

    /// How to read the numbers, now that all have been seen.
    pub(super) fn reading(&self) -> Result<impl Fn(Number) -> Span + use<>, Error> {
        let decimal = match (self.proven, &self.first_doubtful_comma, &self.first_doubtful_point) {
            (Some(mark), ..) => mark,
            (None, None, _) => '.',
            (None, Some(_), None) if self.expects_commas => ',',
            (None, Some((line, text)), _) => {
                let cause = format!(
                    "the comma in `{text}` may mark decimals or thousands: use a point, and no grouping"
                );
                return Err(Error { line: *line, cause });
            }
        };
        Ok(move |number: Number| match number.doubtful {
            Some(mark) if mark != decimal => number.grouped(),
            _ => number.value,
        })
    }
}

/// What one number shows of the decimal mark.
enum Mark {
    Absent,
    Decimal(char),
    Doubtful(char),
}

fn split(text: &str) -> Option<(f64, Mark)> {
    let other = |mark| if mark == ',' { '.' } else { ',' };
    let (whole, fraction, mark) = match text.rfind(['.', ',']) {
        None => (text, "", Mark::Absent),
        Some(at) => {
            let (whole, mark, fraction) =
                (&text[..at], char::from(text.as_bytes()[at]), &text[at + 1..]);
            let could_group = is_first_group(whole) && is_group(fraction);
            match whole.contains(mark) {
                true => (text, "", Mark::Decimal(other(mark))),
                false if could_group => (whole, fraction, Mark::Doubtful(mark)),
                false => (whole, fraction, Mark::Decimal(mark)),
            }
        }
    };
    let mut groups =
        whole.split(|c: char| c.is_whitespace() || matches!(c, '.' | ',' | '\'' | '’'));
    let first = groups.next()?;
    let rest: Vec<_> = groups.collect();
    let well_grouped =
        rest.is_empty() || (is_first_group(first) && rest.iter().all(|group| is_group(group)));
    if !well_grouped {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    let number: f64 = format!("{first}{}{point}{fraction}", rest.concat()).parse().ok()?;
    number.is_finite().then_some((number, mark))
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_first_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len())
        && !digits.starts_with('0')
        && digits.bytes().all(|byte| byte.is_ascii_digit())
}
