//! Parsers for values that both flags and scenario files have.

use spadger_core::Span;
use spadger_wire::{Priority, limits};

/// A number with an optional multiplier: `250k`, `1.5M`.
fn quantity(text: &str) -> Option<f64> {
    let text = text.trim().replace('_', "");
    let digits = text.trim_end_matches(['k', 'K', 'M', 'G']);
    let factor = match &text[digits.len()..] {
        "" => 1.0,
        "k" | "K" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        _ => return None,
    };
    digits.parse::<f64>().ok().map(|number| number * factor).filter(|number| number.is_finite())
}

/// Tasks a second: `250k`.
pub fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = quantity(text.trim_end_matches("/s")).filter(|&rate| rate > 0.0 && rate <= 1e12);
    rate.ok_or(
        "a rate is a positive number of tasks a second, up to 1000G, such as 500, 250k or 1.5M",
    )
}

/// A share of the slots' time: `0.8`, `80%`.
pub fn load(text: &str) -> Result<f64, &'static str> {
    let load = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let load = load.ok().filter(|&load| load > 0.0 && load <= 10.0);
    load.ok_or("a load is a share of the slots' time, above 0 and up to 10, such as 0.8 or 80%")
}

/// A positive factor: `1000`, `2x`.
pub fn speed(text: &str) -> Result<f64, &'static str> {
    quantity(text.trim_end_matches('x'))
        .filter(|&speed| speed > 0.0)
        .ok_or("a speed is a positive number, such as 1000")
}

/// A whole number from 1 to `MAX`.
pub fn count<const MAX: usize>(text: &str) -> Result<u32, String> {
    let count = quantity(text).filter(|&count| {
        (count - count.round()).abs() < 1e-6 && (1.0..=MAX as f64).contains(&count)
    });
    count
        .map(|count| count.round() as u32)
        .ok_or_else(|| format!("it must be a whole number from 1 to {MAX}"))
}

/// A number of one worker's slots.
pub fn slots(text: &str) -> Result<u32, String> {
    count::<{ limits::SLOTS as usize }>(text)
}

/// A priority, from -128 to 127.
pub fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().map_err(|_| "a priority is a whole number from -128 to 127")
}

/// A number of bytes: `100`, `4k`, `64KiB`, `10GB`.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_end_matches('B');
    let binary = ["Ki", "Mi", "Gi", "Ti"]
        .into_iter()
        .zip(1..)
        .find_map(|(unit, power)| Some(quantity(text.strip_suffix(unit)?)? * 1024f64.powi(power)));
    let decimal =
        || text.strip_suffix('T').map_or(quantity(text), |tera| Some(quantity(tera)? * 1e12));
    let bytes = binary.or_else(decimal).filter(|bytes| (0.0..1e18).contains(bytes));
    bytes.map(|bytes| bytes.round() as u64).ok_or("a size is in bytes, such as 500MB or 16GiB")
}

/// Bytes that a task can carry.
pub fn payload(text: &str) -> Result<usize, &'static str> {
    let bytes = bytes(text).ok().filter(|&bytes| bytes <= limits::PAYLOAD as u64);
    bytes
        .map(|bytes| bytes as usize)
        .ok_or("a payload is from 0 bytes to 1MiB, such as 100, 4k or 64KiB")
}

/// A time that is longer than zero.
pub fn positive_span(text: &str) -> Result<Span, String> {
    Some(text.parse()?)
        .filter(|&span| span > Span::ZERO)
        .ok_or("it must be longer than zero".into())
}

/// Plain text that fits a name.
pub fn name(text: &str) -> Result<String, String> {
    let valid = (1..=limits::NAME).contains(&text.len()) && !text.contains(char::is_control);
    valid
        .then(|| text.into())
        .ok_or_else(|| format!("it must be 1 to {} bytes of plain text", limits::NAME))
}

/// `KEY=VALUE`.
pub fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("a label is KEY=VALUE")?;
    Ok((name(key)?, name(value)?))
}

/// A share of the workers, short of all: `0.1`, `10%`.
pub fn partition(text: &str) -> Result<f64, &'static str> {
    let share = if matches!(text, "0" | "0%") { Ok(0.0) } else { load(text) };
    share
        .ok()
        .filter(|&share| share < 1.0)
        .ok_or("a share is from 0 to below 1, such as 0.1 or 10%")
}
