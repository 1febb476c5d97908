//! The nodes that a command could not reach.

use std::fmt;

use serde::Serialize;
use spadger_core::printable;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Missing {
    pub(super) role: &'static str,
    pub(super) name: String,
    pub(super) cause: String,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, name, cause } = self;
        f.write_str(&printable(&format!("cannot reach the {role} {name}: {cause}")))
    }
}

/// Names each on standard error, and returns the exit status for that.
pub(super) fn report_missing(missing: &[Missing]) -> u8 {
    for missing in missing {
        super::note(&format!("error: {missing}"));
    }
    u8::from(!missing.is_empty())
}
