//! Parsers for the values of `run`'s flags, in the forms that GNU parallel takes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::builder::{OsStringValueParser, TypedValueParser};
use regex::bytes::{Regex, RegexBuilder};
use spadger_core::Span;
use spadger_run::{BlockSize, HandlerChoice, Jobs, Trim};
use spadger_wire::{HandlerProtocol, limits};

use crate::cli::failure::{Failure, Fallible};
use crate::cli::values;

/// Bytes, which need not be UTF-8. To clap, a bare `Vec` would be a flag that repeats.
#[derive(Clone, Debug)]
pub(super) struct RawText(pub(super) Vec<u8>);

pub(super) fn job_name(text: &str) -> Result<String, String> {
    let is_valid = (1..=limits::NAME).contains(&text.len());
    is_valid.then(|| text.into()).ok_or(format!("a name has 1 to {} bytes", limits::NAME))
}

/// Text that is not empty.
pub(super) fn word() -> impl TypedValueParser<Value = RawText> {
    OsStringValueParser::new().map(|text| RawText(text.into_vec())).try_map(not_empty)
}

/// Text with escapes, such as `\t`.
pub(super) fn escaped() -> impl TypedValueParser<Value = RawText> {
    OsStringValueParser::new().map(|text: OsString| RawText(unescape(text.as_bytes())))
}

pub(super) fn delimiter() -> impl TypedValueParser<Value = RawText> {
    escaped().try_map(not_empty)
}

fn not_empty(text: RawText) -> Result<RawText, &'static str> {
    if text.0.is_empty() { Err("it cannot be empty") } else { Ok(text) }
}

/// Reads the escapes that printf has. Any other backslash stays.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    /// The byte that up to `most` digits stand for, and how many they are.
    fn number(text: &[u8], radix: u32, most: usize) -> Option<(u8, usize)> {
        let digits =
            text.iter().take(most).take_while(|&&byte| char::from(byte).is_digit(radix)).count();
        Some((u8::from_str_radix(str::from_utf8(&text[..digits]).ok()?, radix).ok()?, digits))
    }

    let mut bytes = Vec::new();
    while let Some(&first) = text.first() {
        let (byte, length) = match text {
            [b'\\', b'x', rest @ ..] if let Some((byte, digits)) = number(rest, 16, 2) => {
                (byte, 2 + digits)
            }
            [b'\\', rest @ ..] if let Some((byte, digits)) = number(rest, 8, 3) => {
                (byte, 1 + digits)
            }
            [b'\\', letter, ..]
                if let Some(index) = br"abfnrtv\".iter().position(|known| known == letter) =>
            {
                (b"\x07\x08\x0c\n\r\t\x0b\\"[index], 2)
            }
            _ => (first, 1),
        };
        bytes.push(byte);
        text = &text[length..];
    }
    bytes
}

pub(super) fn regex(flag: &str, pattern: &str) -> Fallible<Regex> {
    RegexBuilder::new(pattern).unicode(false).build().map_err(|error| {
        // The lines before the last draw the pattern.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Failure::usage(format!("{flag} '{pattern}' is not a regular expression: {cause}"))
    })
}

pub(super) fn column_separator(pattern: &str) -> Fallible<Regex> {
    let separator = regex("--colsep", pattern)?;
    if separator.is_match(b"") {
        return Err(Failure::usage(format!(
            "--colsep '{pattern}' is a regular expression that matches between any two characters: \
             for a bar, write '\\|'"
        )));
    }
    Ok(separator)
}

pub(super) fn csv_delimiter(text: &str) -> Fallible<u8> {
    match unescape(text.as_bytes())[..] {
        [byte] | [b'\\', byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(Failure::usage("with --csv, --colsep is one character, such as ';' or '\\t'")),
    }
}

pub(super) fn trim(text: &str) -> Result<Trim, &'static str> {
    match text {
        "n" => Ok(Trim::Neither),
        "l" => Ok(Trim::Left),
        "r" => Ok(Trim::Right),
        "lr" | "rl" => Ok(Trim::Both),
        _ => Err("it is n, l, r or lr"),
    }
}

