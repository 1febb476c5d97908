//! The pieces that a command is cut into.

use super::replacement::Hole;
use super::shell::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text(Vec<u8>),
    Hole(Hole, Place),
    /// A word that is written once for each value.
    Repeated(Vec<Part>),
}
