//! Parsers for the values of flags.

use std::net::SocketAddr;

use spadger_link::Timeouts;
use spadger_protocol::{Priority, Span, limits};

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

pub(super) fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = quantity(text.trim_end_matches("/s")).filter(|&rate| rate > 0.0 && rate <= 1e12);
    rate.ok_or(
        "a rate is a positive number of tasks a second, up to 1000G, such as 500, 250k or 1.5M",
    )
}

pub(super) fn load(text: &str) -> Result<f64, &'static str> {
    let load = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let load = load.ok().filter(|&load| load > 0.0 && load <= 10.0);
    load.ok_or("a load is a share of the slots' time, above 0 and up to 10, such as 0.8 or 80%")
}

pub(super) fn speed(text: &str) -> Result<f64, &'static str> {
    quantity(text.trim_end_matches('x'))
        .filter(|&speed| speed > 0.0)
        .ok_or("a speed is a positive number, such as 1000")
}

/// A whole number from 1 to `MAX`.
pub(super) fn count<const MAX: usize>(text: &str) -> Result<u32, String> {
    let count = quantity(text).filter(|&count| {
        (count - count.round()).abs() < 1e-6 && (1.0..=MAX as f64).contains(&count)
    });
    count
        .map(|count| count.round() as u32)
        .ok_or_else(|| format!("it must be a whole number from 1 to {MAX}"))
}

pub(super) fn slots(text: &str) -> Result<u32, String> {
    count::<{ limits::SLOTS as usize }>(text)
}

pub(super) fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().map_err(|_| "a priority is a whole number from -128 to 127")
}

pub(super) fn payload(text: &str) -> Result<usize, &'static str> {
    let bytes = match text.trim_end_matches('B') {
        binary if binary.ends_with("Ki") => {
            quantity(binary.trim_end_matches("Ki")).map(|number| number * 1024.0)
        }
        binary if binary.ends_with("Mi") => {
            quantity(binary.trim_end_matches("Mi")).map(|number| number * 1024.0 * 1024.0)
        }
        decimal => quantity(decimal),
    };
    let bytes = bytes.filter(|bytes| (0.0..=limits::PAYLOAD as f64).contains(bytes));
    bytes
        .map(|bytes| bytes.round() as usize)
        .ok_or("a payload is from 0 bytes to 1MiB, such as 100, 4k or 64KiB")
}

pub(super) fn positive_span(text: &str) -> Result<Span, String> {
    Some(text.parse()?)
        .filter(|&span| span > Span::ZERO)
        .ok_or("it must be longer than zero".into())
}

pub(super) fn failover_timeout(text: &str) -> Result<Span, String> {
    let allowed = Span::millis(1)..=Timeouts::SOLE_SCHEDULER;
    Some(text.parse()?)
        .filter(|span| allowed.contains(span))
        .ok_or(format!("it must be from 1ms to {}", allowed.end()))
}

/// A time at which something repeats, so that a shorter one would only burn CPU.
pub(super) fn period(text: &str) -> Result<Span, String> {
    Some(text.parse()?)
        .filter(|&span| span >= Span::millis(10))
        .ok_or("it must be at least 10ms".into())
}

/// A `host:port` to listen on.
pub(super) fn listen_address(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_name = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let named = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
    let valid = text.len() <= limits::NAME && (named || text.parse::<SocketAddr>().is_ok());
    valid
        .then(|| text.into())
        .ok_or("an address is host:port, such as 127.0.0.1:7400 or [::1]:7400")
}

/// A `host:port` to dial.
pub(super) fn address(text: &str) -> Result<String, &'static str> {
    let address = listen_address(text)?;
    let wildcard = address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
    if wildcard || address.ends_with(":0") {
        Err("it must name one host and one port")
    } else {
        Ok(address)
    }
}

pub(super) fn name(text: &str) -> Result<String, String> {
    let valid = (1..=limits::NAME).contains(&text.len()) && !text.contains(char::is_control);
    valid
        .then(|| text.into())
        .ok_or_else(|| format!("it must be 1 to {} bytes of plain text", limits::NAME))
}

pub(super) fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("a label is KEY=VALUE")?;
    Ok((name(key)?, name(value)?))
}

pub(super) fn handler(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(_, command)| !command.trim().is_empty());
    let (key, command) =
        parts.ok_or("a handler is NAME=COMMAND, such as score='python3 score.py'")?;
    Ok((name(key)?, command.into()))
}
