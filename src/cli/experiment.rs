//! What `bench` and `sim` share: their flags, their progress line, and where their results go.

mod flags;
mod output;
mod terminal;

pub(super) use self::flags::Flags;
pub(super) use self::output::Outputs;
pub(super) use self::terminal::Terminal;
