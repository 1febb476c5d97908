//! Times as people write numbers: with a point or a comma, grouped digits, or a unit.
//!
//! `1,250` is 1.25 or 1250. The rest of the file decides, and if it cannot, the file is refused.

use std::rc::Rc;

use spadger_core::Span;

use super::TraceError;

/// A time under each of the two decimal marks. They differ only for a number such as `1,250`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Number {
    if_point: Span,
    if_comma: Span,
}

impl Number {
    pub(super) fn exactly(value: Span) -> Self {
        Self { if_point: value, if_comma: value }
    }

    /// Its value in a file with this decimal mark.
    pub(super) fn value(self, mark: char) -> Span {
        if mark == ',' { self.if_comma } else { self.if_point }
    }

    pub(super) fn combine(self, other: Self, operation: impl Fn(Span, Span) -> Span) -> Self {
        Self {
            if_point: operation(self.if_point, other.if_point),
            if_comma: operation(self.if_comma, other.if_comma),
        }
    }
}

/// What the numbers so far have shown of the file's decimal mark.
#[derive(Clone, Debug, Default)]
pub(super) struct Numbers {
    proven: Option<char>,
    pub(super) separator: Separator,
    first_doubtful_comma: Option<Rc<Doubt>>,
    first_doubtful_point: Option<Rc<Doubt>>,
}

/// What stands between a file's fields, as far as that hints at its decimal mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Separator {
    /// Spreadsheets use them where the decimal mark is a comma.
    Semicolons,
    /// Those of `.tr` and `.swf`, whose writers never group digits.
    Spaces,
    #[default]
    Other,
}

/// A number whose one mark may be decimal, or may group thousands.
#[derive(Debug)]
struct Doubt {
    line: Option<u64>,
    text: String,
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
    spadger_core::excerpt(text, 40)
}

impl Numbers {
    /// Reads a number of `default_unit`, or of a unit that it names. It is `None` if `text` is no
    /// number, and an error says what is wrong with one that is.
    pub(super) fn read(
        &mut self,
        text: &str,
        default_unit: Span,
        line: Option<u64>,
    ) -> Result<Option<Number>, &'static str> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[digits.len()..] {
            "" => Some(default_unit),
            name => unit(name),
        };
        let (Some(unit), Some((digits, mark))) = (unit, normalise(digits.trim_end())) else {
            return Ok(None);
        };
        let Some(number) = digits.parse().ok().filter(|number: &f64| number.is_finite()) else {
            return Ok(None);
        };
        if number < 0.0 {
            return Err("is negative");
        }
        let value = multiply(&digits, number, unit);
        if value == Span::FOREVER {
            return Err("is too large: if it is not in seconds, give its unit with --columns");
        }

        let mut read = Number::exactly(value);
        match mark {
            DecimalMark::Absent => {}
            DecimalMark::Decimal(mark) if *self.proven.get_or_insert(mark) == mark => {}
            DecimalMark::Decimal(_) => {
                return Err("has another decimal mark than the numbers above it");
            }
            DecimalMark::Doubtful(mark) => {
                let (first, if_grouped) = match mark {
                    ',' => (&mut self.first_doubtful_comma, &mut read.if_point),
                    _ => (&mut self.first_doubtful_point, &mut read.if_comma),
                };
                first.get_or_insert_with(|| Rc::new(Doubt { line, text: excerpt(text) }));
                *if_grouped = unit * (number * 1e3).round() as u64;
            }
        }
        Ok(Some(read))
    }

    /// What `number` is, as far as can be told yet. A mark that is still in doubt counts as decimal.
    pub(super) fn likely(&self, number: Number) -> Span {
        self.proven.map_or(number.if_point.min(number.if_comma), |mark| number.value(mark))
    }

    /// The file's decimal mark, now that all of its numbers have been seen.
    pub(super) fn decimal_mark(&self) -> Result<char, TraceError> {
        match (self.proven, &self.first_doubtful_comma, &self.first_doubtful_point) {
            (Some(mark), ..) => Ok(mark),
            (None, None, _) => Ok('.'),
            (None, Some(_), None) if self.separator != Separator::Other => Ok(','),
            (None, Some(doubt), _) => {
                let cause = format!(
                    "the comma in `{}` may mark decimals or thousands: use a point, and no grouping",
                    doubt.text
                );
                Err(TraceError { line: doubt.line, cause })
            }
        }
    }

    /// A warning, if points were taken as decimal only for want of proof that they are not.
    pub(super) fn warning(&self) -> Option<String> {
        let Doubt { line, text } = self.first_doubtful_point.as_deref()?;
        if self.proven.is_some() || self.separator != Separator::Semicolons {
            return None;
        }
        let digits = text.trim_end_matches(char::is_alphabetic).trim_end();
        let decimal = digits.trim_end_matches('0').trim_end_matches('.');
        let cause = format!(
            "`{text}` was read as {decimal}, though the semicolons suggest {}. If points group thousands here, remove them",
            digits.replace('.', "")
        );
        Some(TraceError { line: *line, cause }.to_string())
    }
}

/// What one number shows of the decimal mark.
enum DecimalMark {
    Absent,
    Decimal(char),
    Doubtful(char),
}

/// The number without its grouping and with a point for its decimal mark, and what that mark was.
fn normalise(text: &str) -> Option<(String, DecimalMark)> {
    let other = |mark| if mark == ',' { '.' } else { ',' };
    let (whole, fraction, mark) = match text.rfind(['.', ',']) {
        None => (text, "", DecimalMark::Absent),
        Some(at) => {
            let (whole, mark, fraction) =
                (&text[..at], char::from(text.as_bytes()[at]), &text[at + 1..]);
            let could_group = is_first_group(whole) && is_group(fraction);
            match whole.contains(mark) {
                true => (text, "", DecimalMark::Decimal(other(mark))),
                false if could_group => (whole, fraction, DecimalMark::Doubtful(mark)),
                false => (whole, fraction, DecimalMark::Decimal(mark)),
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
    Some((format!("{first}{}{point}{fraction}", rest.concat()), mark))
}

/// So many `unit`s, where `digits` are `number` as text.
fn multiply(digits: &str, number: f64, unit: Span) -> Span {
    /// Past this, a float skips nanoseconds. Times since 1970 are far past it.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let nanos = number * unit.0 as f64;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    if nanos > EXACT
        && !digits.contains(['e', 'E'])
        && let (Ok(whole), Ok(fraction)) = (whole.parse(), format!("0.{fraction}").parse())
    {
        return unit * whole + unit.scale(fraction);
    }
    Span(nanos.round() as u64)
}

/// A count, whose digits may be grouped, and which may end in `.0`.
pub(super) fn count(text: &str) -> Option<usize> {
    let (digits, mark) = normalise(text)?;
    let digits = if let DecimalMark::Doubtful(_) = mark { digits.replace('.', "") } else { digits };
    let number: f64 = digits.parse().ok()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && is_digits(digits)
}

fn is_first_group(digits: &str) -> bool {
    digits.len() <= 3 && !digits.starts_with('0') && is_digits(digits)
}
