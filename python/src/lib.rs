//! The extension module of the Python package: a thin layer on the Rust library.
//!
//! It also has the loops that a map makes for each item. `spadger/_native.pyi` has its types.

mod answers;
mod blob;
mod connection;
mod contents;
mod dependencies;
mod endings;
mod hosts;
mod items;
mod journal;
mod records;
mod shared_memory;
mod warnings;

use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use spadger_os::invocation::ConsoleScript;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::answers::Answers;
    #[pymodule_export]
    use super::blob::Blob;
    #[pymodule_export]
    use super::connection::Connection;
    #[pymodule_export]
    use super::contents::have_same_parts;
    #[pymodule_export]
    use super::dependencies::Dependencies;
    #[pymodule_export]
    use super::endings::Value;
    #[pymodule_export]
    use super::hosts::Hosts;
    #[pymodule_export]
    use super::items::Items;
    #[pymodule_export]
    use super::journal::take_journal;
    #[pymodule_export]
    use super::records::{load_records, pickle_record, split_records};
    #[pymodule_export]
    use super::shared_memory::{Folder, Mapping, copy_to_bytes};
    #[pymodule_export]
    use super::warnings::take_warnings;
    #[pymodule_export]
    use super::{cores, run_command};
}

/// How many cores this process may use, within its container's limit.
#[pyfunction]
fn cores() -> usize {
    spadger_os::cores()
}

/// Runs the `spadger` command, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, interpreter: OsString, words: Vec<OsString>) -> u8 {
    ConsoleScript { interpreter, words }.adopt();
    py.detach(spadger::cli::main)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
