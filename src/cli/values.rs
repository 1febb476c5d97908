//! Parsers for the values of flags.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::parser::ValueSource;
use std::net::SocketAddr;

use spadger_core::Span;
pub(super) use spadger_experiment::values::{
    bytes, count, label, load, name, partition, payload, positive_span, priority, rate, slots,
    speed,
};
use spadger_link::Timeouts;
use spadger_wire::limits;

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

pub(super) fn handler(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(_, command)| !command.trim().is_empty());
    let (key, command) =
        parts.ok_or("a handler is NAME=COMMAND, such as score='python3 score.py'")?;
    Ok((name(key)?, command.into()))
}

/// Reads an address of `--connect`. Its function is given `None` for a `SPADGER_CONNECT` that is empty.
#[derive(Clone)]
pub(super) struct ConnectAddress<T>(pub(super) fn(Option<String>) -> T);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for ConnectAddress<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        address.parse_ref(command, flag, text).map(Some).map(self.0)
    }

    /// On the command line, an empty address is more likely a variable that was never set.
    fn parse_ref_(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
        source: ValueSource,
    ) -> Result<Self::Value, clap::Error> {
        match source {
            ValueSource::EnvVariable if text.is_empty() => Ok(self.0(None)),
            _ => self.parse_ref(command, flag, text),
        }
    }
}
