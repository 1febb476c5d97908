//! A task is all of its descendants.
