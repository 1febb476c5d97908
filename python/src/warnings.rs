//! The library's warnings, kept until Python asks for them: an event loop must not wait for the GIL.

use std::io::{self, Write};
use std::sync::Mutex;

use pyo3::prelude::*;

use crate::lock;

/// More than these are dropped.
const MOST_KEPT: usize = 1024;

static KEPT: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Each write is one warning.
struct Keeper;

/// Starts keeping them, unless that has begun.
pub(crate) fn keep() {
    let logger =
        tracing_subscriber::fmt().with_writer(|| Keeper).with_max_level(tracing::Level::WARN);
    let _ = logger.without_time().with_level(false).with_target(false).try_init();
}

/// The warnings since the last call.
#[pyfunction]
pub(crate) fn take_warnings() -> Vec<String> {
    std::mem::take(&mut lock(&KEPT))
}

impl Write for Keeper {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut kept = lock(&KEPT);
        if kept.len() < MOST_KEPT {
            kept.push(String::from_utf8_lossy(line).trim().into());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
