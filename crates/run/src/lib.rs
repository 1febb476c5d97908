//! Internal to Spadger: all of `spadger run` but its flags. It is built on the library.
//!
//! [`PreparedWork::prepare`] checks the [`Settings`] and opens the input. Once the work is started, the
//! `pump` turns each item of the `input` into a task by the `template`, and hands each outcome to
//! the `output`, which prints it and adds it to the `joblog`.
//!
//! For `spadger submit`, a [`Packer`] makes the same tasks for a keeper to store, and a [`Replay`] hands
//! their stored outcomes to the same `output`.
//!
//! Values and commands are bytes throughout, since file names need not be UTF-8.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod console;
mod earlier;
mod ended;
mod file_paths;
mod input;
mod item;
mod job_name;
mod joblog;
mod marker;
mod notes;
mod output;
mod pace;
mod pump;
mod recorded;
mod settings;
mod source;
mod stored;
mod task_builder;
mod template;
mod transfer;
mod work;

pub use console::{Console, ProgressMode};
pub use item::Item;
pub use marker::FleetJob;
pub use recorded::RecordKind;
pub use settings::{
    BatchSettings, BlockHeader, BlockSettings, BlockSize, Columns, FileSettings, Grouping,
    HandlerChoice, InputMode, JobLogFile, OutputSettings, Resume, Settings, Tag, Trim,
    ValueSettings,
};
pub use source::{ValueOrigin, ValueSource};
pub use spadger_jobs::{ERROR_STATUS, EndedTally, Halt, Jobs};
pub use stored::{Packer, Replay, Showing};
pub use template::{Launch, Pattern, Spellings, Style, Syntax, Template, quote};
pub use work::{Connected, PreparedWork, RunningWork};

/// The exit status once nobody reads the output: that of death by SIGPIPE.
const BROKEN_PIPE_STATUS: u8 = 141;
