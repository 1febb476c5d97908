//! The pieces that a command is cut into.

use super::replacement::Hole;
use super::shell::ShellPlace;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CommandPart {
    Text(Vec<u8>),
    Hole(Hole, ShellPlace),
    /// A word that is written once for each value.
    Repeated(Vec<CommandPart>),
}
