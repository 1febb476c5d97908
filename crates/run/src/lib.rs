//! Internal to Spadger: all of `spadger run` but its flags. It uses the library as any program would.
//!
//! [`Work::prepare`] checks the [`Settings`] and opens the input. Once the work is started, the
//! `pump` turns each item of the input into a task, and hands each outcome to the `sink`, which
//! prints it and adds it to the job log.
//!
//! Values and commands are bytes throughout, since file names need not be UTF-8.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod console;
mod ended;
mod halt;
mod history;
mod input;
mod joblog;
mod json;
mod lines;
mod pattern;
mod pump;
mod read_ahead;
mod record;
mod reorder_limit;
mod settings;
mod shell;
mod sink;
mod spool;
mod summary;
mod tagged;
mod task_builder;
mod template;
mod work;

pub use console::Console;
pub use halt::{ERROR_STATUS, Halt};
pub use input::{Item, Source};
pub use pattern::Pattern;
pub use settings::{Handler, JobLogFile, Resume, Settings};
pub use shell::quote;
pub use template::{Launch, Template};
pub use work::{Connected, Running, Work};