/// A number, perhaps with a prefix: `k` is 1,000, and `K` or `Ki` is 1,024.
pub(super) fn count(text: &str) -> Result<usize, &'static str> {
    const FORMS: &str = "it is a number, such as 500, 64K (of 1,024) or 10m (of 1,000,000)";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = match *unit.trim_end_matches('B').as_bytes() {
        [] => 1.0,
        [prefix] | [prefix, b'i'] => {
            let power = b"kmgtp".iter().position(|known| known.eq_ignore_ascii_case(&prefix));
            let is_binary = prefix.is_ascii_uppercase() || unit.contains('i');
            f64::powi(if is_binary { 1024.0 } else { 1000.0 }, power.ok_or(FORMS)? as i32 + 1)
        }
        _ => return Err(FORMS),
    };
    let number = number.parse().ok().filter(|&number: &f64| number >= 0.0).ok_or(FORMS)?;
    if factor == 1.0 && number.fract() != 0.0 {
        return Err(FORMS);
    }
    Ok((number * factor) as usize)
}

pub(super) fn block_size(text: &str) -> Result<BlockSize, &'static str> {
    match (count(text.strip_prefix('-').unwrap_or(text))? as u64, text.starts_with('-')) {
        (0, _) => Err("it cannot be 0"),
        (per_slot, true) => Ok(BlockSize::PerSlot(per_slot)),
        (bytes, false) => Ok(BlockSize::Bytes(bytes)),
    }
}

pub(super) fn handler(text: &str) -> Result<HandlerChoice, String> {
    if !text.contains('=') {
        return Ok(HandlerChoice { name: values::name(text)?, command: None });
    }
    let (name, command) = values::handler(text)?;
    Ok(HandlerChoice { name, command: Some((command, HandlerProtocol::Lines)) })
}

pub(super) fn timeout(text: &str) -> Result<Span, String> {
    if text.ends_with('%') {
        return Err("a share of the median run time is not supported: give a time".into());
    }
    Some(seconds(text)?)
        .filter(|&total| total > Span::ZERO)
        .ok_or("it must be longer than zero".into())
}

pub(super) fn jobs(text: &str) -> Result<Jobs, String> {
    let is_within_limit = |jobs: &Jobs| jobs.of(spadger_os::cores() as u64) <= limits::SLOTS;
    text.parse()
        .ok()
        .filter(is_within_limit)
        .ok_or_else(|| format!("it must be N, +N, -N or N%, and come to at most {}", limits::SLOTS))
}

pub(super) fn delay(text: &str) -> Result<Span, String> {
    if text.ends_with("auto") {
        return Err("a delay that adapts is not supported: give a time, and --retries".into());
    }
    seconds(text)
}

/// A bare number is seconds, and times with units add up.
fn seconds(text: &str) -> Result<Span, String> {
    let (mut total, mut rest) = (Span::ZERO, text.trim());
    while !rest.is_empty() {
        let unit = rest.trim_start_matches(|c: char| !c.is_alphabetic());
        let (term, next) =
            rest.split_at(rest.len() - unit.trim_start_matches(char::is_alphabetic).len());
        total += if unit.is_empty() { format!("{term}s").parse() } else { term.parse() }?;
        rest = next;
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_binary_and_decimal_prefixes() {
        let sizes =
            ["7", "2k", "2K", "1.5M", "10m", "1Gi", "1ki", "4MB"].map(|text| count(text).unwrap());
        assert_eq!(sizes, [7, 2000, 2048, 3 << 19, 10_000_000, 1 << 30, 1024, 4 << 20]);
        assert!(["", "-1", "1.5", "1x", "M", "1e3", "1Kx"].iter().all(|text| count(text).is_err()));
    }

    #[test]
    fn escapes_are_those_of_printf() {
        assert_eq!(unescape(br"a\t\n\\\0\012\x41\|\x\"), b"a\t\n\\\0\nA\\|\\x\\");
    }
}
