//! Internal to Spadger: this process's clock, environment, signals and files.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

pub mod async_fd;
pub mod clock;
pub mod entropy;
pub mod environment;
pub mod file_limit;
pub mod files;
pub mod invocation;
pub mod key_files;
pub mod overwrite;
pub mod polling;
pub mod signals;
pub mod state_folder;
pub mod system;

pub use signals::ignores_hangup;
pub use system::{cores, default_worker_name, give_way, hostname};
