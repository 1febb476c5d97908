//! The extension module of the Python package: a thin layer on the Rust library.
//!
//! It moves bytes, and knows nothing of what they mean. `spadger/_native.pyi` has its types.

mod blob;
mod connection;
mod warnings;

use std::ffi::OsString;

use pyo3::prelude::*;
use spadger_runtime::invocation::Script;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::blob::Blob;
    #[pymodule_export]
    use super::connection::Connection;
    #[pymodule_export]
    use super::warnings::take_warnings;
    #[pymodule_export]
    use super::{cores, run_command};
}

/// How many cores this process may use, within its container's limit.
#[pyfunction]
fn cores() -> usize {
    spadger_runtime::cores()
}

/// Runs the `spadger` command, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, interpreter: OsString, words: Vec<OsString>) -> u8 {
    Script { interpreter, words }.adopt();
    py.detach(spadger::cli::main)
}
